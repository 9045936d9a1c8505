"""Seeded random programs must print and return what they do in plain `python`."""

import json
import random
import subprocess
import sys
import textwrap

PROGRAMS = 40
PIECES = ["{", "}", "{0}", "{x}", "%s", "%", "$x", "'", '"', "\\", "\n", "é🙂", "{{V}}", "<u.v>", "a"]
# An expression with a bound value, and how plain Python says the same with the variable V.
TEXTS = [
    ("{{V}}", "V"),
    ("<u.v>", "V"),
    ("'a{{V}}b'", "'a' + V + 'b'"),
    ("f'{n:02}<u.v>'", "f'{n:02}{V}'"),
    ("'<u.v> {}'.format(n)", "f'{V} {n}'"),
    ("'%d <u.v>' % n", "f'{n} {V}'"),
    ("fill('<u.v> {}', n)", "f'{V} {n}'"),
    ("percent('%d {{V}}', n)", "f'{n} {V}'"),
    ("[t := '<u.v>{x}', t.format(x=n)]", "[V + '{x}', f'{V}{n}']"),
    ("string.Template('$x <u.v>').substitute(x=n)", "f'{n} {V}'"),
    ("b'<u.v>'.hex()", "V.encode().hex()"),
    ("{'{{V}}': n % 3}", "{V: n % 3}"),
    ("Named(V).{{V}}", "V"),
]
PRELUDE = """import contextlib, string
def fill(template, *values): return template.format(*values)
def percent(template, value): return template % value
class Named:
    def __init__(self, name): setattr(self, name, name)
n = 0
"""
PLAIN = """import contextlib, io, json, sys
outcomes = []
for source, value in json.load(sys.stdin):
    scope, out = {"V": value}, io.StringIO()
    exec(source, scope)
    with contextlib.redirect_stdout(out):
        try:
            ending = ["succeeded", scope["step"]()]
        except ValueError:
            ending = ["failed", None]
    outcomes.append([*ending, out.getvalue()])
json.dump(outcomes, sys.stdout)"""


def value(rng, depth=0):
    kind = rng.randrange(6 if depth < 3 else 3)
    if kind == 0:
        return repr(rng.choice([None, True, -0.0, 1e-7, rng.random() * 1e300, rng.getrandbits(80)]))
    if kind < 3:
        return f"@{rng.randrange(len(TEXTS))}@"
    items = [value(rng, depth + 1) for _ in range(rng.choice([0, 2, 3] if depth else [2, 20]))]
    if kind == 3:
        return "{" + ", ".join(f"{rng.choice([i, str(i)])!r}: {each}" for i, each in enumerate(items)) + "}"
    return ("[{}]" if kind == 4 else "tuple([{}])").format(", ".join(items))


def block(rng, depth=0, *, in_loop=False):
    def inner(**options):
        return textwrap.indent(block(rng, depth + 1, **{"in_loop": in_loop, **options}), "    ")

    simple = [
        lambda: f"n += 1\nprint(n, {value(rng, 3)})",
        lambda: f"if n % 3 == {rng.randrange(3)}: return {value(rng)}",
        lambda: f"if n % 7 == {rng.randrange(1, 7)}: raise ValueError",
        lambda: f"if n % 2: {rng.choice(['break', 'continue']) if in_loop else 'n += 1'}",
    ]
    compound = [
        lambda: f"for _ in range(3):\n{inner(in_loop=True)}\nelse:\n{inner()}",
        lambda: f"try:\n{inner()}\nexcept ValueError:\n{inner()}\nfinally:\n{inner()}",
        lambda: f"with contextlib.suppress(ValueError):\n{inner()}",
    ]
    return "\n".join(rng.choice(simple + (compound if depth < 2 else []))() for _ in range(3))


def spelled(program, side):
    for number, pair in enumerate(TEXTS):
        program = program.replace(f"@{number}@", pair[side])
    return program


def test_steps_agree_with_plain_python(server):
    rng = random.Random(12)
    programs = [f"{PRELUDE}{block(rng)}\nreturn {value(rng)}" for _ in range(PROGRAMS)]
    values = ["".join(rng.choices(PIECES, k=6)) for _ in programs]
    sources = ["def step():\n" + textwrap.indent(spelled(each, 1), "    ") for each in programs]
    given = json.dumps(list(zip(sources, values, strict=True)))
    plain = subprocess.run(
        [sys.executable, "-c", PLAIN], input=given, text=True, capture_output=True, check=True
    )
    expected = json.loads(plain.stdout)
    assert {status for status, _, _ in expected} == {"succeeded", "failed"}

    for program, text, outcome in zip(programs, values, expected, strict=True):
        code = "V = params['V']\n" + spelled(program, 0)
        ran = server.run(code, "python", inputs={"V": text}, blocks={"u": {"v": text}})
        assert ran.error.type in ("", "ValueError"), ran.error
        result = ran.result if ran.status == "succeeded" else None
        assert [ran.status, result, ran.stdout] == outcome, code
