"""`JSON.parse` gives a BigInt only for an integer that the step was given as one."""

import pytest

from sealrun.runner.v1.value_pb2 import Value

RUNTIMES = {"isolate": "", "node": "\nimport 'node:os'"}
GIVEN = 1234567890123456789
OTHER = 1234567890123456781


@pytest.fixture(params=RUNTIMES.values(), ids=RUNTIMES)
def run(server, request):
    return lambda code, **fields: server.run(code + request.param, **fields)


def test_a_step_without_long_integers_has_the_native_parser(run):
    ran = run(
        """const text = `{"nanoseconds": ${params.digits}}`;
        return [`${JSON.parse}`.includes("[native code]"), JSON.parse(text).nanoseconds / 1e9,
          typeof (await new Response(text).json()).nanoseconds]""",
        inputs={"digits": str(GIVEN), "safe": 2**53},
    )
    assert ran.result == [True, float(GIVEN) / 1e9, "number"]


def test_only_the_given_integers_are_parsed_as_bigints(run):
    ran = run(
        f"""const text = `[{GIVEN}, {OTHER}, -{GIVEN}, {GIVEN}.0, "{GIVEN}", ${{<b.id>}}]`;
        const types = (values) => values.map((each) => typeof each).join();
        return [types(JSON.parse(text)), types(await new Response(text).json()),
          types(JSON.parse(text, (key, value) => value)), JSON.parse(text)[0] === params.id,
          JSON.parse(text)[5]]""",
        inputs={"id": GIVEN},
        blocks={"b": {"id": -(2**70) - 1}},
    )
    types = "bigint,number,number,number,string,bigint"
    assert ran.result == [types, types, types, True, -(2**70) - 1]


def test_a_stored_value_counts_once_it_is_read(server, run):
    block = Value(json='{"file": 0}')
    block.nested["/file"].CopyFrom(server.upload(f"[{GIVEN}]".encode(), "ids.json"))
    ran = run(
        f"""const before = typeof JSON.parse("{GIVEN}");
        const [id] = await sim.values.read(<up.file>);
        return [before, JSON.parse("{GIVEN}") === id, id]""",
        blocks={"up": block},
    )
    assert ran.result == ["number", True, GIVEN]
