"""What HTTP adds to a step: the same step over gRPC and through the gateway, in turns."""

import http.client
import json
import statistics
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

from bench.server import checked_call, fresh_server
from bench.speed import PAUSE_SECONDS
from bench.timing import Calls
from tests.support.server import Server, step

HEADINGS = ("Step", "Calls", "gRPC's `Execute`, ms", "`POST /v1/run`, ms", "Added, ms", "Target")
_TARGET_MS = 1.5
_ROUNDS = 10
_CALLS_IN_A_ROUND = 30
_STEPS = {"javascript": "return params.n * 2", "python": "return params['n'] * 2"}


def _http_call(server: Server, language: str, code: str) -> Callable[[], None]:
    url = urlsplit((server.data_dir / "gateway-address").read_text().strip())
    connection = http.client.HTTPConnection(url.netloc)
    body = json.dumps({"language": language, "code": code, "inputs": {"n": 21}}).encode()
    headers = {"authorization": f"Bearer {server.token}", "content-type": "application/json"}

    def call() -> None:
        connection.request("POST", "/v1/run", body, headers)
        reply = connection.getresponse().read()
        if json.loads(reply).get("result") != 42:
            raise AssertionError(f"wrong result: {reply[:500]!r}")

    return call


def _medians_ms(subjects: list[Calls], pause: float) -> list[float]:
    """In turns, so that whatever else the machine does weighs on each. The first round warms up."""
    rounds = [[each.latencies(_CALLS_IN_A_ROUND, pause) for each in subjects] for _ in range(_ROUNDS + 1)][1:]
    return [
        statistics.median(seconds for each in rounds for seconds in each[index]) * 1000
        for index in range(len(subjects))
    ]


def measure() -> Iterator[tuple[str, ...]]:
    with fresh_server(http_port=0) as server:
        for language, code in _STEPS.items():
            subjects = [
                Calls(checked_call(server, step(code, language, inputs={"n": 21}), "42", "Execute")),
                Calls(_http_call(server, language, code)),
            ]
            for name, pause in (("Paced", PAUSE_SECONDS), ("Back to back", 0)):
                over_grpc, over_http = _medians_ms(subjects, pause)
                added = over_http - over_grpc
                target = f"At most {_TARGET_MS}{'' if added <= _TARGET_MS else ', missed'}"
                yield language, name, f"{over_grpc:.1f}", f"{over_http:.1f}", f"{added:.1f}", target
