"""The JavaScript and TypeScript front end, judged by running its programs in V8."""

import json
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from py_mini_racer import MiniRacer

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun.type.v1 import code_pb2
from sealrun_base.languages import normalize_code
from sealrun_base.settings import CodeLimits
from sealrun_compiler.compile import compile_code

JS, TS = code_pb2.LANGUAGE_JAVASCRIPT, code_pb2.LANGUAGE_TYPESCRIPT
BOTH = pytest.mark.parametrize("language", [JS, TS], ids=["js", "ts"])
LIMITS = CodeLimits()
BLOCKS = {"b": {"c": 2, "list": [3, 1], "odd.key": "odd", "s": "text"}, "T": 7, "Bob's é-1": {"x": 1}}
FRAGMENTS = [
    *"\"'`/\\{}()[].,:;\n\r\u2028\0 a=<>🙂",
    *("{{K}}", "{{NO}}", "<b.c>", "${", "/*", "import ", "export default ", "import a from 'a'", "function "),
]
MODULES = """
const __sealrun_call = { at: (line, value) => value, back: (value) => value, inBlock() {}, exit() {} };
const __sealrun_work = {
  enter: () => __sealrun_call, follow: __sealrun_call.at, mark() {},
  own: __sealrun_call.at, thrown: __sealrun_call.at,
};
const __sealrun_meta = { url: "file:///step.js" };
const __sealrun_import = async (name, options) => ({ default: name, a: 1, "x y": 2, options });
"""


def compiled(code, language=JS, *, tool=False, blocks=BLOCKS, secrets=("K",)):
    dialect = code_pb2.DIALECT_TOOL if tool else code_pb2.DIALECT_FUNCTION
    request = pb.CompileRequest(
        code=code, language=language, dialect=dialect, secret_names=secrets, block_names=blocks
    )
    return compile_code(request, LIMITS)


def faults(response):
    return [(each.reason, each.line, each.column) for each in response.diagnostics]


@pytest.fixture(scope="module")
def run():
    def value_of(binding, secret, blocks):
        if binding.secret:
            return secret
        value = blocks[binding.reference.block]
        for step in binding.reference.path:
            value = value[int(step) if isinstance(value, list) else step]
        is_text = binding.form == pb.FORM_TEXT and not isinstance(value, str)
        return json.dumps(value, separators=(",", ":")) if is_text else value

    def run(code, language=JS, *, secret="v", blocks=BLOCKS, tool=False):
        response = compiled(code, language, tool=tool, blocks=blocks)
        assert response.HasField("program"), response.diagnostics
        scope = {each.identifier: value_of(each, secret, blocks) for each in response.program.bindings}
        racer.eval(
            f"((({{{','.join(scope)}}}, args) => async function () {{\n{response.program.source}\n}})"
            f"({json.dumps(scope)}, {{n: 4}}))()"
            ".then((value) => ({ value }), (error) => ({ error: `${error}` }))"
            ".then((outcome) => (globalThis.outcome = JSON.stringify(outcome))); 0"
        )
        outcome = json.loads(racer.eval("outcome"))
        assert "error" not in outcome, response.program.source
        return outcome.get("value")

    with MiniRacer() as racer:
        racer.eval(MODULES)
        yield run


# With MARK for a value, and what it then gives with @ for the value.
POSITIONS = [
    ("MARK", "@"),
    ('"aMARKb"', "a@b"),
    ("'MARKMARK\\n'", "@@\n"),
    ('"\\\\MARK\\MARK"', "\\@@"),
    ("`$MARK ${1}MARK`", "$@ 1@"),
    ("`${MARK}${`${'MARK'}`}`", "@@"),
    ("((s, ...v) => s.join('|') + v.length)`\\tMARK${0}MARK`", "\t@|@1"),
    ("String.raw`\\t\\MARK`", "\\t\\@"),
    ("Object.keys({ MARK: 1 })[0]", "@"),
    ("Object.keys({ 'xMARK'() {} })[0]", "x@"),
    ("(({ MARK: x }) => x)({ [MARK]: MARK })", "@"),
    ("({ [MARK]: MARK })?.MARK", "@"),
    ("Object.keys(new (class { MARK = 1 })())[0]", "@"),
]


