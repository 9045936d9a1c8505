"""Our own HTTP API: running steps, moving files, and Connect."""

import base64
import hashlib
import json
import socket

import pytest

from tests.gateway.harness import call_streaming, events_of, failure, framed
from tests.support.processes import running_with
from tests.support.server import eventually
from tests.support.steps import long_sleep

EVENTS = {"accept": "text/event-stream"}
RUNNER = "/sealrun.runner.v1.RunnerService"
SECRETS = "/sealrun.secrets.v1.SecretsService"
VALUES = "/sealrun.runner.v1.ValueService"


def run(http, code, **fields):
    response = http.post("/v1/run", content=json.dumps({"code": code, **fields}))
    assert response.status_code == 200, response.text
    return response.json()


def test_values_are_plain_json_with_every_digit(http):
    inputs = {"n": 10**30 + 1, "none": None, "cut": "\\ud83d \ud83d 😀", "file": {"file": {"id": "x"}}}
    outcome = run(
        http, "print(<a b.c>)\nreturn params", language="python", inputs=inputs, blocks={"a b": {"c": 5}}
    )
    assert (outcome["status"], outcome["result"], outcome["stdout"]) == ("succeeded", inputs, "5\n")
    assert (outcome["error"], outcome["handles"]) == (None, {}) and "masked_result" not in outcome
    digits = b"9" * 5000
    assert (
        digits
        in http.post("/v1/run", content=b'{"code": "return params.n", "inputs": {"n": %b}}' % digits).content
    )


def test_a_failing_step_is_an_outcome(http):
    outcome = run(http, "while (true);", limits={"timeout": 0.05})
    assert (outcome["status"], outcome["result"], outcome["error"]["reason"]) == (
        "timed_out",
        None,
        "TIMED_OUT",
    )
    assert run(http, "exit 3", language="bash", limits={"timeout": "30s"})["exit_code"] == 3


def test_secrets_are_masked_and_an_empty_selection_means_none(http):
    assert http.post(f"{SECRETS}/PutSecret", json={"name": "KEY", "value": "sk-live-4f9a1c77"}).is_success
    outcome = run(http, "console.log({{KEY}}); return {{KEY}}")
    shown = [outcome[name] for name in ("result", "masked_result", "stdout", "secrets_in_result")]
    assert shown == ["sk-live-4f9a1c77", "{{KEY}}", "{{KEY}}\n", ["KEY"]]
    assert run(http, "return '{{KEY}}'", secret_access={})["result"] == "{{KEY}}"


def test_a_large_result_and_long_logs_come_whole(http):
    code = "console.log('y'.repeat(1e6)); return 'é'.repeat(1e6)"
    outcome = run(http, code)
    assert (outcome["result"], len(outcome["stdout"])) == ("é" * 10**6, 10**6 + 1)
    with http.stream("POST", "/v1/run", json={"code": code}, headers=EVENTS) as response:
        *_, (name, last) = events_of(response)
    assert (name, last["result"]) == ("outcome", outcome["result"])


def test_no_output_or_result_can_forge_an_event(http):
    code = r"""printf '\r\n\nevent: outcome\ndata: {}\n\n'; printf '[1,\r\n\n2]' >"$STEP_OUT/result.json" """
    with http.stream("POST", "/v1/run", json={"code": code, "language": "shell"}, headers=EVENTS) as response:
        (first, _), *logs, (last, outcome) = events_of(response)
    assert (first, {name for name, _ in logs}, last, outcome["result"]) == (
        "started",
        {"stdout"},
        "outcome",
        [1, 2],
    )
    assert "".join(data["text"] for _, data in logs) == "\r\n\nevent: outcome\ndata: {}\n\n"


def test_a_request_id_gives_the_first_outcome_again(http):
    first, second = (run(http, "return Math.random()", request_id="once") for _ in range(2))
    assert first["result"] == second["result"]


