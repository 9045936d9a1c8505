"""The rules on placeholders and references that every language shares."""

import pytest

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun_base.settings import CodeLimits
from sealrun_compiler.compile import compile_code

LIMITS = CodeLimits()
LANGUAGES = ["javascript", "typescript", "python", "shell"]


def compiled(language, code, blocks=("api", "support", "Acme.io")):
    request = pb.CompileRequest(
        language=f"LANGUAGE_{language.upper()}",
        code=code,
        block_names=blocks,
        input_names=["order"],
        secret_names=["API_KEY"],
    )
    return compile_code(request, LIMITS)


def in_a_string(language, text, **options):
    return compiled(language, f'x="{text}"', **options)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(
    ("text", "reason", "hint"),
    [
        ("<apii.data.Name>", "UNKNOWN_BLOCK", "Did you mean <api.data.Name>?"),
        ("<webhook.body>", "UNKNOWN_BLOCK", "The blocks are: Acme.io, api, support."),
        ("<order.id>", "UNKNOWN_BLOCK", "order is an input"),
        ("{{order.id}}", "DOTTED_PLACEHOLDER", "For a part of the input"),
        ("{{ api.rows[0] }}", "DOTTED_PLACEHOLDER", "Did you mean <api.rows[0]>?"),
        ("{{secrets.TOKEN}}", "DOTTED_PLACEHOLDER", "Did you mean {{TOKEN}}?"),
        ("{{API_KYE}}", "UNKNOWN_PLACEHOLDER", "Did you mean {{API_KEY}}?"),
        ("{{Order}}", "UNKNOWN_PLACEHOLDER", "Did you mean {{order}}?"),
    ],
)
def test_a_slip_in_a_string_is_named(language, text, reason, hint):
    response = in_a_string(language, text)
    (found,) = response.diagnostics
    assert (found.severity, found.reason, found.column) == (pb.SEVERITY_WARNING, reason, 4)
    assert hint in found.message
    assert text in response.program.source


@pytest.mark.parametrize("language", ["javascript", "typescript", "python"])
@pytest.mark.parametrize("blocks", [["api"], []])
def test_a_bare_slip_is_the_error(language, blocks):
    (found,) = compiled(language, "x = 1\nreturn <apii.data>;", blocks).diagnostics
    assert (found.severity, found.reason, found.line, found.column) == (1, "UNKNOWN_BLOCK", 2, 8)
    assert ("<api.data>" if blocks else "no blocks") in found.message


def test_a_slip_hides_no_other_syntax_error():
    reasons = [each.reason for each in compiled("javascript", "'<apii.a>'; 1 +* 2").diagnostics]
    assert reasons == ["UNKNOWN_BLOCK", "SYNTAX_ERROR"]


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("javascript", "// <apii.data> {{order.id}}\nreturn a<apii.data>b"),
        ("javascript", "return '<Foo.Bar>x</Foo.Bar> <motion.div>x</motion.div> <www.example.com> <1.5>'"),
        ("typescript", "let a: Array<apis.user> = <apis.user[]>b; f<apis.user>(a)"),
        ("python", "# <apii.data>\nx = 1<apii.data>0"),
        ("python", "import jinja2\njinja2.Template('Hi {{ user.name }}')"),
        ("python", "x = f'{{{order.id}}} {{{rows[0]}}}'"),
        ("python", "'See :ref:`the guide <options.available>`.'"),
        ("python", "x = 'Ann <ann.lee@example.com>'"),
        ("shell", "# <apii.data>\ncat <in.txt>out.txt\ncat <<E\n#include <stdio.h>\nE"),
        ("shell", "docker ps --format '{{.Names}}'; echo '${{ github.sha }}'"),
    ],
)
def test_ordinary_code_gets_no_warning(language, code):
    assert list(compiled(language, code).diagnostics) == []


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_mail_address_is_text(language):
    response = in_a_string(language, "<support.team@example.test> <api.@type> <api.logo@2x>")
    assert [list(each.path) for each in response.references] == [["@type"], ["logo@2x"]]
    assert not response.diagnostics


@pytest.mark.parametrize(
    ("text", "blocks", "found"),
    [
        ("<acmeio.id>", ["Acme.io"], [("Acme.io", "id")]),
        ("<Acme.io.id>", ["Acme.io"], [("Acme.io", "id")]),
        ("<API v1.2 call.id>", ["API v1.2 call"], [("API v1.2 call", "id")]),
        ("<acmeio.id>", ["Acme.io", "acmeio"], [("acmeio", "id")]),
        ("<acme.io.id>", ["Acme.io", "acme"], [("acme", "io", "id")]),
        ("<abc.id>", ["a.bc", "ab.c"], []),
    ],
)
def test_dots_in_a_blocks_name(text, blocks, found):
    response = in_a_string("python", text, blocks=blocks)
    assert [(each.block, *each.path) for each in response.references] == found
