"""Warnings about valid Python that won't do what it was meant to, and templates that hold values."""

import pytest

from sealrun.type.v1 import code_pb2
from tests.compiler.test_python import compiled, reported, run


@pytest.mark.parametrize(
    ("code", "warning"),
    [
        ("x = {{K}}\ndef main(a): return a", ("NEVER_CALLED", 2, 1)),
        ("import os\ndef helper(): pass\ndef work(): helper()", ("NEVER_CALLED", 3, 1)),
        ("async def main(): pass\nmain()", ("NEVER_AWAITED", 2, 1)),
        ("def main(): return 1\nif __name__ == '__main__':\n  main()", ("UNUSED_RESULT", 3, 3)),
        ("total = 1\ntotal", ("UNUSED_RESULT", 2, 1)),
        ("def f(): __sim_result__ = 1\nf()", ("UNUSED_RESULT", 1, 1)),
        ("K = 1\nreturn f'{{K}}={K}'", ("AMBIGUOUS_PLACEHOLDER", 2, 10)),
        ("return '{{K}}={K}'.format(K=1)", ("AMBIGUOUS_PLACEHOLDER", 1, 9)),
    ],
)
def test_a_warning(code, warning):
    assert reported(compiled(code)) == [warning]


@pytest.mark.parametrize(
    "code",
    [
        "def main(): print(1)\nif __name__ == '__main__':\n  main()",
        "def unused(): pass\nreturn 1",
        "import atexit\n@atexit.register\ndef main(): pass",
        "def main(): return 1\n__sim_result__ = main()",
        "def f():\n  global __sim_result__\n  __sim_result__ = 1\nf()",
        "return dict(K=f'Bearer {{K}}').K",
        "print(1)",
        "",
    ],
)
def test_no_warning(code):
    assert reported(compiled(code)) == []


def test_the_other_dialects_result():
    assert reported(compiled("__sim_result__ = 1", code_pb2.DIALECT_SCRIPT)) == [("UNUSED_RESULT", 1, 1)]


@pytest.mark.parametrize(
    ("code", "value", "result"),
    [
        ("return '{{K}}'.format(7), {{K}}.format(7)", "n={}", ("n=7", "n=7")),
        ("t = '{{K}}'\nreturn t % 7", "n=%d", "n=7"),
        ("t = '{{K}}'\nt += '{}'\nreturn t.format(7)", "{}", "{}7"),
        ("t = '{{K}}'\nreturn (t + '{}').format(7)", "{}", "{}7"),
        ("from string import Template\nreturn Template('{{K}}').substitute(n=7)", "$n", "7"),
        ("from string import Template\nreturn Template('{{K}}$n').substitute(n=7)", "$n", "$n7"),
        ("Template = str\nreturn Template('{{K}}$n')", "$n", "$n$n"),
        ("import datetime\nreturn datetime.date(2024, 1, 2).strftime('%Y {{K}}')", "%d", "2024 %d"),
        ("class A: pass\nA.{{K}} = 1\nA.{{K}} += 1\nreturn getattr(A, {{K}})", "a b", 2),
    ],
)
def test_templates_and_attributes(code, value, result):
    assert run(code, value) == result
