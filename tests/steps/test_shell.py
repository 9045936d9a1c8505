"""Bash's dialects, results, logs and errors."""

import pytest

VALUE = "q\"u'o\\te `echo ran` $(echo ran) * \x01\x7f {{K}}\nEND\né🙂\n"


@pytest.fixture
def run(server):
    return lambda code, *args, **fields: server.run(code, "shell", *args, **fields)


def test_values_arrive_exactly(run):
    code = "printf %s \"{{I}}\" '{{I}}' <u.v> \"$INPUT_I\"; cat <<'END'\n$x<u.v><u.o><u.none>\nEND"
    ran = run(code, inputs={"I": VALUE}, blocks={"u": {"v": VALUE, "o": {"a": [2**70, "é"]}}})
    assert ran.stdout == f'{VALUE * 4}$x{VALUE}{{"a":[{2**70},"é"]}}null\n'


def test_a_large_value_is_set_but_not_exported(run):
    code = 'wc -c <<< <u.v>; printf %s "$INPUT_BIG" | wc -c; printenv INPUT_BIG || echo unexported'
    ran = run(code, inputs={"big": "x" * 200_000}, blocks={"u": {"v": "é" * 1_000_000}})
    assert ran.stdout.split() == ["2000001", "200000", "unexported"]


def test_an_exported_function_has_its_values(run):
    ran = run("f() { printf %s <u.v>; }; export -f f; bash -c f", blocks={"u": {"v": VALUE}})
    assert ran.stdout == VALUE
    assert run(": <u.v>; env | grep -c plum; :", blocks={"u": {"v": "plum"}}).stdout == "0\n"


def test_secrets_are_exported_unless_they_would_steer_the_shell(tenant):
    with tenant.secrets(K="plum-7731", BASH_ENV="$(echo ran >&2)", IFS="abcdefg"):
        ran = tenant.run('printenv K; printenv BASH_ENV IFS; echo "{{IFS}}"', "shell")
        assert (ran.stdout, ran.stderr) == ("{{K}}\n{{IFS}}\n", "")
        assert tenant.run('echo "${K-none} {{K}}"', "shell", "script").stdout == "none {{K}}\n"


@pytest.mark.parametrize(
    ("code", "good"),
    [
        ("echo $((<u.v> + 1))", 41),
        ("[[ <u.v> -lt 0 ]] && echo 42", "-3"),
        ("declare -i n=<u.v>; echo $n", "42"),
        ("a=(0 42); echo ${a[<u.v>]}", 1),
        ("s=x42; echo ${s:<u.v>}", 1),
        ("[[ -v <u.v> ]] && echo 42", "HOME"),
    ],
)
def test_what_bash_evaluates_must_be_a_number_or_a_name(run, code, good):
    assert run(code, blocks={"u": {"v": good}}).stdout == "42\n"
    for bad in ("a[$(echo ran >&2)]", "1 + 1", ""):
        ran = run(f"echo first\n{code}", blocks={"u": {"v": bad}})
        assert (ran.status, ran.stdout, ran.stderr, ran.error.line) == ("failed", "", "", 2)
        assert "<u.v>" in ran.error.message


def test_evaluation_through_a_variable_warns(run):
    ran = run("n=<u.v>\necho $((n + 1))", blocks={"u": {"v": 1}})
    assert (ran.stdout, ran.warnings, ran.outcome.warnings[0].line) == ("2\n", ["VALUE_EVALUATED"], 2)


@pytest.mark.parametrize("use", ["<u.v>", '"$INPUT_V"'])
def test_a_nul_is_a_clear_error(run, use):
    ran = run(f"\necho {use}", blocks={"u": {"v": "a\0b"}}, inputs={"v": "a\0b"})
    assert (ran.status, ran.error.reason, ran.error.line) == ("failed", "NUL_IN_VALUE", 2)


def test_it_starts_as_a_plain_script(run):
    ran = run('echo "$# $? $LINENO $(cat)" <u>; false\necho $LINENO; yes | head -1', blocks={"u": 1})
    assert (ran.stdout, ran.stderr, ran.result) == ("0 0 1  1\n2\ny\n", "", None)


@pytest.mark.parametrize(
    ("dialect", "code", "result"),
    [
        ("function", "echo 1", None),
        ("function", "printf __SIM_RESULT__=12345678901234567890123", 12345678901234567890123),
        ("function", "echo __SIM_RESULT__=1; echo ' __SIM_RESULT__=2'; echo __SIM_RESULT__=3 >&2", 1),
        ("function", "echo __SIM_RESULT__=NaN", "NaN"),
        ("function", "head -c 11000000 /dev/zero | tr '\\0' x; echo; echo __SIM_RESULT__=1", 1),
        ("function", 'echo __SIM_RESULT__=1; echo 2 > "$STEP_OUT/result.json"', 2),
        ("script", "echo 1; echo '[2]'", [2]),
        ("script", "echo 1; echo done", None),
        ("script", 'cat "$STEP_INPUT"', {}),
    ],
)
def test_results(run, dialect, code, result):
    assert run(code, dialect).result == result


def test_the_result_is_read_before_masking(tenant):
    with tenant.secrets(K="plum-7731"):
        ran = tenant.run('echo "__SIM_RESULT__=$K"', "shell")
    assert (ran.result, ran.masked_text, ran.stdout) == ("plum-7731", '"{{K}}"', "")


def test_a_failure_keeps_its_logs_and_exit_code(run):
    ran = run("set -e; printf 'a\\xff'\nno-such-command <u>\necho never", blocks={"u": 1})
    assert (ran.status, ran.outcome.exit_code, ran.stdout) == ("failed", 127, "a\ufffd")
    assert ran.stderr == "step.sh: line 2: no-such-command: command not found\n"
    assert run("kill -KILL $$").status == "failed"


def test_a_syntax_error_has_its_line(run):
    ran = run("echo ran\necho 'a")
    assert (ran.status, ran.error.reason, ran.error.line, ran.error.column) == (
        "failed",
        "SYNTAX_ERROR",
        2,
        6,
    )


@pytest.mark.parametrize("code", ["echo <u>; fi", "echo @(a) <u>", "echo ${a b<u>}", "cat > <u>/{{I}}*"])
def test_an_error_that_quotes_bash_shows_nothing_generated(run, code):
    ran = run(code, blocks={"u": 1}, inputs={"I": "a b"})
    assert (ran.status, ran.error.line) == ("failed", 1)
    assert not any(text in str(ran.error) for text in ("__sr", "setup", "OLDPWD"))