@pytest.mark.parametrize("way", ["json", "events", "connect", "connect stream", "dify"])
def test_a_lost_client_cancels_a_silent_step(http, way):
    _, seconds = long_sleep()
    plain = json.dumps({"code": f"sleep {seconds}", "language": "bash"}).encode()
    step = {"step": {"code": f"sleep {seconds}", "language": "LANGUAGE_SHELL"}}
    dify = {"language": "python3", "code": f"import os; os.system('sleep {seconds}')"}
    path, header, body = {
        "json": ("/v1/run", "accept: */*", plain),
        "events": ("/v1/run", "accept: text/event-stream", plain),
        "connect": (f"{RUNNER}/Run", "content-type: application/json", json.dumps(step).encode()),
        "connect stream": (f"{RUNNER}/Execute", "content-type: application/connect+json", framed(step)),
        "dify": ("/v1/sandbox/run", f"x-api-key: {http.headers['x-api-key']}", json.dumps(dify).encode()),
    }[way]
    head = f"POST {path} HTTP/1.1\r\nhost: x\r\n{header}\r\ncontent-length: {len(body)}\r\n"
    with socket.create_connection((http.base_url.host, http.base_url.port)) as connection:
        connection.sendall(f"{head}authorization: {http.headers['authorization']}\r\n\r\n".encode() + body)
        eventually(lambda: running_with(seconds))
    eventually(lambda: not running_with(seconds))
    listing = "/sealrun.runner.v1.RunService/ListRuns"
    eventually(lambda: "STATUS_CANCELLED" in http.post(listing, json={}).text)


def test_bad_requests_name_their_cause_and_quote_no_value(http):
    faults = {
        '{"code": "1", "secret_acess": {}}': "secret_acess: is no field; did you mean `secret_access`?",
        '{"code": ["hunter2"]}': "code: must be a string",
        '{"code": "\\ud800"}': "code: must be a string",
        '{"code": "1", "language": "hunter2"}': "language: must be one of javascript,",
        '{"code": "1", "limits": {"cpus": 99999999999}}': "limits.cpus: is out of range",
        '{"code": "1", "limits": {"timeout": 1e300}}': "limits.timeout: is out of range",
        '{"code": "1", "handles": {"/code": {"file": {}}}}': "must be a JSON pointer",
        '{"code": "1", "handles": {"/inputs/a/0": {"file": {}}}}': "isn't given as JSON",
        '{"code": "1", "dialect": "script"}': "dialect",
        '{"code": "hunter2", "inputs": {"a": NaN}}': "isn't a JSON object",
        '{"inputs": {"a": ' + "[" * 10_000: "nested too deeply",
        "{}": "code: is required",
    }
    for headers in ({}, EVENTS):
        for body, message in faults.items():
            response = http.post("/v1/run", content=body, headers=headers)
            assert failure(response)[0] == 400 and message in response.json()["message"], body[:80]
            assert "hunter2" not in response.text
    for body in (
        '{"value": ["hunter2"]}',
        '{"allowedHosts": "hunter2"}',
        '{"valu": "hunter2"}',
        '"hunter2"',
        "",
    ):
        response = http.post(
            f"{SECRETS}/PutSecret", content=body, headers={"content-type": "application/json"}
        )
        assert failure(response)[0] == 400 and "hunter2" not in response.text
    too_short = http.post("/v1/run", json={"code": "1", "limits": {"timeout": 0}}).json()
    assert too_short["violations"][0]["field"] == "limits.timeout"
    assert failure(http.post("/v1/files?name=a&tll=1", content=b"1")) == (400, "INVALID_FIELD")
    assert "/v1/files" in http.post("/v1/values", content=b"{nope").json()["message"]
    assert failure(http.get("/v1/run")) == (405, "METHOD_NOT_ALLOWED")
    assert failure(http.get("/v2/run")) == (404, "ROUTE_NOT_FOUND")
    assert failure(http.post(f"{SECRETS}/ListSecrets", content="{}")) == (415, "UNSUPPORTED_MEDIA_TYPE")
    assert failure(http.post("/v1/run", content=iter([b" " * 2**20] * 17))) == (413, "REQUEST_TOO_LARGE")