@BOTH
@pytest.mark.parametrize("mark", ["{{K}}", "<b.s>"])
@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.text() | st.text("\"'`\\${}<>/*\n\r\u2028\0$&K"))
@example('"); throw 1; ("')
@example("${(() => { throw 1 })()} $& $1 {{K}} <b.c> __sr_0_")
@example("__proto__")
def test_any_value_arrives_exactly_in_every_position(run, language, mark, value):
    code = f"return [{', '.join(each for each, _ in POSITIONS)}]"
    code = code.replace("?.MARK", "?.{{K}}").replace("MARK", mark)  # No reference starts after a dot.
    seen = run(code, language, secret=value, blocks={"b": {"s": value}})
    assert seen == [wanted.replace("@", value) for _, wanted in POSITIONS]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.text())
def test_any_value_is_a_raw_pattern(run, value):
    code = """const outcome = (make) => { try { return `${make()}` } catch (error) { return error.name } };
        return [outcome(() => /^\\/{{K}}"$/giu), outcome(() => new RegExp('^\\\\/' + {{K}} + '"$', "giu"))]"""
    literal, built = run(code, secret=value)
    assert literal == built


@BOTH
@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("return{{K}}", "v"),
        ("return typeof<b.c>", "number"),
        ("return {{K}}in {v: 1}", True),
        ("const o = {v: 5}; return o\n  . /* c */ {{ K }}", 5),
        ("const é = '🙂\u2028'; return é + {{K}} // {{GONE}}", "🙂\u2028v"),
        ("let a = 1\n'{{K}}'.length\n{{K}}.length\nreturn a", 1),
        ("class A { x = 1\n {{K}}() { return 2 }\n static '{{K}}2' = 3 }\nreturn new A().v() + A.v2", 5),
        (
            "const RegExp = 0, Object = 0, WeakMap = 0; return [/{{K}}/.source, (s => s[0])`{{K}}`]",
            ["v", "v"],
        ),
        ("const o = { n: 1, t(s) { return this.n + s[0] } }; return o.t`{{K}}`", "1v"),
        ("const f = () => (s => s)`{{K}}`; return f() === f() && Object.isFrozen(f().raw)", True),
        ("const __sr_0_ = 1; return [__sr_0_, {{K}}]", [1, "v"]),
        ("return ['{{NO}}', `${{NO}} {{K}}`, /\\{{K}}/.source]", ["{{NO}}", "${{NO}} v", "\\{{K}}"]),
        ("#!/usr/bin/env node {{NO}}\nreturn {{K}}", "v"),
        ("\ufeffconst a = `{{K}}\r\n`\r\nreturn a", "v\n"),
        ("return [<b.list[0]>, <B.list.1>, <b['odd.key']>, <T>, <bob's É-1.x>]", [3, 1, "odd", 7, 1]),
        (
            'return ["<b["odd.key"]>", "x<b[\\"odd.key\\"]>", "<b.list>", "<T>"]',
            ["odd", "xodd", "[3,1]", "<T>"],
        ),
        (
            "let a = 1, b = {c: 3}, d = 0; return [a<b.c>d, (a)<b.c>d, a++<b.c>-1, 1<<b.c>>1]",
            [True] * 3 + [4],
        ),
        ("const f = () => 5, b = {c: 9}; return f()\n<b.c>-1", True),
        ("return [1 < <b.c>, 1<<b.c>, <b.c>><b.c>, <b.c>/<b.c>/1, <b.c>==2]", [True, True, False, 1, True]),
        ("let n = 0; if (n < 1) <b.list>.forEach((x) => n += x); return n", 4),
        ("let n = 0; {} <b.list>[0]; for (const x of <b.list>) n += x; return n", 4),
        ("const i = 0\n<b.list>[i] = 5\n<b.c> && i; return ++<b.list>[i]", 6),
        ("let n = 0\n<b.list>.forEach((x) => n += x)\nreturn n", 4),
        ("return [ // first\n <b.c> + 1, ...<b.list>, await <b.c>, {a: <b.c>}.a]", [3, 3, 1, 2, 2]),
        ("return /(?<T>a)\\k<T><b.c>/.exec('aa2').groups.T", "a"),
    ],
)
def test_marks_by_their_place(run, language, code, result):
    assert run(code, language) == result


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("const a: Array<T> = <b.list>; const f = <T>(x: T): T => x; return f<T>(a)", [3, 1]),
        ("const x = 1; return [<T>x, <b.c> as number, <b.c>! + 1, {{K}} satisfies string]", [1, 2, 3, "v"]),
        ("class A<T> { constructor(private x: T) {} m<T>() { return this.x } }\nreturn new A<T>(1).m()", 1),
        ("enum E { A, B = 5 }\nnamespace N { export type X = 1 }\nreturn [E.B, E[0]]", [5, "A"]),
        ("declare namespace N { const x: 1 }\nexport interface I {}\nexport type U = 1\nreturn 1", 1),
        ("import type { X } from 'x'\nimport y, { type Z } from 'y'\nreturn y as X", "y"),
    ],
)
def test_typescript(run, code, result):
    assert run(code, TS) == result


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("\nconst {{K}} = 1", ("MISPLACED_VALUE", 2, 7)),
        ("function f(a, {{K}}) {}", ("MISPLACED_VALUE", 1, 15)),
        ("const [a, ...{{K}}] = []", ("MISPLACED_VALUE", 1, 14)),
        ("class {{K}} {}", ("MISPLACED_VALUE", 1, 7)),
        ("<b.c> = 1", ("MISPLACED_VALUE", 1, 1)),
        ("x = { {{K}} }", ("MISPLACED_VALUE", 1, 7)),
        ("import a from 'x/{{K}}'", ("MISPLACED_VALUE", 1, 18)),
        ("import { {{K}} } from 'x'", ("MISPLACED_VALUE", 1, 10)),
        ("'🙂'; x = {{NO}}", ("UNKNOWN_PLACEHOLDER", 1, 10)),
        ("let a\nf('🙂{{K}}', <b.c>); let a", ("SYNTAX_ERROR", 2, 25)),
        ("import a from 'a'; a b", ("SYNTAX_ERROR", 1, 22)),
        ("if (a) {\n  b()\n", ("SYNTAX_ERROR", 2, 6)),
        ("a()\n}\nb()", ("SYNTAX_ERROR", 2, 1)),
        ("}); globalThis.x = 1; (function () {", ("SYNTAX_ERROR", 1, 1)),
        ("'\u2028';\r/(/", ("SYNTAX_ERROR", 1, 6)),
    ],
)
@BOTH
def test_errors_have_their_place(language, code, fault):
    response = compiled(code, language)
    assert faults(response) == [fault]
    assert not response.HasField("program")
    assert "__sr" not in response.diagnostics[0].message


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("interface A {\n  a: 1\n}\nlet é: '🙂' = 1; let é: number", ("SYNTAX_ERROR", 4, 21)),
        ("'🙂'; let a: = 1", ("SYNTAX_ERROR", 1, 13)),
        ("type A = '{{K}}'", ("MISPLACED_VALUE", 1, 11)),
        ("\nexport namespace N { export const a = 1 }", ("UNSUPPORTED_SYNTAX", 2, 8)),
    ],
)
def test_typescript_errors_have_their_place(code, fault):
    assert faults(compiled(code, TS)) == [fault]


