"""Map: one step over many items."""

import itertools
import json

import pytest

from sealrun.runner.v1.outcome_pb2 import Status
from tests.support.server import eventually, refused, step

SECRET = "sk-4f9a1c7e22b84d06"


def item(blocks=None, **inputs):
    fields = step("", inputs=inputs, blocks=blocks)
    return {"inputs": fields["inputs"], "blocks": fields["blocks"]}


def in_order(stream):
    ended = sorted((each for each in stream if each.HasField("outcome")), key=lambda each: each.index)
    assert [each.index for each in ended] == list(range(len(ended)))
    assert all(each.item_count == len(ended) for each in ended)
    return ended


def mapped(caller, the_step, items=(), **fields):
    return in_order(caller.call("Map", step=the_step, items=items, **fields))


def brief(each):
    """The result, or else the error's reason."""
    outcome = each.outcome
    return outcome.error.reason if outcome.HasField("error") else json.loads(outcome.result.json)


def results(caller, the_step, items=(), **fields):
    return [brief(each) for each in mapped(caller, the_step, items, **fields)]


def statuses(ended):
    return [Status.Name(each.outcome.status).removeprefix("STATUS_").lower() for each in ended]


@pytest.mark.parametrize(
    ("language", "code"),
    [
        (
            "javascript",
            "const seen = [globalThis.n, [].mark]; globalThis.n = Array.prototype.mark = 1;"
            "console.log(params.a); return [params.a + params.b + <up.n>, seen.some(Boolean)]",
        ),
        (
            "python",
            "seen = hasattr(json, 'mark') or os.path.exists('/tmp/f')\njson.mark = open('/tmp/f', 'w')\n"
            "print(params['a'])\nreturn [params['a'] + params['b'] + <up.n>, seen]",
        ),
        (
            "shell",
            "[ -e f ] && seen=true; : > f; echo $INPUT_A\n"
            'echo "__SIM_RESULT__=[$((INPUT_A + INPUT_B + <up.n>)), ${seen:-false}]"',
        ),
    ],
)
def test_items_have_their_own_values_and_logs_and_share_no_state(server, language, code):
    shared = step(code, language, inputs={"a": 99, "b": 10}, blocks={"up": {"n": 100}})
    items = [item(a=0), item(a=1), item(a=2, b=20), item({"up": {"n": 200}}, a=3), item(a=4)]
    ended = mapped(server, shared, items)
    assert [brief(each) for each in ended] == [[total, False] for total in (110, 111, 122, 213, 114)]
    assert [each.stdout for each in ended] == [f"{number}\n" for number in range(5)]


@pytest.mark.parametrize(
    "leaving",
    [
        "return { toJSON() { Promise.resolve().then(() => console.log('late')); return 1; } }",
        "setInterval(() => console.log('late'), 1); return 1",
        "Atomics.waitAsync(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3).value"
        ".then(() => console.log('late')); return 1",
    ],
)
def test_what_an_item_leaves_pending_never_runs_in_another(server, leaving):
    code = (
        f"if (params.leaves) {{ {leaving} }}\nconsole.log('own'); await new Promise((r) => setTimeout(r, 5))"
    )
    # Enough of each that every idle worker gets one kind and then the other.
    ended = mapped(server, step(code), [item(leaves=True)] * 12 + [item()] * 12, concurrency=1)
    assert [(brief(each), each.stdout) for each in ended[12:]] == [(None, "own\n")] * 12


def test_an_item_gives_what_run_gives_whatever_its_names(server):
    code = "console.error('{{x}} <up.gone> <b.c>');\nreturn [Object.keys(params), {{x}}]"
    shared = {"inputs": {"m": 1}, "blocks": {"up": {}}}
    owns = [{"inputs": {"x": "one", "a": 2}}, {}, {"inputs": {"x": 10**30}, "blocks": {"b": {"c": 3}}}]
    items = [item(each.get("blocks"), **each.get("inputs", {})) for each in owns]
    for own, ended in zip(owns, mapped(server, step(code, **shared), items), strict=True):
        merged = {group: values | own.get(group, {}) for group, values in shared.items()}
        alone = server.call("Run", step=step(code, **merged))
        for outcome in (alone.outcome, ended.outcome):
            outcome.ClearField("run_id")
            outcome.ClearField("usage")
        assert (ended.outcome, ended.stderr) == (alone.outcome, alone.stderr)


