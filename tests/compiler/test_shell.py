"""The Bash front end, with its programs run by Bash."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun.type.v1 import code_pb2
from sealrun_base.settings import CodeLimits
from sealrun_compiler.compile import compile_code
from sealrun_compiler.shell import hooks

LIMITS = CodeLimits()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shell")


def compiled(code, dialect=code_pb2.DIALECT_FUNCTION):
    request = pb.CompileRequest(
        language=code_pb2.LANGUAGE_SHELL,
        dialect=dialect,
        code=code,
        secret_names=["K"],
        block_names=["u", "in"],
    )
    return compile_code(request, LIMITS)


def without_hooks(source):
    for hook in (hooks.EXIT, hooks.ERR_TRAP, hooks.SUBSTITUTION):
        source = source.replace(hook, "")
    return source


def reported(response):
    return [(each.reason, each.line, each.column) for each in response.diagnostics]


def run(code, value, folder):
    response = compiled(code)
    assert response.HasField("program"), response.diagnostics
    assert response.program.source.count("\n") == code.count("\n")
    variables = {each.identifier: value for each in response.program.bindings}
    done = subprocess.run(
        ["bash", "-c", response.program.source],
        env={"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8", **variables},
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=60,
    )
    assert done.stderr == b""
    return done.stdout.decode()


# Each shows its text, with the value at `¤`. `show` prints its one argument, and `slurp` its input.
POSITIONS = {
    'show "¤"': "¤",
    "show 'a¤b'": "a¤b",
    "show $'\\t¤\\t'": "\t¤\t",
    'show $"¤"': "¤",
    'show "$¤\\¤\\\\¤"': "$¤\\¤\\¤",
    "show '$¤\\¤' # it's \"¤": "$¤\\¤",
    "show $'\\'\\¤'": "'\\¤",
    'show a#"¤"': "a#¤",
    'x=¤; show "$x"': "¤",
    'declare y=¤; show "$y"': "¤",
    'a=(\'¤\' [3]="¤"); show "${a[0]}${a[3]}"': "¤¤",
    'show "$(printf %s "¤.")"': "¤.",
    "show \"$(case x in x) printf %s '¤.';; esac)\"": "¤.",
    "show \"$( (printf %s '¤.') )$((printf %s '¤.') )\"": "¤.¤.",
    'show "`printf %s "¤."`"': "¤.",
    'show "`printf %s \\"$¤.\\"`"': "$¤.",
    'x=`y=\\`printf %s \'¤.\'\\`; printf %s "$y"`; show "$x"': "¤.",
    'show "${none:-¤}${none:-\'¤\'}${none:-"¤"}"': "¤'¤'¤",
    "show ${none:-'¤'}": "¤",
    "x=¤.; show \"${x#¤}${x#'¤'}\"": "..",
    'x=a; show "${x/a/¤}"': "¤",
    "case \"¤\" in ('¤') show y;; esac": "y",
    '[[ "a¤" == a\'¤\' && "a¤" =~ ^(a|b)"¤"$ ]] && show y': "y",
    'declare -A m=(["k¤"]=1); m[k¤]+=2; m+=([j¤]=3); show "${m[k¤]}${m["j¤"]}"': "123",
    'slurp <<< "¤"': "¤\n",
    "slurp < <(printf %s '¤')": "¤",
    "slurp <<A\n'¤' \"¤\" \\¤ $¤ $(printf %s '¤.')\nA": "'¤' \"¤\" \\¤ $¤ ¤.\n",
    "slurp <<'A'\n$x `y` \\\n\\¤$¤\nA": "$x `y` \\\n\\¤$¤\n",
    'slurp <<-"a b"\n\t¤\n\ta b': "¤\n",
    "{ slurp <&3; } <<\\A 3<<B\n¤\nA\nb¤\nB": "b¤\n",
    "x=$(cat <<'A'\n)'$x¤.\nA\n); show \"$x\"": ")'$x¤.",
    "x=`cat <<'A'\n$x\\\\¤.\nA\n`; show \"$x\"": "$x\\¤.",
    'f() { show "¤"; }; f': "¤",
}
ONLY_REFERENCES = {"show ¤": "¤", "show --a=¤/¤": "--a=¤/¤", "show 2¤": "2¤", "slurp <<<¤": "¤\n"}
PRELUDE = """show() { printf '%s\\0' "$@"; }; slurp() { IFS= read -rd '' all; show "$all"; }\n"""
PIECES = [*"'\"\\\n\t *&]@!\x01\x7f", "$(echo ran)", "`echo ran`", "$x", "\nA\n", "{{K}}", "é🙂", "-n"]
VALUES = st.text(st.characters(codec="utf-8", exclude_characters="\0"))


@pytest.mark.parametrize("mark", ["{{K}}", "{{ K }}", '<u["a b"].c>'])
@settings(max_examples=20, deadline=None, derandomize=True)
@given(value=VALUES | st.lists(st.sampled_from(PIECES)).map("".join))
@example(value="".join(PIECES))
def test_every_position_sees_exactly_the_value(mark, value, folder):
    positions = POSITIONS | (ONLY_REFERENCES if mark[0] == "<" else {})
    seen = run(PRELUDE + "\n".join(positions).replace("¤", mark), value, folder).split("\0")[:-1]
    wanted = {code: text.replace("¤", value) for code, text in positions.items()}
    assert dict(zip(positions, seen, strict=True)) == wanted


@pytest.mark.parametrize(
    ("code", "value", "output"),
    [
        ("set -- {{K}}; echo $#", "a b  c", "3"),
        ("[[ ab12 =~ ^{{K}}$ ]] && echo y", "[a-z]+[0-9]+", "y"),
        ("[[ ab =~ <u.p> ]] || echo n", "a.", "n"),
        ("x=5; echo $((x-{{K}})) $((<u.n> < 0)) $[<u.n>]", "-3", "8 1 -3"),
        ("a=1 u=2; echo $((a<u>0)) $((a<<u>0))", "", "1 1"),
        ("for ((i=0;i<<u.n>;i++)); do echo -n $i; done; echo $((1<<<u.n>))", "3", "0128"),
        ("echo hi >in.txt; cat <in.txt>out.txt; cat<in.txt>/dev/null; cat out.txt", "", "hi"),
        ("echo <u.n>px <u.n>_b.txt <u>/x", "4", "4px 4_b.txt 4/x"),
        ("echo '<u>' \"<u>\" <u> {{A}} '{{end}}'", "4", "<u> <u> 4 {{A}} {{end}}"),
        ("cat <<A\n{{K}}\\\nA\nA", "x", "xA"),
        ("echo \\{{K}} ${{K}}", "x", "x $x"),
        ("{{K}} hi", "echo", "hi"),
        ("[ {{K}} = x ] || test ${n:-{{K}}} = x || echo n", "-v a[$(id>&2)] -o x", "n"),
        ("command declare x={{K}}; read -p {{K}} y; echo $x", "b a[$(id>&2)]=1", "b a[$(id>&2)]=1"),
        ("printf <u.v> x; printf -- '{{K}}'; printf {{K}}'\\n' x", "-va[$(id>&2)]", "-va[$(id>&2)]" * 3),
    ],
)
def test_marks_and_their_look_alikes(code, value, output, folder):
    assert run(code, value, folder) == output + "\n"


NUMBER = """
echo $((¤)) | echo "$(( "¤" + 1 ))" | ((x = ¤)) | echo $[¤] | for ((i = 0; i < ¤; i++)); do :; done
[[ ¤ -eq 1 ]] | [[ x && ( 1 -lt "¤" ) ]] | let x=¤ | builtin let "x = ¤" | echo $(( ${x:-¤} ))
declare -i x=¤ | declare -i x; x+=¤ | f() { x=¤; }; typeset -gi x | f() { local -ri x="¤"; } | RANDOM=¤
declare -i x; for x in ¤; do :; done | declare -i x; : ${x:=¤} | declare -ai a=(¤) | declare -a a=¤
a[¤]=1 | a[1 + ¤]+=1 | echo ${a[¤]} | echo "${#a[¤]}" | a=([¤]=1) | declare "a[¤]=1" | unset 'a[¤]'
echo ${s:¤} | echo "${s:1:¤}" | echo ${a[@]:¤} | [[ -v a[¤] ]] | read "a[¤]" | echo 2>&¤ | echo `echo $((¤))`
false && declare -A m; m[¤]=1 | (declare -A m); m[¤]=1 | declare -A m; unset m; m[¤]=1 | local -A m; m[¤]=1
m=(1); declare -A m; m[¤]=1 | declare -A m; ((m[¤]++)) | declare -A m & m[¤]=1
while :; do x=¤; declare -i x; done | f() { a=(1); }; f; declare a=¤ | echo 2>&./¤ | echo >&¤-
"""
NAME = """
[[ -v ¤ ]] | [[ ! -v "x_¤" ]] | test -v ¤ | [ -v "¤" ] | printf -v ¤ x | read -r -p x ¤ | read -a ¤
unset ¤ | declare ¤=1 | export "¤" | declare -n r=¤ | mapfile -t ¤ | wait -n -p ¤ | getopts a ¤
"""
TEXT = """
[ ¤ -eq 1 ] | [[ ¤ == 1 ]] | echo $(( $(printf %s "¤"|wc -c) )) | echo ${s:-¤} | echo $(( ${s#¤} ))
read -p ¤ x | printf -v x %s ¤ | export x=¤ | declare -A m; echo ${m[¤]} | f() { local -A m; m[¤]=1; }
f() { local -i x; }; g() { local x=¤; } | a=(¤) | declare -a a=("¤") | ((echo ¤); :) | [ "$1" = -v ] && : ¤
declare x=¤; x=(a) | f() { local x=¤; x=(a); } | f() { local -i x; }; x=¤ | echo >&./¤ | echo 1>&"¤.txt"
echo >&¤
"""


@pytest.mark.parametrize("mark", ["{{K}}", "<u.n>"])
@pytest.mark.parametrize(
    ("cases", "form"),
    [(NUMBER, pb.FORM_NUMBER), (NAME, pb.FORM_NAME), (TEXT, pb.FORM_TEXT)],
    ids=["number", "name", "text"],
)
def test_what_bash_evaluates_is_checked(cases, form, mark):
    found = {}
    for code in re.split(r" \| |\n", cases.strip()):
        response = compiled(code.replace("¤", mark))
        found[code] = [each.form for each in response.program.bindings], reported(response)
    assert found == dict.fromkeys(found, ([form], []))


@pytest.mark.parametrize(
    ("first", "second", "warns"),
    [
        ("n={{K}}", "echo $((n + 1))", True),
        (":", "n={{K}}; declare -i n; n+=1", True),
        ("m=<u.n>; n=x$m", "[[ $n -gt 1 ]]", True),
        ("n=$(echo {{K}})", "echo ${s:n}", True),
        ("read n <<< {{K}}", "echo ${a[$n]}", True),
        ("echo {{K}} | while read n; do", "let n++; done", True),
        ("while read n; do", "((n)); done <<A\n<u.n>\nA", True),
        ("for n in {{K}}; do", "echo ${!n}; done", True),
        ("f() {", "((${1} > 0)); }; f {{K}}", True),
        ("declare -i i; n={{K}}", "i=$n", True),
        ("n={{K}}", "echo $((${#n} + m)) $n; [ $n -gt 1 ]", False),
        ("n=$(({{K}}))", "echo $((n))", False),
        ("n=$(echo {{K}} | wc -l)", "echo $((n))", False),
        ("while read n; do echo {{K}}", "((n)); done < file", False),
    ],
)
def test_a_value_that_is_evaluated_through_a_variable_gets_a_warning(first, second, warns):
    response = compiled(f"{first}\n{second}")
    assert [each[:2] for each in reported(response)] == [("VALUE_EVALUATED", 2)] * warns
    assert response.HasField("program")


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("{{K}}=1", ("MISPLACED_VALUE", 1, 1)),
        ("\nfor {{K}} in a; do :; done", ("MISPLACED_VALUE", 2, 5)),
        ("f{{K}}() { :; }", ("MISPLACED_VALUE", 1, 2)),
        ("echo ${{{K}}}", ("MISPLACED_VALUE", 1, 8)),
        ("cat <<{{K}}\nx", ("MISPLACED_VALUE", 1, 7)),
        ("echo é\necho é 'a", ("SYNTAX_ERROR", 2, 8)),
        (":\nif x; then\n:", ("SYNTAX_ERROR", 2, 1)),
        ("echo )", ("SYNTAX_ERROR", 1, 6)),
        ("echo `if ) {{K}}`", ("SYNTAX_ERROR", 1, 12)),
        ("echo " + "$(" * 5000 + "{{K}}", ("NESTED_TOO_DEEPLY", 1, 1)),
    ],
    ids=lambda each: str(each)[:30],
)
def test_errors_have_their_place(code, fault):
    response = compiled(code)
    assert reported(response) == [fault]
    assert not response.HasField("program")


@pytest.mark.parametrize(
    "code",
    [
        "cat <<A <<B\na\nA\nb\nB",
        "shopt -s extglob\ncase x in @(a|b c)|!(d)) ;& (esac) ;;& esac",
        "for x do :; done; for ((;;)) { :; }; select x in; do :; done",
        "function f { :; }; function g() (:); a.b-c ()\n{ :; } >&2",
        "coproc N { :; }; time -p ! :; time; exec {fd}<&- &>>x",
        "[[ a < b && ( -n x ||\n x =~ (a b|[c]) ) ]]",
        'echo "${x:-\'}\'}" ${#} ${##} ${!} ${!x*} ${x@Q} ${x//\\//} ${x: -1} $$ $ "$" }',
        "a=( # it's\n [1 + 1]=b\n); if :; then { :; } fi",
        "x=$(cat <<A\nb\nA)\necho $(# )\n)",
    ],
)
def test_odd_but_valid_code_is_understood(code):
    subprocess.run(["bash", "-O", "extglob", "-n", "-c", code], check=True, capture_output=True)
    response = compiled(code + "\n: '{{K}}'")
    assert (response.program.source, reported(response)) == (code + "\n: ''\"${__sr_0_}\"''", [])


def test_what_bash_never_reads_need_not_be_bash():
    code = "echo hi; exit\n)))'"
    response = compiled(code)
    assert without_hooks(response.program.source) == code
    assert [each.severity for each in response.diagnostics] == [pb.SEVERITY_WARNING]


def test_unknown_names_warn_except_in_comments():
    response = compiled("echo {{A}} # {{B}}")
    assert (reported(response), response.placeholders) == ([("UNKNOWN_PLACEHOLDER", 1, 6)], ["A"])
    assert response.reaches_all_secrets


def test_the_script_dialect_leaves_text_alone():
    response = compiled("echo {{K}} '<u.n>'", code_pb2.DIALECT_SCRIPT)
    assert (response.program.source, response.reaches_all_secrets) == ("echo {{K}} '<u.n>'", False)
    assert reported(compiled("echo 'a", code_pb2.DIALECT_SCRIPT)) == [("SYNTAX_ERROR", 1, 6)]


def test_the_limit_on_marks():
    line = "echo " + '"{{K}}" <u.n> ' * 5000 + "\n"
    assert len(compiled(line).program.edits) == 10_000
    assert reported(compiled(line + "{{K}}")) == [("TOO_MANY_PLACEHOLDERS", 2, 1)]


def system_scripts():
    for folder in ("/usr/bin", "/usr/sbin", "/usr/lib/git-core", "/var/lib/dpkg/info"):
        for path in sorted(Path(folder).glob("*")):
            with contextlib.suppress(OSError, UnicodeDecodeError), path.open("rb") as file:
                if re.match(rb"#!.*\b(ba)?sh\b", file.readline(100)):
                    yield path, path.read_text(encoding="utf-8")


def test_the_systems_scripts_are_unchanged_and_their_ends_are_still_code():
    checked = 0
    for path, code in system_scripts():
        source = without_hooks(compiled(code + "\n: '{{K}}'").program.source)
        if source == code + "\n: ''\"${__sr_0_}\"''":
            checked += 1
        else:  # Such as a script that hands the rest of itself to another interpreter.
            assert subprocess.run(["bash", "-O", "extglob", "-n", path], capture_output=True).returncode, path
    assert checked > 20
