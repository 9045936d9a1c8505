"""How each language behaves from step to step in a stateful session."""

import json

import pytest

from sealrun import Client


@pytest.fixture
def session(server, tenant):
    with Client(server.address, token=tenant.token) as client, client.session(stateful=True) as opened:
        yield opened


def runner(session, language):
    def run(code, status="succeeded", **options):
        outcome = session.run(code, language=language, **options)
        assert (outcome.status, outcome.state_lost) == (status, False), (code, outcome.error, outcome.stderr)
        return outcome

    return run


def test_python_behaves_as_a_notebook(session):
    run = runner(session, "python")
    assert not run("data = 41\ndef later(): pass").warnings
    shown = run("from IPython.display import HTML\ndisplay(HTML('<b>a</b>'))\ndata + 1")
    assert shown.result == 42
    assert [each.is_result for each in shown.proto.displays] == [False, True]
    assert (shown.displays[0]["text/html"], shown.displays[1]) == ("<b>a</b>", {"text/plain": "42"})
    assert not run("data;").displays
    assert run("!echo {data}\n%cd -q /tmp\nwhere = !pwd\nreturn where").result == ["/tmp"]
    assert run("import asyncio\nawait asyncio.sleep(0, data)").result == 41
    assert [each.reason for each in run("!exit 3").warnings] == ["COMMAND_FAILED"]
    assert [each.reason for each in run("'a' * 2_000_000").warnings] == ["RESULT_LEFT_OUT"]
    error = run("\n  !true \\\n    more\n  1 / 0", "failed").error
    assert (error.type, error.line, error.column) == ("ZeroDivisionError", 4, 3)
    assert run("%%time\n1 / 0", "failed").error.type == "ZeroDivisionError"
    assert "`!pip install`" in run("import no_such_module", "failed").error.message
    assert run("raise SystemExit(3)", "failed").exit_code == 3
    for waiting in ("while True: pass", "await asyncio.sleep(60)", "os.system('sleep 60')"):
        assert run(f"data += 1\n{waiting}", "timed_out", timeout=0.3).error.line == 2
    assert run("data").result == 44


@pytest.mark.parametrize(
    ("language", "define", "call"),
    [
        ("python", "def f(): return '<{{A}}'", "print(json.dumps([f(), {{A}}]))"),
        ("javascript", "const f = () => '<{{A}}'", "console.log(JSON.stringify([f(), {{A}}]))"),
        ("bash", 'f() { echo "<{{A}}"; }; exit', 'echo "[\\"$(f)\\", \\"{{A}}\\"]"'),
    ],
)
def test_a_function_keeps_the_values_that_it_was_bound_with(session, language, define, call):
    run = runner(session, language)
    run(define, inputs={"A": "'$(one)"})
    assert json.loads(run(call, inputs={"A": "two"}).stdout) == ["<'$(one)", "two"]


@pytest.mark.parametrize("code", ["!echo {{A}}", "%time x = '{{A}}'", "%%time\nx = '{{A}}'", "time '{{A}}'"])
def test_a_value_is_never_part_of_a_magic(session, code):
    assert session.run(code, language="python", inputs={"A": "1"}).error.reason == "MISPLACED_VALUE"


def test_javascript_keeps_its_top_level_names(session):
    run = runner(session, "javascript")
    run("import {join} from 'path'\nconst x = 1, {a: [b]} = {a: [2]}, URL = 'u'")
    run("class C { m() { return f() } }")
    run("const x = 40\nfunction f() { return x + b }\nfor (var i = 0; i < 3; i++);")
    shown = run("[new C().m(), join('a', URL), typeof globalThis.URL, await i]")
    assert shown.result == [42, "a/u", "function", 3]
    assert shown.displays == [{"text/plain": "[ 42, 'a/u', 'function', 3 ]"}]
    assert run("`${async () => await 1}`").result == "async () => await 1"
    typed = runner(session, "typescript")
    typed("import {basename} from 'path'\nconst n: number = x")
    assert typed("basename(`a/${n as number}`)").result == "40"
    assert run("\nnull.x", "failed").error.line == 2
    assert run("process.exit(3)", "failed").exit_code == 3
    for waiting in ("for (;;);", "await 0; for (;;);", "require('child_process').execSync('sleep 60')"):
        assert run(f"i++\n{waiting}", "timed_out", timeout=0.3).error.line == 2
    assert run("i").result == 6


@pytest.mark.parametrize(
    "waiting", ["await gate", "for await (const _ of (async function* () { yield gate })());"]
)
def test_interrupted_javascript_does_not_go_on(session, waiting):
    run = runner(session, "javascript")
    run("let open, went = false; const gate = new Promise((resolve) => (open = resolve))")
    run(f"{waiting}\nwent = true", "timed_out", timeout=0.2)
    assert run("open(); await new Promise(setImmediate); went").result is False


def test_javascript_waits_for_work_that_it_did_not_await(session):
    run = runner(session, "javascript")
    run("const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms)), fs = require('fs')")
    run("async function say(word, ms = 30) { await sleep(ms); console.log(word) }")
    assert run("say('a').then(() => { say('b') }); console.log('first')").stdout == "first\na\nb\n"
    error = run("async function main() { await sleep(30)\nnull.x }\nmain(); 1", "failed").error
    assert (error.type, error.line) == ("TypeError", 2)
    assert run("fs.writeFile('f', Buffer.alloc(5e6), () => console.log('written')); 1").stdout == "written\n"
    stuck = run("let open; (async () => { await new Promise((resolve) => (open = resolve)) })(); 1")
    assert [each.reason for each in stuck.warnings] == ["UNSETTLED_PROMISE"]
    run("say('never', 60_000); 1", "timed_out", timeout=0.3)
    assert run("await Promise.race([say('won'), say('lost', 60_000)])", timeout=10).stdout == "won\n"
    run("setTimeout(async () => { for (;;) await sleep(5) }); await sleep(20)", timeout=10)
    run("""const server = require('http').createServer(async (request, response) => {
        await say(request.url); response.end() })
    await new Promise((resolve) => server.listen(0, '127.0.0.1', resolve))
    const url = `http://127.0.0.1:${server.address().port}`""")
    assert run("fetch(`${url}/a`); 1", timeout=10).stdout == "/a\n"
    assert run("require('http').get(`${url}/b`); 1", timeout=10).stdout == "/b\n"


def test_bash_keeps_its_state_however_a_step_ends(session):
    run = runner(session, "bash")
    run("x=41; declare -A m=([a]=b); export Y=y; cd /tmp; sleep 60 & job=$!")
    assert "sleep 60" in run("jobs").stdout
    error = run("f() { local x=0; exit 3; }\nf", "failed").error
    assert (error.reason, error.line) == ("NONZERO_EXIT", 1)
    assert run("set -euo pipefail\nx=$((x + 1))\nfalse\nx=0", "failed").error.line == 3
    assert "nope: unbound variable" in run("set -u; echo $nope", "failed").error.message
    assert run("trap 'echo bye' EXIT; echo $INPUT_A", inputs={"a": "in"}).stdout == "in\nbye\n"
    assert run("z=z\nsleep 60\nz=", "timed_out", timeout=0.3).error.line == 2
    state = run('false; kill -0 $job && echo "$x ${m[a]} $(printenv Y) $z $PWD [$INPUT_A]"')
    assert state.stdout == "42 b y z /tmp []\n"
    assert run("echo __SIM_RESULT__=$x").result == 42
