"""dify-sandbox's API. `with_dify.py` tries it with Dify's own client."""

import base64
import json

from sealrun_gateway.dify.programs import step_of

RUN = "/v1/sandbox/run"


def encoded(inputs):
    return base64.b64encode(json.dumps(inputs).encode()).decode()


def python_program(code, inputs):
    return f"""{code}
import json
from base64 import b64decode

# The inputs.
inputs_obj = json.loads(b64decode('{encoded(inputs)}').decode('utf-8'))

output_obj = main(**inputs_obj)
result = '<<RESULT>>' + json.dumps(output_obj) + '<<RESULT>>'
print(result)
"""


def javascript_program(code, inputs):
    return f"""{code}
var inputs_obj = JSON.parse(Buffer.from('{encoded(inputs)}', 'base64').toString('utf-8'))
// The call.
var output_obj = main(inputs_obj)
var result = '<<RESULT>>' + JSON.stringify(output_obj) + '<<RESULT>>'
console.log(result)
"""


def run(http, language, code):
    reply = http.post(RUN, json={"language": language, "code": code, "enable_network": True}).json()
    assert (reply["code"], reply["message"]) == (0, "success")
    return reply["data"]


def test_code_runs_verbatim_with_its_inputs_and_no_secret(http, tenant):
    python = """import os, sys
data = open = None
def main(n):
    print("noise", file=sys.stderr)
    return [n, "{{KEY}} <a.b>", "KEY" in os.environ]"""
    javascript = """const params = 1
function main({n}) {
  console.error("noise")
  if (n) {{ n }} else {{n}}
  return [n, "{{KEY}} <a.b>", "KEY" in environmentVariables]
}"""
    programs = {
        "python3": python_program(python, {"n": 7}),
        "nodejs": javascript_program(javascript, {"n": 7}),
    }
    with tenant.secrets(KEY="sk-live-4f9a1c77"):
        for language, code in programs.items():
            data = run(http, language, code)
            assert json.loads(data.pop("stdout").split("<<RESULT>>")[1]) == [7, "{{KEY}} <a.b>", False]
            assert data == {"stderr": "noise\n", "error": "", "exit_code": 0}


def test_new_inputs_make_no_new_program():
    for language, program in (("python3", python_program), ("nodejs", javascript_program)):
        first, second = (
            step_of(language, program("", {"n": n}), has_network=False, timeout_seconds=1) for n in (1, 2)
        )
        assert first.code == second.code and first.inputs != second.inputs
        assert first.HasField("network") and first.HasField("secret_access")
    quoted = f'text = """{python_program("", {})}"""\nresult = text\nprint(result)\n'
    assert step_of("python3", quoted, has_network=True, timeout_seconds=1).code == quoted


def test_stdout_comes_whole_or_the_node_fails(http):
    assert len(run(http, "python3", "print('x' * 2_000_000)")["stdout"]) == 2_000_001
    assert "exited with code -1" in run(http, "python3", "print('x' * 11 * 2**20)")["error"]


def test_failures_have_dify_sandboxs_shapes(http):
    thrown = run(http, "nodejs", "console.log('so far')\nthrow new TypeError('bad')")
    assert thrown["error"].startswith("process exited with code 1\nTypeError: bad (line 2)")
    assert (thrown["stdout"], thrown["exit_code"]) == ("so far\n", 1)
    assert run(http, "python3", "raise SystemExit(3)")["exit_code"] == 3
    for body, status in (
        (b"{", 200),
        (b'{"language": "nodejs"}', 200),
        (b'{"language": "c", "code": "1"}', 400),
    ):
        response = http.post(RUN, content=body)
        assert (response.status_code, response.json()["code"]) == (status, -400)
    wrong = http.post(RUN, json={}, headers={"x-api-key": "dify-sandbox"})
    assert (wrong.status_code, wrong.content) == (401, b"")


def test_forms_and_the_other_routes(http):
    fields = {"language": "nodejs", "code": "console.log('é & ü')", "enable_network": "true"}
    for form in ({"data": fields}, {"files": {name: (None, text) for name, text in fields.items()}}):
        assert http.post(RUN, **form).json()["data"]["stdout"] == "é & ü\n"
    assert http.get("/health", headers={"x-api-key": ""}).json() == "ok"
    for path in ("dependencies", "dependencies/refresh"):
        listed = http.get(f"/v1/sandbox/{path}?language=python3").json()["data"]["dependencies"]
        assert "pandas" in [each["name"] for each in listed]
    assert http.post("/v1/sandbox/dependencies/update", json={"language": "python3"}).json()["data"] == {}
