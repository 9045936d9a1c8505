"""The Python front end, with its programs run by the guest's own loader."""

import json
import sysconfig
import warnings
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun.type.v1 import code_pb2
from sealrun_base.settings import CodeLimits
from sealrun_compiler.compile import compile_code
from sealrun_guest import wire
from sealrun_guest.python import returns
from sealrun_guest.python.program import Program

LIMITS = CodeLimits()
BLOCK = {"n": 4, "name": "Ann", "odd.key": [1, None]}


def compiled(code, dialect=code_pb2.DIALECT_FUNCTION):
    request = pb.CompileRequest(
        language=code_pb2.LANGUAGE_PYTHON, dialect=dialect, code=code, secret_names=["K"], block_names=["u"]
    )
    return compile_code(request, LIMITS)


def reported(response):
    return [(each.reason, each.line, each.column) for each in response.diagnostics]


def run(code, value="v"):
    response = compiled(code)
    assert response.HasField("program"), response.diagnostics
    assert response.program.source.count("\n") == code.count("\n")
    headers, values = [], []
    for binding in response.program.bindings:
        found = value if binding.secret or binding.reference.path == ["v"] else BLOCK
        for field in binding.reference.path if found is BLOCK else ():
            found = found[field]
        is_json = binding.form == pb.FORM_NATIVE
        values.append((json.dumps(found) if is_json or not isinstance(found, str) else found).encode())
        headers.append({"identifier": binding.identifier, "written": binding.written, "is_json": is_json})
    header = {"source": response.program.source, "written": code, "dialect": "function", "values": headers}
    job = wire.GuestJob(header, b"{}", values)
    program = Program(job)
    program.bind(job)
    with warnings.catch_warnings(action="ignore"):
        exec(program.compile(), dict(program.variables))
    return returns.returned(program.return_state)[0]


# Each gives the value that stands at `@`.
POSITIONS = r'''
@
(lambda:@)()
[@for _ in "x"][0]
0 or@
{@: 1}.popitem()[0]
{@}.pop()
"@"
'@'
"""@"""
u"@"
r"@"
r"\@"[1:]
"\@"[1:]
"\\@"[1:]
"\x41@1"[1:-1]
"\"@"[1:]
"#@"[1:]
"" '@' ""
b"@".decode()
Rb'\d@'.decode()[2:]
f"@"
f"{1}@{2}"[1:-1]
f"{{@}}"[1:-1]
f"{@}"
f"{ @ }"
f"{@!s}"
f"{'@'}"
f"{f'{@}'}"
f"{'#'}@"[1:]
rf"\d@"[2:]
f"\N{DIGIT ONE}@"[1:]
f"{Spec():@}"
f"{Spec():{@}}"
"@{}".format("")
"{{@}}".format()[1:-1]
("@" + "{x}").format_map({"x": ""})
TEMPLATE.format("")
"@%s" % ""
(b"@%s" % b"").decode()
Holder.text
'''.strip().split("\n")
PRELUDE = """
class Spec:
    def __format__(self, spec): return spec
class Holder:
    text = @  # it's "@"
TEMPLATE = "@{}"
"""
PIECES = [
    "'",
    '"',
    "\\",
    "\n",
    "\r",
    "\0",
    "{",
    "}",
    "%s",
    "{0}",
    "{{K}}",
    "<u.n>",
    "__sr_0_s5__",
    "é🙂",
    "#",
]


