"""Results, logs, errors and web globals of JavaScript: the same in an isolate and on Node."""

import base64
import hashlib
import hmac

import pytest

from tests.support.server import start_server
from tests.support.web import Api, listening

# On the last line, so that it moves no other.
ENDINGS = {"isolate": "", "node": "\nimport 'node:os'"}


@pytest.fixture(params=ENDINGS)
def ending(request):
    return ENDINGS[request.param]


@pytest.fixture
def run(server, ending):
    return lambda code, *args, **fields: server.run(code + ending, *args, **fields)


def test_only_an_import_brings_node(run, ending):
    assert run("return typeof process").result == ("object" if ending else "undefined")


def test_results_become_json(run):
    ran = run(
        """return [new Date(0), new Set([1]), new Map([[1, 2]]), 2n ** 64n + 1n, new Uint8Array([1, 2]),
            new Float32Array([1.5]), undefined, { a: undefined }, new (class { x = 1 })(), "\\ud800", NaN]"""
    )
    expected = ["1970-01-01T00:00:00.000Z", [1], {"1": 2}, 2**64 + 1, "AQI=", [1.5], None, {}, {"x": 1}]
    assert ran.result == [*expected, "\ufffd", None]
    assert ran.warnings == ["NON_FINITE_NUMBER"]


def test_no_print_or_patch_forges_the_result(run):
    assert run("console.log('__SIM_RESULT__=1')").result is None
    assert run("Object.prototype.toJSON = JSON.stringify = () => 1; return { a: [2] }").result == {"a": [2]}


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("return { a: [() => 1] }", "result.a[0] is a function"),
        ("return { 'b c': /x/ }", 'result["b c"] is of type RegExp'),
        ("const a = { b: {} }; a.b.c = a; return a", "result.b.c is a circular reference"),
        ("let a = []; for (let i = 0; i < 300; i++) a = [a]; return a", "more than 200 levels"),
    ],
)
def test_a_result_that_is_no_json_fails_with_its_path(run, code, message):
    ran = run(code)
    assert ran.status == "failed"
    assert message in ran.error.message


def test_a_big_result_arrives_whole(run):
    assert run("return 'é🙂'.repeat(1e6)").result == "é🙂" * 10**6


def test_logs_are_separate_and_kept_on_failure(run):
    ran = run(
        """console.log("%s=%d", "a", 1, { b: [new Map([[1, 2n]])] }, new URLSearchParams("c=1"))
        console.error("é🙂\\ud800"); throw 1"""
    )
    assert ran.status == "failed"
    assert ran.stdout == "a=1 { b: [ Map(1) { 1 => 2n } ] } URLSearchParams { 'c' => '1' }\n"
    assert ran.stderr == "é🙂\ufffd\n"


def test_logs_are_live_and_kept_on_time_out(run):
    ran = run("console.log('before'); for (;;);", limits={"timeout": {"seconds": 3}})
    assert (ran.status, ran.stdout) == ("timed_out", "before\n")


def test_past_the_log_limit_the_step_goes_on(run):
    ran = run("for (let i = 0; i < 12; i++) console.log('x'.repeat(2 ** 20)); return 1")
    assert (ran.result, len(ran.warnings)) == (1, 1)
    assert 9 * 2**20 < len(ran.stdout) <= 10 * 2**20


@pytest.mark.parametrize(
    ("code", "kind", "place"),
    [
        ("function f() {\n  null.x\n}\nf()", "TypeError", (2, 8)),
        ("\ufeff'\u2028'\r\n'🙂{{city}}'; null.x", "TypeError", (2, 19)),
        ("class Mine extends Error {}\nthrow new Mine('no')", "Mine", (2, 7)),
        ("\nsetTimeout(() => null.x)\nawait new Promise((r) => setTimeout(r, 1e5))", "TypeError", (2, 23)),
        ("\nPromise.reject(new RangeError('late')); return 1", "RangeError", (2, 16)),
        ("\nnew URL('nope')", "TypeError", (2, 1)),
        ("\nbtoa('€')", "InvalidCharacterError", (2, 1)),
        ("let a\nlet b = ;", "SyntaxError", (2, 9)),
    ],
)
def test_an_error_has_its_type_and_place(run, code, kind, place):
    ran = run(code, inputs={"city": "two\nlines"})
    assert (ran.status, ran.error.type, (ran.error.line, ran.error.column)) == ("failed", kind, place)


def test_a_typescript_error_has_its_place(run):
    code = "interface A {\n  a: string\n}\nenum E { X }\nconst a: A | null = null as any; a!.a"
    error = run(code, "typescript").error
    assert (error.type, error.line, error.column) == ("TypeError", 5, 37)


def test_an_error_shows_only_the_code_as_written(tenant, ending):
    with tenant.secrets(KEY="plum-7731"):
        called = tenant.run("function f() { {{KEY}}.go() }\nf()" + ending).error
        thrown = tenant.run("throw { key: {{KEY}} }" + ending).error
    assert called.message == "{{KEY}}.go is not a function"
    assert [line.split(":")[:2] for line in called.stack.split("\n")[1:]] == [
        ["    at f (step.js", "1"],
        ["    at step.js", "2"],
    ]
    assert thrown.message == '{"key":"{{KEY}}"}'


def test_a_failed_import_is_blamed_on_its_own_line(server):
    error = server.run("const a = 1\n\nimport { nope } from 'node:fs'").error
    assert (error.line, error.stack.count("\n")) == (3, 1)
    assert "nope" in error.message


