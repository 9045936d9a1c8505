"""Stored values, files and tables, in and out of steps."""

import base64
import csv
import hashlib
import io
import json
import random

import grpc
import pytest

from sealrun.runner.v1.value_pb2 import Value
from tests.support.server import eventually, refused

BYTES = random.Random(1).randbytes(3_000_000)


def blobs_of(server, tenant):
    return [
        path for path in (server.data_dir / "blobs/values/v2" / tenant.tenant).glob("*") if path.is_file()
    ]


def test_a_file_goes_up_and_comes_down_whole_or_in_part(server):
    value = server.upload(BYTES, "photo.png")
    assert (value.file.size_bytes, value.file.content_type) == (len(BYTES), "image/png")
    assert value.file.sha256 == hashlib.sha256(BYTES).hexdigest()
    assert server.download(value) == BYTES
    assert server.download(value, offset=2_999_990, length=100) == BYTES[-10:]
    assert server.download(server.upload(b"", "empty")) == b""
    with refused("OUT_OF_RANGE"):
        server.download(value, offset=len(BYTES) + 1)


@pytest.mark.parametrize(
    ("rest", "code"),
    [
        ([{"chunk": b"[1]"}], "INVALID_ARGUMENT"),
        ([{"chunk": b"[1"}, {"finish": {}}], "INVALID_ARGUMENT"),
        ([{"chunk": b"[1]"}, {"finish": {"sha256": "0" * 64}}], "DATA_LOSS"),
    ],
)
def test_a_bad_upload_leaves_nothing(server, tenant, rest, code):
    with refused(code):
        tenant.send("UploadValue", [{"start": {}}, *rest])
    assert not blobs_of(server, tenant)


def test_an_upload_that_breaks_off_leaves_nothing(server, tenant):
    def messages():
        yield {"start": {"file": {"name": "big"}}}
        yield from [{"chunk": BYTES}] * 8
        eventually(lambda: blobs_of(server, tenant))
        raise OSError("the disk was unplugged")

    with pytest.raises(grpc.RpcError):
        tenant.send("UploadValue", messages())
    eventually(lambda: not blobs_of(server, tenant))
    assert tenant.call("GetUsage").stored_bytes == 0


def test_a_damaged_blob_is_reported(server, tenant):
    value = tenant.upload(b"precious", "a.txt")
    blobs_of(server, tenant)[0].write_bytes(b"precioux")
    with refused("DATA_LOSS"):
        tenant.download(value)


def test_a_value_is_its_tenants_until_deleted_or_expired(server, tenant):
    value = tenant.upload(b"[1]")
    with refused("NOT_FOUND"):
        server.run("return params.a", inputs={"a": value})
    tenant.call("DeleteValue", id=value.stored.id)
    brief = tenant.upload(b"[1]", ttl={"nanos": 1000})
    for gone in (value, brief):
        with refused("NOT_FOUND"):
            tenant.download(gone)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("javascript", "return [<big.rows[2].id>, <big.rows.length>, <mail.body.name>, params.doc.name]"),
        ("python", "return [<big.rows[2].id>, <big.rows.length>, <mail.body.name>, params['doc']['name']]"),
        (
            "shell",
            'echo "__SIM_RESULT__=[<big.rows[2].id>, <big.rows.length>, \\"<mail.body.name>\\",'
            ' $(jq .doc.name "$STEP_INPUT")]"',
        ),
    ],
)
def test_stored_values_are_blocks_inputs_and_nested(server, language, code):
    big = server.upload(json.dumps({"rows": [{"id": n, "pad": "x" * 1000} for n in range(30_000)]}).encode())
    small = server.upload(b'\xef\xbb\xbf{"name": "Zo\xc3\xab"}')
    mail = Value(json='{"body": null}', nested={"/body": small})
    # The whole value wouldn't fit in this much memory.
    limits = {"memory_bytes": 24 * 2**20}
    ran = server.run(code, language, blocks={"big": big, "mail": mail}, inputs={"doc": small}, limits=limits)
    assert ran.result == [2, 30_000, "Zoë", "Zoë"]


def test_text_that_looks_like_a_file_stays_text(server):
    file = server.upload(b"private", "a.txt").file
    forged = {"id": f"sealrun://values/{file.id}"}
    assert (
        "not one of the files" in server.run("await sim.files.readText(params)", inputs=forged).error.message
    )


def test_a_files_metadata_costs_no_read(server, tenant):
    value = tenant.upload(b"hello", "a.txt")
    blobs_of(server, tenant)[0].unlink()
    value.file.url = "https://files.test/a"
    ran = tenant.run("return [<f.name>, <f.size>, <f.type>, <f.url>]", "python", blocks={"f": value})
    assert ran.result == ["a.txt", 5, "text/plain", "https://files.test/a"]


def test_javascript_reads_files_on_demand(server):
    blocks = {"up": Value(json='{"files": [0, 0]}')}
    blocks["up"].nested["/files/0"].CopyFrom(server.upload(BYTES, "a.bin"))
    blocks["up"].nested["/files/1"].CopyFrom(server.upload('["é", 2]'.encode(), "b.json"))
    code = """const [a, b] = <up.files>;
    return [await sim.files.readBase64Chunk(a, {offset: 5, length: 7}),
      (await sim.files.readBase64(a)).length,
      await sim.files.readText(b), await sim.files.readTextChunk(b, {offset: 2, length: 2}),
      await sim.values.readArray(b), await sim.values.read([1])]"""
    expected = [base64.b64encode(BYTES[5:12]).decode(), 4_000_000, '["é", 2]', "é", ["é", 2], [1]]
    assert server.run(code, blocks=blocks).result == expected