def test_items_that_throw_hang_or_run_out_of_memory_cost_no_other(server):
    code = """console.log('began');
        if (params.n === 0) while (true);
        if (params.n === 1) throw new Error('no');
        if (params.n === 2) { const all = []; while (true) all.push(new Array(1e6).fill(1)); }
        return params.n"""
    limits = {"timeout": {"seconds": 1}, "memory_bytes": 16 << 20}
    ended = mapped(server, step(code, limits=limits), [item(n=n) for n in range(6)], concurrency=2)
    assert statuses(ended) == ["timed_out", "failed", "out_of_memory", *["succeeded"] * 3]
    assert ended[0].stdout == ended[1].stdout == "began\n"
    assert (ended[0].outcome.error.line, ended[1].outcome.error.line) == (2, 3)


def test_a_crash_and_bad_values_fail_only_their_item(server):
    code = "if params['n'] == 0:\n    os.kill(os.getpid(), 11)\nreturn params['n']"
    bad = [{"inputs": {"n": {"json": "{"}}}, {"inputs": {"n": {"stored": {"id": "0" * 32}}}}]
    colliding = item({"A b": 1, "ab": 2}, n=1)
    assert results(server, step(code, "python"), [*bad, colliding, item(n=0), item(n=1)]) == [
        "INVALID_JSON",
        "VALUE_NOT_FOUND",
        "BLOCK_NAME_COLLISION",
        "KILLED_BY_SIGNAL",
        1,
    ]


def test_a_syntax_error_is_every_items_outcome(server):
    assert results(server, step("return ("), [item(), item()]) == ["SYNTAX_ERROR"] * 2
    assert results(server, step("return 1")) == []


def test_items_come_from_a_stored_list_or_a_table(tenant):
    rows = b'[{"a": 12345678901234567890123, "b": "x\\ny"},\n 7]'
    stored = {"list": tenant.upload(rows)}
    assert results(tenant, step("return params"), source=stored) == [
        json.loads(rows)[0],
        "ITEM_NOT_AN_OBJECT",
    ]
    assert results(tenant, step("return params.it"), source={**stored, "input": "it"}) == json.loads(rows)
    tenant.run("return Array.from({ length: 30 }, (_, n) => ({ n }))", output_table="numbers")
    table = {"list": {"table": {"name": "numbers"}}, "block": "row"}
    assert results(tenant, step("return <row.n> * 2"), source=table) == list(range(0, 60, 2))


def test_a_bad_map_is_refused_before_any_item_runs(server):
    too_many = {"list": {"json": json.dumps([0] * 100_001)}}
    for fields in (
        {"items": [{}] * 100_001},
        {"source": too_many},
        {"source": {"list": {"json": "{}"}}},
        {"source": {"list": {"json": "[1"}}},
        {"source": {"list": {"json": "[]"}}, "items": [{}]},
        {"concurrency": 65},
        {"step": step("1", session="0" * 32)},
        {"step": step("1", output_table="t")},
    ):
        with refused("INVALID_ARGUMENT"):
            list(server.call("Map", **{"step": step("1"), **fields}))
    with refused("NOT_FOUND"):
        mapped(server, step("1", "python", sandbox="missing"), [item(), item()])


def test_secrets_are_bound_once_and_follow_each_items_data(tenant):
    with tenant.secrets(KEY=SECRET):
        ended = mapped(
            tenant, step("console.log({{KEY}}); return {{KEY}}"), [item(a=1), item(b=1), item(a=2)]
        )
        assert {(each.stdout, each.outcome.masked_result.json) for each in ended} == {
            ("{{KEY}}\n", '"{{KEY}}"')
        }
        events = tenant.call("ListAuditEvents").events
        assert sum(ended[0].outcome.run_id in str(each) for each in events) == 1

        (made,) = mapped(tenant, step("return [{{KEY}}]", store_result=True), [item()])
        printing = step("console.log(String(params.x))", secret_access={})
        (from_list,) = mapped(tenant, printing, source={"list": made.outcome.result, "input": "x"})
        _, given = mapped(tenant, printing, [item(x=1), item(x=made.outcome.result)])
        assert from_list.stdout == given.stdout == "{{KEY}}\n"


