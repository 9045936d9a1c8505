"""When a Bash step ends, where it says that it stopped, and which text is its result."""

import gzip
import json
import random
import subprocess

import pytest

from tests.support.server import Ran


def bash(server, code, seconds=60, **fields):
    return server.run(code, "shell", limits={"timeout": {"seconds": seconds}}, **fields)


def test_every_kind_of_process_substitution_is_waited_for(server):
    code = """
        trap 'echo cleaned' EXIT
        exec > >(exec > >(sleep 0.1; cat); sleep 600 & cat)
        sleep 600 &
        seq 3 > >(sleep 0.2; gzip > "$STEP_OUT/x.gz")
        (echo inner > >(sleep 0.2; cat > "$STEP_OUT/inner"))
        eval 'echo late > >(sleep 0.2; cat > "$STEP_OUT/evaluated")'
        eval 'echo program > >(exec sh -c "sleep 1.2; cat > $STEP_OUT/program")'
        bash -c 'echo child > >(sleep 1.2; cat > "$STEP_OUT/child")'
        read -r _ < <(echo ready; sleep 1.2; echo read > "$STEP_OUT/read")
        echo x | sleep 600 &
        echo x | { sleep 600; :; } &
        echo __SIM_RESULT__=5
        exit 0
    """
    ran = bash(server, code)
    files = {each.name: server.download(each.value) for each in ran.outcome.files}
    assert (ran.result, ran.stdout) == (5, "cleaned\n")
    assert gzip.decompress(files.pop("x.gz")) == b"1\n2\n3\n"
    assert files.pop("evaluated") == b"late\n"
    assert files == {name: f"{name}\n".encode() for name in ("inner", "program", "child", "read")}


def test_what_only_lingers_holds_nothing_and_the_exit_code_is_the_scripts(server):
    code = """
        exec 2> >(cat >&2)
        (while :; do :; done) &
        sleep 600 | cat &
        sleep 600 > >(sleep 600) &
        read -r first < <(echo one; exec yes)
        echo "$first" >&2
        exit 7
    """
    ran = bash(server, code)
    assert (ran.outcome.exit_code, ran.outcome.error.line, ran.stderr) == (7, 8, "one\n")
    assert bash(server, "exec > >(cat); kill -TERM $$").outcome.signal == "SIGTERM"


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("set -e\nfalse || true\nif false; then :; fi\nfalse\necho no", 4),
        ("set -euo pipefail\nf() {\n  false | cat\n}\nf", 3),
        ("set -u\n\necho $nothing", 3),
        ("(exit 1)\nx=$(exit 2)\nfalse\nexit $?\nexit 4", 4),
        ("set -e\nbye() { exit 9; }\ntrap bye EXIT\nfalse", 4),
        ("set -e\ntrap 'echo $? $LINENO $_; exit 2' ERR\n\nls -d /none 2>&-", 4),
        ("set -Ee\ntrap 'echo $?' INT ERR EXIT\nf() {\n  false\n}\nf", 4),
        ("set -e\ntrap 'echo trapped' ERR\nf() { false; }\nf || :\nset +e\nfalse\nexit 3", 7),
        ("set -ex\ntrap 'echo $? $_ ${PIPESTATUS[*]}' EXIT\ntrue | false", 3),
        ("exec 2>&1; set -x; false\ncat <(echo $? $_)\nexit 3", 3),
        ("set -u\ntrap 'echo bye >&2' EXIT\necho $nothing", 3),
        ("false\n[ a = b ] && echo no", 0),
    ],
)
def test_a_failure_says_where_and_otherwise_goes_as_in_bash(server, code, line, tmp_path):
    ran = bash(server, code)
    (script := tmp_path / "step.sh").write_text(code)
    plain = subprocess.run(["bash", script], capture_output=True, text=True)
    assert ran.outcome.error.line == line
    assert (ran.outcome.exit_code, sorted(ran.stdout.split("\n"))) == (
        plain.returncode,
        sorted(plain.stdout.split("\n")),
    )
    assert "__sr" not in ran.stderr


def test_a_failure_in_a_function_has_a_stack(server):
    error = bash(server, "die() {\n  exit 3\n}\ndie").outcome.error
    assert error.stack == "at die (step.sh:2)\nat main (step.sh:4)"


def test_a_time_out_says_where_the_script_was(server):
    lines = {
        "trap 'echo no' EXIT ERR\nsleep 600\necho no": 2,
        "f() {\n  :\n  sleep 600 | cat\n  :\n}\nx=$(f)": 3,
        "exec > >(cat)\nseq 3 | while read -r n; do\n  sleep 600\n  :\ndone": 3,
        "sleep 600 &\n\nwait\n": 3,
    }
    streams = [server.stream(code, "shell", limits={"timeout": {"seconds": 1}}) for code in lines]
    runs = [Ran.of(stream) for stream in streams]
    assert [(ran.status, ran.outcome.error.line, ran.stdout + ran.stderr) for ran in runs] == [
        ("timed_out", line, "") for line in lines.values()
    ]