@BOTH
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=9).map("".join), st.booleans())
@example(";'{{K}}\n[require(<b>\r'a'", False)
@example("async import.meta", False)
def test_broken_code_gets_an_error_in_its_own_terms(language, code, tool):
    response = compiled(code, language, tool=tool)
    errors = [each for each in response.diagnostics if each.severity == pb.SEVERITY_ERROR]
    assert bool(errors) != response.HasField("program")
    assert all(each.line and each.column and "__s" not in each.message for each in errors)


def test_code_that_nests_too_deeply_is_an_error():
    for language in (JS, TS):
        assert faults(compiled("(" * 50_000 + "{{K}}" + ")" * 50_000, language))[0][0] == "NESTED_TOO_DEEPLY"


@pytest.mark.parametrize(
    ("code", "result", "imports"),
    [
        ("import d, { a as b,\n 'x y' as c } from 'p@1.2'\nreturn [d, b, c]", ["p@1.2", 1, 2], ["p@1.2"]),
        ("const early = n.a\nimport d, * as n from 'p'\nimport 'q'\nreturn [early, d]", [1, "p"], ["p", "q"]),
        ("'use strict'\nreturn [d, (function () { return this })()]\nimport d from 'p'", ["p", None], ["p"]),
        ("import { options } from 'p' with { type: 'json' }; return options.with.type", "json", ["p"]),
        ("import { options } from 'p' assert { type: 'json' }; return options.with.type", "json", ["p"]),
        ("return [(await import(`p`)).default, (await import('x' + 1)).default]", ["p", "x1"], ["p"]),
        ("return import.meta.url", "file:///step.js", []),
        ("export * from 'p'; export { a } from 'q'; return 1", 1, ["p", "q"]),
        ("return () => [require('p/a'), require.resolve('q'), require(name)]", None, ["p/a", "q"]),
        ("function f(require) { require('no') }\nreturn () => require('p')", None, ["p"]),
        ("return () => { const require = createRequire(url); require('p') }", None, ["p"]),
    ],
)
def test_imports_need_node(run, code, result, imports):
    response = compiled(code)
    assert (response.program.runtime, response.imports) == (pb.RUNTIME_NODE, imports)
    assert response.program.source.count("\n") == code.count("\n")
    assert run(code) == result


