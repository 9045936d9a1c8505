"""`output_path`, test runs and the hints for bad JSON."""

import io
import json
import zipfile

import openpyxl
import pytest

from sealrun import Client
from sealrun.runner.v1.value_pb2 import Value
from tests.support.server import refused


def saved(server, code, name, language="javascript", **fields):
    ran = server.run(code, language, output_path=name, **fields)
    assert ran.status == "succeeded", ran.error
    return server.download(ran.outcome.result), ran.outcome.result.file.content_type


@pytest.mark.parametrize(
    ("language", "code"),
    [("python", r"return b'\x89PNG\0\xff'"), ("javascript", "return Uint8Array.of(137, 80, 78, 71, 0, 255)")],
)
def test_bytes_are_written_as_bytes(server, language, code):
    assert saved(server, code, "a.png", language) == (b"\x89PNG\0\xff", "image/png")
    assert saved(server, code, "a.jpg", language) == (b"\x89PNG\0\xff", "application/octet-stream")


def test_rows_become_a_workbook_whose_text_stays_text(server):
    texts = ["=1+1", "{=SUM(A1)}", "http://example.test/", "007", "<r><t>x</t></r>", "<r>&</r>", " é\n"]
    rows = [{"=text": text} for text in texts]
    rows.append({"id": 1234567890123456789, "count": 123456789012, "rate": 0.1, "on": False, "tags": ["a"]})
    content, _ = saved(server, "return params['rows']", "a.XLSX", "python", inputs={"rows": rows})
    heading, *found = openpyxl.load_workbook(io.BytesIO(content)).active.values
    assert heading == ("=text", "id", "count", "rate", "on", "tags")
    assert [row[0] for row in found[:-1]] == texts
    assert found[-1] == (None, "1234567890123456789", 123456789012, 0.1, False, '["a"]')
    assert b"<f" not in zipfile.ZipFile(io.BytesIO(content)).read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", b"a\tb\r\n1\t'=x\r\n"),
        ("a.jsonl", b'{"a":1,"b":"=x"}\n'),
        ("a.txt", b'[{"a":1,"b":"=x"}]'),
        ("a", b'[{"a":1,"b":"=x"}]'),
    ],
)
def test_rows_take_the_form_of_the_name(server, name, content):
    assert saved(server, "return [{a: 1, b: '=x'}]", name)[0] == content


@pytest.mark.parametrize(
    ("code", "name", "said"),
    [
        ("return 'iVBORw0K'", "a.png", "bytes"),
        ("return 'a,b'", "a.xlsx", "a list of objects"),
        ("return [{a: 1}]", "a.parquet", "bytes"),
        ("return [{a: 1}]", "a.html", "text"),
        ("return {a: 1}", "a.jsonl", "a list"),
        ("return [{a: 'x'.repeat(40000)}]", "a.xlsx", "32,767"),
    ],
)
def test_a_file_never_gets_a_type_that_it_is_not(server, code, name, said):
    error = server.run(code, output_path=name).error
    assert error.reason == "WRONG_RESULT_SHAPE" and said in error.message


def test_a_test_run_is_refused_for_what_a_real_run_is(tenant):
    with refused("INVALID_ARGUMENT"):
        tenant.run("return 1", "python", dependencies=["git+https://example.test/y"], test_run=True)
    with refused("NOT_FOUND"):
        tenant.run("return 1", "python", sandbox="missing", test_run=True)
    ran = tenant.run("echo $(( {{n}} + 1 ))", "shell", inputs={"n": "many"}, test_run=True)
    assert ran.error.reason == "NOT_A_NUMBER"
    with tenant.secrets(COUNT="123456"):
        ran = tenant.run("echo $(( {{COUNT}} + 1 ))", "shell", test_run=True)
    assert ran.result["test_run"] and not ran.stdout


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ('```json\n{"a": 1}\n```', "code fence"),
        ('{"url": "http://a.test" // where\n}', "no comments"),
        ("{'a': 1}", "double quotes"),
        ('{"a": "// ```", "b": [1,]}', "no comma"),
        ("hello", "JSON string"),
    ],
)
def test_bad_json_is_told_its_fix(server, text, hint):
    with refused("INVALID_ARGUMENT", "INVALID_JSON") as caught:
        server.run("return 1", inputs={"a": Value(json=text)})
    assert hint in caught.value.details()


def test_a_whole_outcome_can_be_a_block(server, tenant):
    with Client(address=server.address, token=tenant.token) as client, tenant.secrets(KEY="plum-7731-x"):
        code = 'echo hi; echo text > "$STEP_OUT/a.txt"; echo "__SIM_RESULT__=$KEY"'
        first = client.run(code, language="bash")
        failed = client.run("exit 3", language="bash")
        second = client.run(
            "console.log(<first.result>);"
            "return [<first.stdout>, await sim.files.readText(<first.files[0]>), <failed.exitCode>]",
            blocks={"first": first.as_block(), "failed": failed.as_block()},
            secrets=[],
        )
    assert (second.stdout, second.result) == ("{{KEY}}\n", ["hi\n", "text\n", 3])


_SHOWING = """
class Shown:
    def __init__(self, png): self.png = png
    def _repr_png_(self): return self.png
    def _repr_html_(self): return "<b>" + {{KEY}} + "</b>"
    def _repr_json_(self): return {"key": {{KEY}}}
display(Shown(b"\\x89PNG small"))
display(Shown(b"\\x89PNG" + bytes(2_000_000)))
"""


def test_displays_are_masked_and_large_ones_are_stored(server, tenant):
    with Client(address=server.address, token=tenant.token) as client, tenant.secrets(KEY="plum-7731-x"):
        outcome = client.run(_SHOWING, language="python").raise_for_status()
        small, large = outcome.displays
        assert small["image/png"] == b"\x89PNG small"
        assert small["text/html"] == "<b>{{KEY}}</b>"
        assert json.loads(small["application/json"]) == {"key": "{{KEY}}"}
        assert client.values.read(large["image/png"]) == b"\x89PNG" + bytes(2_000_000)
        assert not client.runs.get(outcome.run_id).outcome.displays


def test_a_model_reads_stdout_and_hears_of_files(server, tenant):
    with Client(address=server.address, token=tenant.token) as client:
        schema = {"name": "sky", "description": "The sky", "input_schema": {"type": "object"}}
        client.tools.put(schema, 'echo sunny; echo 1 > "$STEP_OUT/sky.csv"', language="bash")
        said, note = client.tools.call("sky", {}).model_text.splitlines()
    assert said == "sunny" and "sky.csv (text/csv, 2 bytes, sealrun://values/" in note
