"""Values, hints and built-ins of JavaScript: the same in an isolate, on Node and in plain `node`."""

import json
import random
import subprocess

import pytest

RUNTIMES = {"isolate": "", "node": "\nimport 'node:os'"}


@pytest.fixture(params=RUNTIMES.values(), ids=RUNTIMES)
def run(server, request):
    return lambda code, *args, **fields: server.run(code + request.param, *args, **fields)


def test_integers_keep_their_digits(run):
    numbers = [
        2**53 + 1,
        -(10**30),
        10**21,
        17 * 10**17,
        2**53,
        1.5,
        str(2**64),
        {'"9007199254740993': 2**64 + 1},
    ]
    ran = run(
        """const asText = (key, value) => (typeof value === "bigint" ? `${value}` : value);
        return [params.n, <b.n>, params.n.map((each) => typeof each).join(), JSON.stringify(params.n),
          JSON.stringify([1n, { toJSON: () => 2n }]), JSON.stringify({ a: 1n, b: 2n }, ["a"]),
          JSON.stringify([1n], asText), "toJSON" in BigInt.prototype]""",
        inputs={"n": numbers},
        blocks={"b": {"n": numbers}},
    )
    types = "bigint,bigint,bigint,number,number,number,string,object"
    compact = json.dumps(numbers, separators=(",", ":"))
    assert ran.result == [numbers, numbers, types, compact, "[1,2]", '{"a":1}', '["1"]', False]
    assert ran.warnings == []


def test_parsing_keeps_the_digits_of_integers(run):
    long_id = 1234567890123456789
    ran = run(
        """const text = JSON.stringify(params);
        const errorOf = (json) => { try { JSON.parse(json) } catch (error) { return error.name } };
        console.log("%j %s", params, "%j");
        return [JSON.parse(text), await new Response(text).json(),
          JSON.parse(text, function (key, value) { return key === "a" ? typeof this.id : value }),
          JSON.parse("[1e30, 0.12345678901234567890, 9007199254740992]").map((each) => typeof each).join(),
          errorOf(`{${params.id}: 1}`), errorOf(`0${params.id}`), JSON.parse(null)]""",
        inputs={"a": 1, "id": long_id},
    )
    same = {"a": 1, "id": long_id}
    assert ran.result[:3] == [same, same, {"a": "bigint", "id": long_id}]
    assert ran.result[3:] == ["number,number,number", "SyntaxError", "SyntaxError", None]
    assert json.loads(ran.stdout.removesuffix(" %j\n")) == same


def test_a_type_error_leads_to_its_fix(run):
    inputs = {"id": 2**64 + 1, "user": {"name": "a"}}
    assert "Number(x)" in run("return params.id / 2", inputs=inputs).error.message
    assert (
        "Did you mean 'name'?" in run("await 1;\nreturn params.user.nmae.length", inputs=inputs).error.message
    )


def test_everyday_types(run):
    ran = run(
        """class Money extends Uint8Array { toJSON() { return "own" } }
        const error = Object.assign(new TypeError("a", { cause: new Error("b") }), { status: 4 });
        return [error, new Money(1), Object.assign(new Date(0), { toJSON: () => "day" }), Buffer.from("ab"),
          { blob: new Blob(["ab"]) }, new URL("http://a.test"), new Map([[1, 2]]).entries(),
          new Map([[new Date(0), 1]]), new BigInt64Array([2n ** 62n + 1n])]"""
    )
    assert ran.result == [
        {"name": "TypeError", "message": "a", "status": 4, "cause": {"name": "Error", "message": "b"}},
        *("own", "day", "YWI=", {"blob": "YWI="}, "http://a.test/"),
        *([[1, 2]], {"1970-01-01T00:00:00.000Z": 1}, [2**62 + 1]),
    ]


def test_keys_that_collide_are_an_error(run):
    message = run("return { a: new Map([[1, 2], ['1', 3]]) }").error.message
    assert 'result.a is a Map with two keys that both become "1"' in message


@pytest.mark.parametrize("value", ["Buffer.from([0, 255])", "new Blob([new Uint8Array([0, 255])])"])
def test_bytes_are_stored_as_bytes(server, run, value):
    outcome = run(f"return {value}", output_path="a.bin").outcome
    assert server.download(outcome.result) == b"\x00\xff"