@pytest.mark.parametrize(
    "code",
    [
        "// import a from 'a'\nreturn `require('b') import('c')`.length && 1",
        "const o = { import() {}, require() {} }; o.import('a'); o.require('b'); return 1",
        "const require = (x) => x; return require(1)",
        "return require(1); function require(x) { return x }",
        "{ var { require } = { require: (x) => x } } return require(1)",
        "export const a = 1\nexport default function () {}\n[0].at(0)\nexport { a as b }\nreturn a",
        "export async function f() { return 1 }\nexport default class A {}\nreturn new A() && f()",
    ],
)
def test_the_rest_stays_in_the_isolate(run, code):
    response = compiled(code)
    assert (response.program.runtime, response.imports) == (pb.RUNTIME_ISOLATE, [])
    assert run(code) == 1


@BOTH
@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("/** Doc. */\nasync function f({ n }) { return n ? f({ n: n - 1 }) : {{K}} } // End.", "v"),
        ("function (input) { return input.n }", 4),
        ("({ n }) => n + 1;", 5),
        ("(async function ({ n }) { return n })", 4),
        ("const f = ({ n }) => n", 4),
        ("import p from 'p'\nexport default async ({ n }) => p + n", "p4"),
        ("export function f({ n }) { return n }", 4),
        ("function f({ n }) { return n }\nreturn f(args) + 1", 5),
        ("function f() { return 1 }\nfunction g() { return 2 }", None),
        ("(() => 1)()", None),
        ("return '<b.c>'", "<b.c>"),
    ],
)
def test_a_tool_that_is_one_function_is_called(run, language, code, result):
    assert run(code, language, tool=True) == result


