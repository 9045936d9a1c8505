"""Code for a newer Python than the server's is surveyed like any other."""

import pytest

from tests.compiler.test_python import compiled, reported

NEWER = [
    'x = f"{d["a"]} {"\\n".join(d)!r:>{w["b"]}} {{K}}"',
    'x = f"{\n  d["a"]  # a comment, with a }\n} {{K}}"',
    'x = f"{f"{f"{d = }"} {{K}}"} \\N{BULLET} {{ }}"',
    'x = t"{d} {{K}}" rt"\\{d}"',
    "type Pair[T = int, *Ts] = tuple[T, T]; x = '{{K}}'",
    "if d: type Name = str\ntype = '{{K}}'",
    "class Box[\n  T: (int, str),\n]:\n  async def get[U](self, a: list[U]): return '{{K}}'",
    "try: pass\nexcept* KeyError, errors.Other: x = '{{K}}'",
]


@pytest.mark.parametrize("code", NEWER)
def test_newer_syntax_is_bound_and_keeps_its_lines(code):
    response = compiled(f"{code}\nimport yaml")
    assert reported(response) == []
    assert (response.secrets, response.imports) == (["K"], ["yaml"])
    assert "{{K}}" not in response.program.source
    assert reported(compiled(f"{code}\n1 +* 2")) == [("SYNTAX_ERROR", code.count("\n") + 2, 4)]


def test_fields_are_surveyed():
    response = compiled('x = t"{<u.n> + __import__("yaml").n} {environmentVariables["K"]}"')
    assert reported(response) == []
    assert [list(each.path) for each in response.references] == [["n"]]
    assert (response.imports, response.reaches_all_secrets) == (["yaml"], True)


def test_a_value_in_a_format_template_is_still_escaped():
    assert "_f5__" in compiled('x = f"{d["a"]} {{K}} {{}}".format(1)').program.source


@pytest.mark.parametrize(
    "code", ['f"{}"', 'f"{a!z}"', 'f"{a"', 'f"{a b}"', 'f"a}"', "def f[T(): pass", "type X"]
)
def test_what_no_python_accepts_is_refused(code):
    assert [each[:2] for each in reported(compiled(code))] == [("SYNTAX_ERROR", 1)]