def test_the_newer_built_ins_are_on_both(run):
    ran = run(
        """return [Object.groupBy([1, 2], (n) => n % 2), new Set([1]).union(new Set([2])),
          new Map([[1, 2]]).values().map((n) => n * 2).toArray(), await Array.fromAsync([Promise.resolve(1)]),
          Object.keys(Promise.withResolvers()), new Uint8Array([255]).toHex()]"""
    )
    assert ran.result == [{"0": [2], "1": [1]}, [1, 2], [4], [1], ["promise", "resolve", "reject"], "ff"]


def test_a_log_shows_what_promises_and_iterators_hold(run):
    ran = run("const map = new Map([['a', 1]]); console.log(Promise.resolve([1]), map.keys(), map.entries())")
    assert ran.stdout == "Promise { [ 1 ] } [Map Iterator] { 'a' } [Map Entries] { [ 'a', 1 ] }\n"


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("const total = 1; return totl", "Did you mean 'total'?"),
        ("return data.reply", "inputs are in 'params'"),
        ("return reply", "Did you mean params.reply?"),
        ("return JSON.parse(params.reply)", "Markdown code fence"),
        ("return JSON.parse('// note\\n1')", "comments"),
    ],
)
def test_an_error_leads_to_its_fix(server, code, hint):
    inputs = {"reply": "Here:\n```json\n1\n```"} if "reply" in code else {}
    assert hint in server.run(code, inputs=inputs).error.message


def random_program(chance):
    """Async work that nobody awaits, whose log depends on the order of every microtask and timer."""
    labels = iter(range(10**6))

    def promise(depth):
        if depth == 0:
            return chance.choice(["Promise.resolve(1)", "Promise.reject(2)", "soon()"])
        body, one, other = statements(depth - 1), promise(depth - 1), promise(0)
        return chance.choice(
            [
                f"(async () => {{ {body} }})()",
                f"(async function () {{ {body}; return {one} }})()",
                f"(async () => await {one})()",
                f"({{ async m() {{ {body} }} }}).m()",
                f"{one}.then(async () => {{ {body} }})",
                f"{one}.finally(() => log({next(labels)}))",
                f"Promise.all([{one}, {other}])",
                f"Promise.race([Promise.resolve(3), {other}])",
                f"Promise.any([Promise.reject(4), {one}])",
            ]
        )

    def statements(depth):
        def one():
            label, value = next(labels), promise(depth)
            return chance.choice(
                [
                    f"log({label}, await {label})",
                    f"{value}.then((v) => log({label}, v), () => log(-{label}))",
                    f"try {{ log({label}, await {value}) }} catch {{ log(-{label}) }}",
                    f"try {{ for await (const v of [{value}]) log({label}, v) }} catch {{ log(-{label}) }}",
                ]
            )

        return ";\n".join(one() for _ in range(3))

    return (
        "const log = (...values) => console.log(JSON.stringify(values));\n"
        "const soon = () => new Promise((resolve) => setImmediate(resolve, 5));\n"
        + "".join(f"(async () => {{ {statements(2)} }})();\n" for _ in range(12))
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_programs_print_what_plain_node_does(server, seed):
    code = random_program(random.Random(seed))
    plain = subprocess.run(["node", "-"], input=code, capture_output=True, text=True, check=True)
    assert plain.stdout.count("\n") > 30
    for ending in RUNTIMES.values():
        ran = server.run(f"{code}return 1{ending}")
        assert (ran.status, ran.stdout) == ("succeeded", plain.stdout)


def random_value(chance, depth):
    scalars = [
        chance.randrange(-(10 ** chance.randrange(1, 30)), 10 ** chance.randrange(1, 30)),
        chance.uniform(-1, 1) * 10 ** chance.randrange(-20, 15),
        "".join(chance.choices(['"', "\\", "é", "🙂", "\n", str(2**64)], k=4)),
        chance.choice([True, False, None]),
    ]
    if depth == 0:
        return chance.choice(scalars)
    items = [random_value(chance, depth - 1) for _ in range(4)]
    return chance.choice([items, {f"{scalars[2]}{index}": item for index, item in enumerate(items)}])


def test_random_values_come_back_unchanged(run):
    value = random_value(random.Random(1), 5)
    same, text = run("return [params.v, JSON.stringify(params.v)]", inputs={"v": value}).result
    assert same == json.loads(text) == value