@pytest.mark.parametrize("name", ["report.csv", "../../etc/passwd", "..", "a b/$(touch x)\n.txt", "é" * 400])
def test_a_file_input_is_on_disk_and_comes_back(server, name):
    inputs = {"orders": server.upload(BYTES, name)}
    ran = server.run('cp "$INPUT_ORDERS" "$STEP_OUT/copy.bin"', "shell", "script", inputs=inputs)
    (file,) = ran.outcome.files
    assert (file.name, file.size_bytes, server.download(file.value)) == ("copy.bin", len(BYTES), BYTES)
    code = 'len(open(data["again"]["path"], "rb").read())'
    assert server.run(code, "python", "script", inputs={"again": file.value}).result == len(BYTES)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("touch {1..21}", "TOO_MANY_OUTPUT_FILES"),
        ("truncate -s 50000001 big", "OUTPUT_TOO_LARGE"),
    ],
)
def test_outputs_are_bounded(server, code, reason):
    assert server.run(f'cd "$STEP_OUT"; {code}', "shell").error.reason == reason


def test_only_regular_files_come_back(server):
    code = r"""cd "$STEP_OUT"; ln -s /etc/passwd link; ln -s /etc dir; mkfifo pipe
    mkdir d; echo hi > d/$'a\xff\n'"""
    ran = server.run(code, "shell")
    assert [each.name for each in ran.outcome.files] == ["d/a\ufffd_"]
    assert ran.warnings == ["OUTPUT_SKIPPED"] * 3


def test_files_keep_their_spelling_and_never_share_a_name(server):
    spelt = ["\u0645\u06cc\u200c\u062e.txt", "\u58f2\u4e0a\u3000\u8868.txt"]
    code = f"echo 1 >a.txt; cd $STEP_OUT; echo 2 >a.txt; touch {' '.join(spelt)} b_c $'b\\nc' d\u202ee"
    ran = server.run(code, "shell", output_sandbox_path="a.txt")
    files = {each.name: server.download(each.value) for each in ran.outcome.files}
    empty = dict.fromkeys([*spelt, "b_c", "b_c (2)", "d_e"], b"")
    assert files == {"a.txt": b"2\n", "a (2).txt": b"1\n", **empty}


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "open(os.environ['STEP_OUT'] + '/result.json', 'w').write('7')\nreturn object()"),
        ("javascript", "require('fs').writeFileSync(process.env.STEP_OUT + '/result.json', '7'); return /a/"),
    ],
)
def test_the_result_file_wins_over_a_value_that_is_no_json(server, language, code):
    assert server.run(code, language).result == 7


def test_a_file_comes_back_from_any_path(server):
    ran = server.run("echo hi > /tmp/note.txt", "shell", output_sandbox_path="/tmp/note.txt")
    assert [(each.name, server.download(each.value)) for each in ran.outcome.files] == [("note.txt", b"hi\n")]
    assert server.run("true", "shell", output_sandbox_path="missing").error.reason == "OUTPUT_NOT_FOUND"


def test_a_result_can_be_stored_and_passed_on(server):
    stored = server.run("return {n: 2n ** 70n}", store_result=True).outcome.result
    assert server.run("return <a.n> + 1", "python", blocks={"a": stored}).result == 2**70 + 1


def test_a_result_becomes_a_file_whose_cells_are_never_formulas(server):
    rows = [{"name": "=1+1", "n": -5}, {"name": 'a,"b"\nc', "@more": {"x": 1}}]
    file = server.run("return params.rows", inputs={"rows": rows}, output_path="out.csv").outcome.result
    assert list(csv.reader(io.StringIO(server.download(file).decode()))) == [
        ["name", "n", "'@more"],
        ["'=1+1", "-5", ""],
        ['a,"b"\nc', "", '{"x":1}'],
    ]
    assert server.download(server.run("return 'é\\n'", output_path="a.txt").outcome.result) == "é\n".encode()
    assert server.run("return [1]", output_path="a.csv").error.reason == "WRONG_RESULT_SHAPE"


def test_a_table_is_replaced_whole_paged_and_referenced(tenant):
    def fill(count):
        code = f"return Array.from({{length: {count}}}, (_, id) => ({{id, note: 'a\\nb'}}))"
        return tenant.run(code, output_table="orders").outcome.result

    assert fill(5).table.row_count == 5
    first = tenant.call("ListTableRows", name="orders", page_size=3)
    table = fill(2)
    assert tenant.run("return 7", output_table="orders").error.reason == "WRONG_RESULT_SHAPE"
    rest = tenant.call("ListTableRows", name="orders", page_size=2, page_token=first.next_page_token)
    assert [json.loads(row)["id"] for row in (*first.rows_json, *rest.rows_json)] == [0, 1, 2, 3, 4]
    assert not rest.next_page_token
    assert tenant.run("return [<t.length>, <t[1].note>]", blocks={"t": table}).result == [2, "a\nb"]
    assert fill(0).table.row_count == 0 and not tenant.call("ListTableRows", name="orders").rows_json
    assert [each.name for each in tenant.call("ListTables").tables] == ["orders"]
    tenant.call("DeleteTable", name="orders")
    with refused("NOT_FOUND"):
        tenant.call("GetTable", name="orders")