def test_a_large_result_is_stored(server):
    (ended,) = mapped(server, step("return 'x'.repeat(2 ** 21)"), [item()])
    assert json.loads(server.download(ended.outcome.result)) == "x" * 2**21


def test_a_map_is_one_record_and_each_item_counts_as_a_step(tenant):
    code = "if (params.n === 3) { console.log('why'); throw new Error('no'); }"
    ended = mapped(tenant, step(code), [item(n=n) for n in range(5)])
    (record,) = tenant.call("ListRuns").runs
    assert {each.outcome.run_id for each in ended} == {record.run_id}
    assert (record.items.total, record.items.succeeded, record.items.failed) == (5, 4, 1)
    assert (
        record.outcome.error.message == "1 of 5 items failed. The first was item 3, with UNCAUGHT_EXCEPTION."
    )
    assert record.stdout_tail == "why\n"
    usage = tenant.call("GetUsage")
    assert usage.run_count == 5
    assert usage.wall_time.ToMicroseconds() == sum(e.outcome.usage.wall_time.ToMicroseconds() for e in ended)


def test_the_monthly_allowance_stops_a_map_midway(server):
    tenant = server.new_tenant(monthly_run_seconds=1)
    code = "await new Promise((r) => setTimeout(r, 1000)); return 1"
    assert results(tenant, step(code), [item()] * 3, concurrency=1) == [1, *["MONTHLY_ALLOWANCE_USED"] * 2]


def test_items_wait_for_the_tenants_rate_and_cap(server):
    tenant = server.new_tenant(max_steps_per_minute=120, max_concurrent_steps=1)
    code = "const began = Date.now(); await new Promise((r) => setTimeout(r, 2)); return [began, Date.now()]"
    spans = sorted(results(tenant, step(code), [item()] * 122, concurrency=4))
    assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans))


def test_cancelling_gives_every_item_an_outcome(tenant):
    code = "if (params.n) await new Promise((r) => setTimeout(r, 60000))"
    stream = tenant.call("Map", step=step(code), items=[item(n=n) for n in range(50)])
    first = next(stream)
    tenant.call("CancelRun", run_id=first.outcome.run_id)
    assert statuses(in_order([first, *stream])) == ["succeeded", *["cancelled"] * 49]
    assert tenant.call("GetRun", run_id=first.outcome.run_id).items.cancelled == 49


def test_a_client_that_doesnt_read_holds_back_the_items_and_one_that_leaves_stops_them(tenant):
    stream = tenant.call("Map", step=step("return 'x'.repeat(1e6)"), items=[{}] * 5000)
    run_id = next(stream).outcome.run_id
    counts = [0]

    def has_paused():
        counts.append(tenant.call("GetRun", run_id=run_id).items.started)
        return len(counts) > 8 and counts[-1] == counts[-8]

    eventually(has_paused)
    stream.cancel()
    eventually(lambda: tenant.call("GetRun", run_id=run_id).HasField("end_time"))
    assert tenant.call("GetRun", run_id=run_id).items.started < 100


def test_a_request_id_runs_no_item_twice(tenant):
    request = {
        "step": step("return Math.random()"),
        "items": [item(n=n) for n in range(40)],
        "request_id": "r",
    }
    lost = tenant.call("Map", **request)
    first = next(lost)
    lost.cancel()
    attached = list(tenant.call("Map", **request))
    assert attached[0] == first
    assert list(tenant.call("Map", **request)) == attached
    assert len(in_order(attached)) == tenant.call("GetUsage").run_count == 40
    with refused("INVALID_ARGUMENT", "REQUEST_ID_REUSED"):
        list(tenant.call("Map", **request | {"items": request["items"][1:]}))
    with refused("INVALID_ARGUMENT", "REQUEST_ID_REUSED"):
        tenant.call("Run", step=request["step"], request_id="r")
