"""Python's dialects, results, logs and errors."""

import pytest

VALUE = "q\"u'o\\te {0} %s {{K}}\n__sr_0_s5__ é🙂"


@pytest.fixture
def run(server):
    return lambda code, *args, **fields: server.run(code, "python", *args, **fields)


def test_values_arrive_exactly(tenant):
    code = 'return [{{K}}, "{{K}}", f"{<u.v>}", b"<u.v>".decode(), "{{K}}{}".format(""), "{{I}}%s" % ""]'
    with tenant.secrets(K=VALUE):
        ran = tenant.run(code, "python", blocks={"u": {"v": VALUE}}, inputs={"I": VALUE})
    assert ran.result == [VALUE] * 6
    assert list(ran.outcome.secrets_in_result) == ["K"]


def test_only_the_secrets_that_the_code_can_reach_are_bound(tenant):
    with tenant.secrets(A="apple-111", B="berry-222"):
        assert tenant.run("return sorted(environmentVariables)", "python").result == ["A", "B"]
        assert tenant.run("return {{A}}, os.environ.get('A')", "python").result == ["apple-111", None]
        code = "import os\n[os.environ.get('A'), '{{A}}', 'environmentVariables' in globals()]"
        assert tenant.run(code, "python", "script").result == [None, "{{A}}", False]


def test_it_is_a_main_module_with_no_arguments_or_input(run):
    ran = run("import sys\nreturn [__name__, sys.argv[1:], sys.stdin.read(), params, json.dumps(os.sep)]")
    assert ran.result == ["__main__", [], "", {}, '"/"']


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("x = 1", None),
        ("1 + 1", None),
        ("params = json = os = environmentVariables = 1\n__sim_result__ = params", 1),
        ("def f():\n  global __sim_result__\n  __sim_result__ = 2\nf()", 2),
        ("__sim_result__ = 1\nreturn 2", 2),
        ("for i in range(9):\n  while True:\n    if i == 3: return i\n    break\nreturn -1", 3),
        ("try:\n  return 1\nexcept BaseException:\n  return 2", 1),
        ("try:\n  return 1\nfinally:\n  return 2", 2),
        ("from math import *\nif pi: return floor(pi)\nraise ValueError", 3),
        ("\ufeffx = '''a\r\nb'''\r\nreturn x\r\n", "a\nb"),
        ("# coding: latin-1\nreturn 'é'", "é"),
        ("print('__SIM_RESULT__=1'); json.dumps = None; return [2]", [2]),
        ("open(os.environ['STEP_OUT'] + '/result.json', 'w').write('7')\nreturn 1", 7),
        ("import asyncio\nasync def f(): return 4\nreturn asyncio.run(f())", 4),
    ],
)
def test_the_function_dialects_result(run, code, result):
    assert run(code).result == result


def test_the_script_dialect(run):
    code = """import json, os
data["n"], os.environ["INPUT_BATCH_DATE"], json.load(open(os.environ["STEP_INPUT"])) == data  # last"""
    assert run(code, "script", inputs={"n": 2**70, "batch_date": "x"}).result == [2**70, "x", True]
    assert run("1\nx = 2", "script").result is None


def test_results_become_json(run):
    ran = run(
        """import dataclasses, datetime, decimal
@dataclasses.dataclass
class P:
    at: datetime.datetime
return [P(datetime.datetime(2024, 1, 2, 3, 4, tzinfo=datetime.UTC)), {3, 1}, (1,), b"\\xff", {1: 2},
        decimal.Decimal("0.10"), float("inf"), list(range(20)) + [float("nan")]]"""
    )
    expected = [{"at": "2024-01-02T03:04:00+00:00"}, [1, 3], [1], "/w==", {"1": 2}, 0.1, None]
    assert ran.result == [*expected, [*range(20), None]]
    assert ran.warnings == ["NON_FINITE_NUMBER"]
    assert run("return 10 ** 5000").result_text == "1" + "0" * 5000