@pytest.mark.parametrize("mark", ["{{K}}", "{{ K }}", "<u.v>", "<U.v>"])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(value=st.text() | st.lists(st.sampled_from(PIECES)).map("".join))
@example(value="".join(PIECES))
def test_every_position_sees_exactly_the_value(mark, value):
    code = (PRELUDE + "return [\n" + ",\n".join(POSITIONS) + "]").replace("@", mark)
    assert dict(zip(POSITIONS, run(code, value), strict=True)) == dict.fromkeys(POSITIONS, value)


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("return <u.n> + 1, <u>['n'], <u['odd.key']>", (5, 4, [1, None])),
        ('return "<u["odd.key"]>", "<u[\\"name\\"]>"', ("[1, null]", "Ann")),
        ('k = "n"; return "<u["+k+"]>"', "<u[n]>"),
        ('return "<u>", f"<u>{<u>[\'n\']}"', ("<u>", "<u>4")),
        ("class u: n = 2\nreturn 1<u.n>0, 1<<u.n>0, 1 < <u.n>, (1\n<u.n>0), 1<<<u.n>", (True,) * 4 + (16,)),
        ("i = 3\nx = i<<u.n>\nif i<<u.n>: return x, 5<<u.n> or 0, (4<<u.n>)", (True, 0, False)),
        ("class u: n = 2\nreturn (1<<u.n>\n3), 1<<u.n> -1", (True, True)),
        ("x = 1\n<u.n>\nreturn x", 1),
        ("match <u.name>:\n  case {{K}}: return 1\n  case '<u.name>': return 2", 2),
        ("match 'v':\n  case 'a' | {{K}}: return 1\n  case _: return 2", 1),
        ('x = 1\nreturn f"{{x}} {{{x}}}", "{{{0}}}".format(7)', ("{x} {1}", "{7}")),
        ('K = 1\nreturn f"{{{K}}}", "{{{K}}}".format(K=2)', ("{1}", "{2}")),
        ('return "{" "{K}}"', "{{K}}"),
        ('return f"{<u.n>=}"', "<u.n>=4"),
        ("# {{GONE}} '\rreturn {{K}}", "v"),
        ("__sr_0_v5__ = 1\nreturn __sr_0_v5__, {{K}}", (1, "v")),
    ],
)
def test_marks_and_their_look_alikes(code, result):
    assert run(code) == result


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("{{K}} = 1", ("MISPLACED_VALUE", 1, 1)),
        ("\ndef {{K}}(): pass", ("MISPLACED_VALUE", 2, 5)),
        ("def f({{K}}): pass", ("MISPLACED_VALUE", 1, 7)),
        ("import {{K}}", ("MISPLACED_VALUE", 1, 8)),
        ("from a.{{K}} import b", ("MISPLACED_VALUE", 1, 8)),
        ("x.<u.n>", ("MISPLACED_VALUE", 1, 3)),
        ("f({{K}}=1)", ("MISPLACED_VALUE", 1, 3)),
        ("x{{K}}", ("MISPLACED_VALUE", 1, 2)),
        ("for <u.n> in []: pass", ("MISPLACED_VALUE", 1, 5)),
        ("é = {{NOPE}}", ("UNKNOWN_PLACEHOLDER", 1, 5)),
        ('é = "é{{K}}"; 1 +* 2', ("SYNTAX_ERROR", 1, 18)),
        ('é = "é{{K}}"; break', ("SYNTAX_ERROR", 1, 15)),
        ("x = 1\ny = '{{K}}", ("SYNTAX_ERROR", 2, 5)),
        ("class A:\n  return 1", ("SYNTAX_ERROR", 2, 3)),
        ("x\n\0", ("SYNTAX_ERROR", 2, 1)),
        ("x = " + "-" * 100_000 + "1", ("NESTED_TOO_DEEPLY", 1, 1)),
    ],
    ids=lambda each: str(each)[:30],
)
def test_errors_have_their_place(code, fault):
    response = compiled(code)
    assert reported(response) == [fault]
    assert not response.HasField("program")
    assert "__sr" not in response.diagnostics[0].message


def test_an_unknown_name_in_a_string_stays_and_one_in_a_comment_is_ignored():
    response = compiled('"{{A}}"  # {{B}}')
    assert reported(response) == [("UNKNOWN_PLACEHOLDER", 1, 2)]
    assert (response.program.source, response.placeholders) == ('"{{A}}"  # {{B}}', ["A"])


def test_a_value_is_no_format_in_a_log_call():
    code = "class log: info = lambda text, *rest: text % rest\nreturn log.info('{{K}} %s', 1)"
    assert run(code, "100%d") == "100%d 1"


@pytest.mark.parametrize(
    ("code", "reaches"),
    [
        ("environmentVariables['K']", True),
        ("ｅnvironmentVariables", True),
        ("f'{environmentVariables}'", True),
        ("globals()['environment' + 'Variables']", True),
        ("vars()", True),
        ("eval(x)", True),
        ("import __main__", True),
        ("sys.modules[__name__]", True),
        ("f.__globals__", True),
        ("# environmentVariables\nif __name__ == '__main__': vars(x), {{K}}", False),
    ],
)
def test_reaching_all_secrets(code, reaches):
    assert compiled(code).reaches_all_secrets is reaches


def test_the_script_dialect_leaves_text_alone():
    code = "import a.b, c as d\nfrom e.f import g\nfrom . import h\ndef i(): __import__('j')\n'{{K}} <u.n>'"
    response = compiled(code, code_pb2.DIALECT_SCRIPT)
    assert (response.program.source, response.imports) == (code, ["a", "c", "e", "j"])
    assert reported(compiled("x = 1\nreturn x", code_pb2.DIALECT_SCRIPT)) == [("SYNTAX_ERROR", 2, 1)]


def test_the_limit_on_marks():
    line = "x = [" + '"{{K}}", <u.n>, ' * 5000 + "]\n"
    assert len(compiled(line).program.edits) == 10_000
    assert reported(compiled(line + "{{K}}")) == [("TOO_MANY_PLACEHOLDERS", 2, 1)]


def test_the_standard_library_is_unchanged_and_its_end_is_still_code():
    library = Path(sysconfig.get_path("stdlib"))
    files = [*library.glob("*.py"), *library.glob("asyncio/*.py"), *library.glob("email/*.py")]
    files = [file for file in sorted(files) if file.stat().st_size < 40_000]
    assert len(files) > 100
    for file in files:
        code = file.read_text(encoding="utf-8")
        response = compiled(code + "\n{{K}}")
        assert response.program.source == code + "\n__sr_0_v5__", (file, response.diagnostics)