def test_data_at_the_end_of_the_output_does_not_replace_the_result(server):
    code = 'echo __SIM_RESULT__=1; echo "note: $INPUT_NOTE"'
    ran = bash(server, code, inputs={"note": "__SIM_RESULT__=7"})
    assert (ran.result, ran.stdout) == (1, "note: __SIM_RESULT__=7\n")
    assert [each.reason for each in ran.outcome.warnings] == ["RESULT_MARKER_IGNORED"]


def test_inputs_are_never_mangled_into_one_another(server):
    inputs = {"größe": 1, "grüße": 2, "a-b": 3, "a.b": 4, "userId": 5, "user_id": 6, "batch-date": 7}
    ran = bash(server, "env | grep ^INPUT_ | sort", inputs=inputs)
    assert ran.stdout == "INPUT_BATCH_DATE=7\nINPUT_USER_ID=6\n"
    assert [each.reason for each in ran.outcome.warnings] == ["INPUT_NOT_EXPORTED"] * 5


# Each is run as a step with a placeholder at `¤`, and by plain Bash with a variable there. `§` is a number.
STATEMENTS = [
    'echo "a¤b"',
    'printf "%s\\n" ¤',
    'declare w§="¤"; echo "$w§"; w§=(a b)',
    'n§="¤"; echo "$n§"; declare -i n§=2',
    'g§() { local -i x=1; }; x="¤"; echo "$x"',
    'echo hi >&"./¤.§"; cat ./*.§',
    "cat <<E\n¤ \\$ $?\nE",
    'cat <(echo "¤" $? "$_")',
    'echo "¤" > >(cat > §.txt); wait $!; cat §.txt',
    'diff <(echo "¤") <(echo x) | wc -l',
    "(exit 3); echo $?",
    '(true | false; exit "${PIPESTATUS[1]}") || echo $?',
    "x=`echo a; exit 2` || echo $? $x",
    'f§() { false; echo "$? $_"; return 4; }; f§ || echo $?',
    'false; echo "$? $_"',
    "true | false; echo ${PIPESTATUS[*]}",
    "set -e",
    "set +e",
    "set -uo pipefail",
    "trap 'echo exit $?' EXIT",
    "trap 'echo error $? $LINENO' ERR",
    'case "¤" in *a*) echo a;; *) exit 5;; esac',
]


def test_scripts_print_what_plain_bash_prints(server, tmp_path):
    chance = random.Random(12)
    for number in range(40):
        value = "".join(chance.choices(["a", " ", "'", '"', "$(id)", "`id`", "\\", "é", "&", "("], k=5))
        chosen = chance.choices(STATEMENTS, k=8)
        code = "\n".join(each.replace("§", str(at)) for at, each in enumerate(chosen))
        code = ": start\n" + code
        (folder := tmp_path / str(number)).mkdir()
        (folder / "step.sh").write_text(code.replace('>&"', '&>"').replace("¤", "${V}"))
        plain = subprocess.run(
            ["bash", "step.sh"],
            env={"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "V": value},
            cwd=folder,
            capture_output=True,
            text=True,
        )
        ran = bash(server, code.replace("¤", "{{v}}"), inputs={"v": value})
        assert (ran.stdout, ran.outcome.exit_code) == (plain.stdout, plain.returncode), json.dumps(code)


def test_a_line_that_bash_quotes_shows_no_hook(server):
    line = "cat <(:) > >(:); trap 'echo' ERR; exit 1 )"
    assert f"`{line}'" in bash(server, f"\n{line}").stderr


def test_a_value_after_a_duplication_is_a_descriptor_or_a_files_exact_name(server):
    name = "a b*$(echo ran >&2)`id`'\"\\&\n~"
    code = """
        echo one >&"{{name}}"; cat "{{name}}"
        echo two >& {{name}}; cat "{{name}}"
        echo three 1>&'{{name}}'; cat "{{name}}"
        echo four >&"{{fd}}"
    """
    ran = bash(server, code, inputs={"name": name, "fd": 2})
    assert (ran.stdout, ran.stderr) == ("one\ntwo\nthree\n", "four\n")


def test_a_value_in_a_brace_range_is_refused_where_bash_would_not_count(server):
    for code in ("for i in {1..{{n}}}; do :; done", "touch f{{{n}}..9..2}.txt"):
        assert "`seq`" in bash(server, code, inputs={"n": 3}).outcome.error.message
    ran = bash(server, 'eval echo {1..{{n}}}; echo "{1..{{n}}}"', inputs={"n": 3})
    assert ran.stdout == "1 2 3\n{1..3}\n"


def test_a_test_run_refuses_a_nul(server):
    ran = bash(server, "echo <u.v>", blocks={"u": {"v": "a\0b"}}, test_run=True)
    assert ran.outcome.error.reason == "NUL_IN_VALUE"