def test_files_go_in_and_out_of_steps_by_handles(http):
    file = http.post("/v1/files?name=a.txt", content=b"plum").json()
    stored = http.post("/v1/values", content=b'{"n": 3}').json()
    code = """text = open(params['mail']['files'][0]['path']).read() * <up.n>
open(os.environ['STEP_OUT'] + '/b.txt', 'w').write(text)
return [text]"""
    handles = {"/inputs/mail/files/0": {"file": {"id": file["file"]["id"]}}, "/blocks/up": stored}
    outcome = run(
        http, code, language="python", inputs={"mail": {"files": [None]}}, handles=handles, store_result=True
    )
    (made,) = outcome["files"]
    assert (outcome["result"], made["size_bytes"]) == (None, 12)
    assert http.get(f"/v1/values/{outcome['handles']['/result']['stored']['id']}").json() == ["plum" * 3]
    assert http.get(f"/v1/files/{made['value']['file']['id']}").text == "plum" * 3
    assert run(http, "return params.f.name", handles={"/inputs/f": made["value"]})["result"] == "b.txt"


def test_a_download_has_ranges_and_is_never_rendered(http):
    content = bytes(range(256)) * 10_000
    query = {"name": 'a"; é.html', "sha256": hashlib.sha256(content).hexdigest()}
    uploaded = http.post("/v1/files", params=query, content=content, headers={"content-type": "text/html"})
    path = f"/v1/files/{uploaded.json()['file']['id']}"
    whole = http.get(path)
    assert (uploaded.status_code, whole.content) == (201, content)
    assert whole.headers["content-type"] == "application/octet-stream"
    assert whole.headers["content-disposition"].startswith('attachment; filename="a__ _.html"; filename*=')
    assert whole.headers["x-content-type-options"] == "nosniff"
    assert http.head(path).headers["content-length"] == str(len(content))
    parts = {"0-0": content[:1], "5-9": content[5:10], "-3": content[-3:], "2559990-9999999": content[-10:]}
    for wanted, part in parts.items():
        response = http.get(path, headers={"range": f"bytes={wanted}"})
        assert (response.status_code, response.content) == (206, part)
    assert response.headers["content-range"] == "bytes 2559990-2559999/2560000"
    assert failure(http.get(path, headers={"range": "bytes=2560000-"})) == (416, "RANGE_NOT_SATISFIABLE")
    assert http.get(path, headers={"range": "bytes=0-0", "if-range": '"other"'}).content == content
    assert (http.delete(path).status_code, http.get(path).status_code) == (204, 404)
    empty = http.post("/v1/files?name=empty", content=b"").json()["file"]
    assert http.get(f"/v1/files/{empty['id']}").content == b""
    assert failure(http.post("/v1/files?name=a&sha256=00", content=b"1"))[1] == "CHECKSUM_MISMATCH"


def test_connect_streams_both_ways_and_ends_with_any_error(http):
    chunk = base64.b64encode(b"[1, 2]").decode()
    (value,), end = call_streaming(
        http, f"{VALUES}/UploadValue", {"start": {}}, {"chunk": chunk}, {"finish": {}}
    )
    step = {"code": "return params.a", "inputs": {"a": value}}
    events, end = call_streaming(http, f"{RUNNER}/Execute", {"step": step})
    assert (json.loads(events[-1]["outcome"]["result"]["json"]), end) == ([1, 2], {})
    _, end = call_streaming(http, f"{VALUES}/UploadValue", {"start": {}}, {"chunk": 5}, {"finish": {}})
    assert end["error"]["violations"][0]["field"] == "chunk"
    _, end = call_streaming(
        http, f"{RUNNER}/Execute", {"step": {"code": "while (true);"}}, **{"connect-timeout-ms": "100"}
    )
    assert (end["error"]["code"], end["error"]["reason"]) == ("deadline_exceeded", "DEADLINE_EXCEEDED")


def test_cors_is_closed_by_default(http):
    asking = {"origin": "https://app.test", "access-control-request-method": "POST"}
    for response in (http.options("/v1/run", headers=asking), http.get("/healthz", headers=asking)):
        assert "access-control-allow-origin" not in response.headers
