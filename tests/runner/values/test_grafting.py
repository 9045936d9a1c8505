"""A nested value among very many members is placed by a child process, with the same result."""

import json

import pytest

from sealrun.runner.v1.step_pb2 import Step
from sealrun.runner.v1.value_pb2 import StoredValue, Value
from sealrun_base.errors import InvalidArgument
from sealrun_runner.buffers.spool import Spools
from sealrun_runner.values import grafting
from sealrun_runner.values.staging import InputStager
from sealrun_runner.values.store import Stored
from sealrun_runner.values.transformer import Transformer
from sealrun_runner.values.tree import resolve_values

STORED = Value(stored=StoredValue(id="one"))


class OneValueStore:
    async def find(self, tenant, ids):
        return {"one": Stored(tenant, "one", False, "", "", "", 9, "", None, False, False, False, None)}

    async def read(self, stored):
        yield b'{"k":[7]}'


@pytest.fixture
def spools(tmp_path):
    made = Spools(tmp_path)
    yield made
    made.close()


async def resolved(value, spools):
    values = await resolve_values(
        Step(inputs={"a": value}),
        tenant="t",
        store=OneValueStore(),
        tables=None,
        transformer=Transformer(),
        spools=spools,
        max_depth=200,
    )
    return values.inputs["a"]


async def whole(content):
    return content if isinstance(content, bytes) else b"".join([chunk async for chunk in content()])


@pytest.mark.parametrize("count", [10, 260_000])
async def test_nested_values_are_placed_and_selected(count, spools, monkeypatch):
    if count > 10:
        monkeypatch.delattr(grafting, "members")  # The runner's own process must take nothing apart.
    nested = {"/rows/05": STORED, "/rows/2": Value(json='{"é/": 1}'), "/rows/2/é~1": STORED, "/new": STORED}
    text = json.dumps({"id": 2**70, "rows": [0] * count}, indent=1)
    tree = await resolved(Value(json=text, nested=nested), spools)

    rows = [0, 0, {"é/": {"k": [7]}}, 0, 0, {"k": [7]}, *[0] * (count - 6)]
    expected = {
        (): {"id": 2**70, "rows": rows, "new": {"k": [7]}},
        ("rows",): rows,
        ("rows", "length"): count,
        ("rows", "005", "k", "0"): 7,
        ("rows", "2"): {"é/": {"k": [7]}},
        ("rows", "3"): 0,
        ("id",): 2**70,
        ("absent",): None,
    }
    stager = InputStager("t", OneValueStore(), Transformer(), spools, 2**30, on_disk=False)
    contents = await stager.contents([(stager.select(tree, path), True) for path in expected])
    assert [json.loads(await whole(each)) for each in contents] == list(expected.values())
    assert 'Did you mean "rows"?' in await stager.explain_missing(tree, ["rowz", "0"])
    assert 'The fields are "k"' in await stager.explain_missing(tree, ["new", "other"])


@pytest.mark.parametrize("count", [10, 260_000])
async def test_a_pointer_to_no_place_is_refused(count, spools):
    value = Value(json=json.dumps([0] * count), nested={f"/{count}": STORED})
    with pytest.raises(InvalidArgument, match="names no place in the JSON text"):
        await resolved(value, spools)