def test_the_step_ends_with_its_main_program(run):
    ran = run("setInterval(() => {}, 1); setTimeout(() => console.log('late'), 1e5); return 1")
    assert (ran.result, ran.stdout) == (1, "")
    assert run("await new Promise(() => {})").error.reason == "UNSETTLED_PROMISE"


def test_a_rejection_that_is_handled_soon_is_no_failure(run):
    assert run("const p = Promise.reject(1); await 0; return p.catch(() => 2)").result == 2


def test_code_may_redeclare_what_it_is_given(run):
    code = "const params = 1, environmentVariables = 2, fetch = 3, sim = 4, require = 5; return params + sim"
    assert run(code).result == 5


def test_node_exit_codes(server):
    ran = server.run("require('node:process').exit(3)")
    assert (ran.status, ran.outcome.exit_code) == ("failed", 3)


def test_web_globals(run):
    ran = run(
        """const bytes = new TextEncoder().encode("é🙂"), decoder = new TextDecoder();
        const url = new URL("../c?x=1 2", "https://ü.test:443/a/b");
        url.searchParams.append("k", "é&");
        const { subtle } = crypto;
        const key = await subtle.importKey("raw", bytes, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
        const original = { when: new Date(0), map: new Map([[1, 2]]) };
        original.self = original;
        const copy = structuredClone(original), order = [], controller = new AbortController();
        clearTimeout(setTimeout(() => order.push("cleared")));
        setTimeout((word) => order.push(word), 0, "timer");
        queueMicrotask(() => order.push("microtask"));
        controller.abort();
        const signal = AbortSignal.timeout(20);
        await new Promise((resolve) => signal.addEventListener("abort", resolve));
        return {
          url: url.href,
          text: [decoder.decode(bytes.slice(0, 3), { stream: true }), decoder.decode(bytes.slice(3))],
          base64: [btoa("ÿ"), atob("/w==")],
          hashes: [await subtle.digest("SHA-256", bytes), await subtle.sign("HMAC", key, bytes)],
          random: [crypto.randomUUID()[14], crypto.getRandomValues(new Uint32Array(8)).some(Boolean)],
          clone: [copy !== original, copy.self === copy, copy.when, copy.map],
          order,
          aborts: [controller.signal.reason.name, signal.reason.name],
          headers: [...new Headers([["B", "1"], ["a", "2"], ["b", "3"]])],
          intl: [(9876.5).toLocaleString("de-DE"), new Date(0).getHours()],
          sim: [typeof sim.files.readText, await sim.values.readArray([1])],
        }""",
        time_zone="Asia/Kolkata",
    )
    data = "é🙂".encode()
    hashes = [hashlib.sha256(data).digest(), hmac.digest(data, data, "sha256")]
    assert ran.result == {
        "url": "https://xn--tda.test/c?x=1+2&k=%C3%A9%26",
        "text": ["é", "🙂"],
        "base64": ["/w==", "ÿ"],
        "hashes": [base64.b64encode(each).decode() for each in hashes],
        "random": ["4", True],
        "clone": [True, True, "1970-01-01T00:00:00.000Z", {"1": 2}],
        "order": ["microtask", "timer"],
        "aborts": ["AbortError", "TimeoutError"],
        "headers": [["a", "2"], ["b", "1, 3"]],
        "intl": ["9.876,5", 5],
        "sim": ["function", [1]],
    }


def test_fetch(tmp_path):
    code = """const body = new Uint8Array([0, 255]), headers = { "X-Key": "k" };
        const reply = await fetch(`${params.api}/echo?a=1`, { method: "POST", body, headers });
        const zeros = await fetch(`${params.api}/redirect?to=/zeros%3Fsize=3`);
        const signal = AbortSignal.timeout(50);
        const hung = await fetch(`${params.api}/hang`, { signal }).catch((e) => e.name);
        return [reply.status, reply.headers.get("x-echo"), (await reply.json()).body,
          zeros.redirected, await zeros.arrayBuffer(), hung]"""
    with (
        listening(Api) as api,
        start_server(tmp_path / "data", "--egress-host", f"api.test=127.0.0.1:{api.port}") as server,
    ):
        for ending in ENDINGS.values():
            ran = server.run(code + ending, inputs={"api": f"http://api.test:{api.port}"})
            assert ran.result == [200, "k", "\0ÿ", True, "AAAA", "TimeoutError"]


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("return [w, args.h, params['x-id'], params.class, '{{w}} <a.b>']", [3, 4, 7, "c", "3 <a.b>"]),
        ("const { w } = params; return [w, typeof URL]", [3, "function"]),
        ("async function area({ w, h }) { return w * h }", 12),
        ("({ w, h }) => w + h", 7),
    ],
)
def test_the_tool_dialect(run, code, result):
    inputs = {"w": 3, "h": 4, "x-id": 7, "class": "c", "URL": "an input"}
    assert run(code, dialect="tool", inputs=inputs).result == result


@pytest.mark.parametrize("language", ["javascript", "typescript"])
def test_a_stack_has_the_columns_of_the_code_as_written(server, language):
    code = "const f = () => <a.long.path>.x;\n<a.long.path> ?? f()"
    error = server.run(code, language, blocks={"a": {}}).error
    assert (error.line, error.column) == (1, 31)
    assert error.stack.split("\n")[1:] == ["    at f (step.js:1:31)", "    at step.js:2:18"]