@pytest.mark.parametrize(
    ("code", "reason", "message"),
    [
        ("return {'a': [1, object()]}", "UNSERIALIZABLE_RESULT", "result.a[1] has type object"),
        ("a = []; a.append(a); return a", "UNSERIALIZABLE_RESULT", "contains itself"),
        ("return {(1, 2): 3}", "UNSERIALIZABLE_RESULT", "key of type tuple"),
        ("a = []\nfor _ in range(300): a = [a]\nreturn a", "RESULT_TOO_DEEP", "200 levels"),
    ],
)
def test_a_result_that_cannot_be_json(run, code, reason, message):
    ran = run(code)
    assert (ran.status, ran.error.reason) == ("failed", reason)
    assert message in ran.error.message


def test_a_link_named_result_json_hides_no_bad_result(run):
    code = "os.symlink('/etc/passwd', os.environ['STEP_OUT'] + '/result.json')\nreturn object()"
    assert run(code).error.reason == "UNSERIALIZABLE_RESULT"


def test_it_ends_as_python_does(server):
    code = """import atexit, threading, time
atexit.register(print, "exit")
threading.Thread(target=lambda: (time.sleep(0.1), print("thread"))).start()
file = open(os.environ["STEP_OUT"] + "/result.json", "w")
file.write("5")"""
    ran = server.run(code, "python")
    assert (ran.stdout, ran.result) == ("thread\nexit\n", 5)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_have_the_values(run, method):
    code = f"""import multiprocessing
def work(n): return n + <u.n>, "<u.n>"
if __name__ == "__main__":
    with multiprocessing.get_context({method!r}).Pool(1) as pool:
        return pool.map(work, [1])"""
    assert run(code, blocks={"u": {"n": 4}}).result == [[5, "4"]]


def test_an_error_shows_the_code_as_written(tenant):
    code = 'def f():\n    return "é{{K}}", <u.n> + int({{K}})\nprint("before")\nf()'
    with tenant.secrets(K="plum-7731"):
        ran = tenant.run(code, "python", blocks={"u": {"n": 1}})
    assert (ran.status, ran.stdout, ran.error.type) == ("failed", "before\n", "ValueError")
    assert (ran.error.line, ran.error.column) == (2, 30)
    assert ran.error.message.endswith("'{{K}}'")
    assert 'return "é{{K}}", <u.n> + int({{K}})' in ran.error.stack
    assert not any(text in str(ran.outcome) + ran.stderr for text in ("__sr", "plum", "guest"))


@pytest.mark.parametrize("dialect", ["function", "script"])
def test_a_syntax_error_is_an_outcome(run, dialect):
    ran = run("print('ran')\nx = (1 +* 2)", dialect)
    assert (ran.status, ran.stdout, ran.error.reason) == ("failed", "", "SYNTAX_ERROR")
    assert (ran.error.line, ran.error.column) == (2, 9)


def test_exits_and_signals(run):
    assert (ran := run("raise SystemExit(3)")).status == "failed" and ran.outcome.exit_code == 3
    assert "no input" in run("exit('no input')").error.message
    assert run("__sim_result__ = 1; exit()").result == 1
    assert run("os.kill(os.getpid(), 9)").status == "failed"


def test_logs_are_separate_valid_and_kept_on_time_out(run):
    code = "import sys, time\nos.write(1, b'a\\xff')\nprint('b', end='', file=sys.stderr)\ntime.sleep(99)"
    ran = run(code, limits={"timeout": {"seconds": 3}})
    assert (ran.status, ran.stdout, ran.stderr) == ("timed_out", "a\ufffd", "b")


def test_what_is_left_in_the_background_does_not_hold_the_step(run):
    assert run("import subprocess\nsubprocess.Popen(['sleep', '999'])\nreturn 1").result == 1


def test_a_syntax_error_has_its_own_type_once(server):
    error = server.run("a = 1\n  b = 2", "python").error
    assert (error.type, error.message, error.line) == ("IndentationError", "unexpected indent", 2)
