"""Runs conformance cases over HTTP: `python -m tests.gateway.conformance [-k WORD] CASES.toml...`.

The suite's own `check.py`, in the folder above the cases, starts the server and judges each case. Only the
way in which a step is sent is replaced: each goes to `POST /v1/run`, and is read as server-sent events.
"""

import functools
import importlib
import json
import sys
import time
from pathlib import Path

import grpc

from tests.gateway.harness import client_of, events_of


class Refusal(grpc.RpcError):
    """An HTTP error, in the form that the suite expects."""

    def __init__(self, body):
        self._body = body

    def code(self):
        return grpc.StatusCode[self._body["code"].upper()]

    def details(self):
        return self._body["message"]


def body_of(step):
    """A case's values are JSON text, which goes into the request as it is."""
    members = {name: json.dumps(value) for name, value in step.items()}
    for name in ("language", "dialect"):
        members[name] = json.dumps(step[name].partition("_")[2].lower())
    for name in ("inputs", "blocks"):
        values = (f"{json.dumps(key)}: {value['json']}" for key, value in step[name].items())
        members[name] = "{" + ", ".join(values) + "}"
    return "{" + ", ".join(f'"{name}": {text}' for name, text in members.items()) + "}"


def execute(seen_type, server, step):
    url = (server.data_dir / "gateway-address").read_text().strip()
    token = (server.data_dir / "admin-token").read_text().strip()
    seen = seen_type()
    first_stdout = None
    with client_of(url, token) as http:
        http.get("/healthz")  # The gateway's own start is no part of a case's time.
        began = time.monotonic()
        headers = {"accept": "text/event-stream"}
        with http.stream("POST", "/v1/run", content=body_of(step), headers=headers, timeout=300) as response:
            if not response.is_success:
                raise Refusal(json.loads(response.read()))
            for name, data in events_of(response):
                if name == "error":
                    raise Refusal(data)
                if name == "stdout":
                    first_stdout = first_stdout or time.monotonic()
                    seen.stdout += data["text"]
                elif name == "stderr":
                    seen.stderr += data["text"]
                elif name == "outcome":
                    seen.outcome = data | {"error": data["error"] or {}}
    ended = time.monotonic()
    seen.seconds = ended - began
    seen.stdout_lead = ended - (first_stdout or ended)
    seen.result = json.dumps(seen.outcome["result"], ensure_ascii=False)
    seen.masked = json.dumps(seen.outcome.get("masked_result", seen.outcome["result"]), ensure_ascii=False)
    return seen


def main():
    cases = next((Path(each) for each in sys.argv[1:] if each.endswith(".toml")), None)
    if cases is None:
        return __doc__
    sys.set_int_max_str_digits(0)
    sys.path.insert(0, str(cases.resolve().parents[1]))
    check = importlib.import_module("check")
    check.execute = functools.partial(execute, check.Seen)
    return check.main()


if __name__ == "__main__":
    sys.exit(main())