def test_a_function_step_that_is_one_function_is_not_called(run):
    assert run("function f() { return 1 }") is None


@pytest.mark.parametrize(
    ("code", "reaches"),
    [
        ("return environmentVariables.A", True),
        ("return { environmentVariables }", True),
        ("return `${\\u0065nvironment\\u{056}ariables.A}`", True),
        ("return eval('environment' + 'Variables')", True),
        ("return environmentVariables.A +", True),
        ("return [{{K}}, 'environmentVariables', a.eval, evaluate] // environmentVariables", False),
    ],
)
def test_whether_code_reaches_all_secrets(code, reaches):
    assert compiled(code).reaches_all_secrets is reaches


@BOTH
def test_edits_lead_back_to_the_written_column(language):
    types = ": Map<string, 1>" if language == TS else ""
    code = f"import a from 'a'; const x{types} = a('🙂{{{{K}}}}', <b.c>, import('b')), y{types} = here"
    program = compiled(code, language).program
    column = program.source.index("here") + 1
    assert column + sum(each.written_length - each.length for each in program.edits) == code.index("here") + 1
    last = program.edits[-1]
    assert (
        column - last.column - last.length
        == code.index("here") + 1 - last.written_column - last.written_length
    )


@pytest.mark.parametrize(
    ("piece", "joint"),
    [("{{K}}", "+"), ("<b.c>", ","), ("'{{K}}'", ";\n"), ("t`{{K}}`", "\n"), ("f(a)<b.c>-d,{{K}}", ";")],
)
def test_the_largest_code_compiles(piece, joint):
    response = compiled(joint.join([piece + " " * 80] * 10_000))
    assert (faults(response), len(response.program.bindings)) == ([], 1)


def test_one_placeholder_too_many():
    assert faults(compiled("{{K}};" * 10_001)) == [("TOO_MANY_PLACEHOLDERS", 1, 60_001)]


def test_real_files_keep_their_meaning():
    npm = next(
        each for each in Path(shutil.which("npm")).resolve().parents if (each / "package.json").exists()
    )
    files = sorted(each for each in npm.rglob("*.js") if each.is_file() and each.stat().st_size < 30_000)[::3]
    assert len(files) > 200
    names = ["a", "b", "i", "n", "length", "T", "name", "string", "pkg"]
    for file in files:
        code = normalize_code(file.read_text(encoding="utf-8"))
        response = compiled(code, blocks=names)
        assert response.HasField("program"), (file, response.diagnostics)
        if response.placeholders or response.references:
            continue
        untracked = re.sub(r" /\*<s\*/.*?/\*s>\*/", "", response.program.source)
        for line, new in zip(code.split("\n"), untracked.split("\n"), strict=True):
            # A list of imports or exports over several lines leaves them empty.
            is_module_syntax = re.search(r"^#!|\b(import|export|from)\b", line) or new.strip() in ("", ";")
            assert new in (line, line + ";") or is_module_syntax or "__sealrun_load" in new, file


def test_a_bound_literal_after_new_keeps_its_place(run):
    code = """const T = (s) => ({ C: class { constructor(a) { this.v = [s[0], a] } } });
        return [new T`{{K}}`.C(1).v, `${new "{{K}}".constructor(2)}`, new /{{K}}/.constructor("a").source]"""
    assert run(code) == [["v", 1], "2", "a"]


def test_await_and_yield_before_a_bracket_are_operators(run):
    code = """function* g() { yield (Promise.resolve(1)).then((n) => n + 1); yield `{{K}}` }
        return [await (async () => 1)().then((n) => n + 1), await `{{K}}`, ...(await Promise.all(g()))]"""
    assert run(code) == [2, "v", 2, "v"]


def test_a_bound_string_in_an_enum_stays_a_string_member(run):
    assert run("enum E { A = 'a{{K}}', B = 'b' }\nreturn E", TS) == {"A": "av", "B": "b"}
