"""Masking's general rule: any escaping, any encoding, any long run, each credential, and no more."""

import base64
import csv
import html
import io
import json
import pprint
import random
import re
import shlex
import string
import textwrap
from urllib.parse import quote, quote_plus
from xml.sax.saxutils import escape, quoteattr

import pydantic
import pytest
from rich.console import Console
from rich.panel import Panel

from sealrun_base.secret import Secret
from sealrun_runner.masking.masker import MaskedValue, Masker, MaskingStream
from sealrun_runner.masking.results import mask_json_in_turns
from tests.runner.masking.json_masking import masked_json

TOKEN = "tok_A1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6Q7r8S9t0U1v2W3x4Y5z6a7B8c9D0e1F2g3H4i5J6k7L8m9N0"


def masker(**values):
    return Masker(MaskedValue(name, f"{{{{{name}}}}}", Secret(value)) for name, value in values.items())


def streamed(secrets, text, rng):
    data, stream, parts = text.encode(), MaskingStream(secrets), []
    largest = rng.choice([1, 3, 20, 200])
    while data:
        size = rng.randint(1, largest)
        parts.append(stream.feed(data[:size]))
        data = data[size:]
    return b"".join([*parts, stream.feed(b"", last=True)]).decode()


def runs(text, length):
    return {text[start : start + length] for start in range(len(text) - length + 1)}


def as_csv(text):
    csv.writer(out := io.StringIO(), lineterminator="").writerow([text])
    return out.getvalue()


def each_symbol(spell):
    return lambda text: re.sub(r"[^A-Za-z0-9]", lambda found: spell(found[0]), text)


ESCAPINGS = {
    "none": str,
    "repr": repr,
    "ascii": ascii,
    "bytes": lambda text: repr(text.encode()),
    "json": json.dumps,
    "json, not ASCII": lambda text: json.dumps(text, ensure_ascii=False).replace("/", "\\/"),
    "url": quote,
    "url, partly": lambda text: quote(text, safe="!$'()*,;=/:@"),
    "url, in lower case": each_symbol(lambda symbol: "".join(f"%{byte:02x}" for byte in symbol.encode())),
    "form": quote_plus,
    "html": html.escape,
    "xml": escape,
    "xml attribute": quoteattr,
    "decimal references": each_symbol(lambda symbol: f"&#{ord(symbol)};"),
    "hex references": each_symbol(lambda symbol: f"&#x{ord(symbol):X};"),
    "code points": each_symbol(lambda symbol: f"\\u{{{ord(symbol):x}}}"),
    "octal": each_symbol(lambda symbol: "".join(f"\\{byte:03o}" for byte in symbol.encode())),
    "csv": as_csv,
    "sql": lambda text: text.replace("'", "''"),
    "shell": shlex.quote,
    "regex": re.escape,
    "backslashes": each_symbol(lambda symbol: f"\\{symbol}"),
}


def test_any_escaping_twice_over_in_any_chunks():
    rng = random.Random(1)
    symbols = string.punctuation + " \téñЖ中😀"
    for first in ESCAPINGS:
        for second in ESCAPINGS:
            # No escaping touches the letters, so whether they show says whether the secret does.
            words = ["".join(rng.choices("GHJKLMPQRSTVWYZ", k=3)) for _ in range(rng.randint(2, 6))]
            value = "".join(word + "".join(rng.choices(symbols, k=rng.randint(1, 2))) for word in words)
            text = f"before {ESCAPINGS[second](ESCAPINGS[first](value))} after\n"
            secrets = masker(K=value)
            for shown in (secrets.text(text), streamed(secrets, text, rng)):
                assert re.fullmatch(r"before .*\{\{K\}\}.* after\n", shown), (first, second, value, shown)
                assert not any(word in shown for word in words), (first, second, value, shown)


@pytest.mark.parametrize(
    "value", ["пароль-секрет", "密码密码密码", "!@#$%^&*", "a b c d", "p%41ss\\nw&amp;rd"]
)
def test_secrets_with_few_letters_or_that_look_escaped(value):
    for name, spell in ESCAPINGS.items():
        assert "{{K}}" in masker(K=value).text(spell(value)), name


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("token-9f", "C:\\{}"),
        ("41c9d2e7", "100%{}"),
        ("hazel2291%", "{}41"),
        ("000000", "0 {}"),
        ("000000", "{0}\n{0}\n"),
        ("\"' \\'\"", "<{}>"),
        (" hazel-2291\n", "<{}>"),
    ],
)
def test_neighbours_hide_no_secret(value, text):
    assert masker(K=value).text(text.format(value)) == text.format("{{K}}")


def test_base64_and_hex_at_any_alignment_and_width():
    rng = random.Random(2)
    encodings = [
        lambda data: base64.b64encode(data).decode(),
        lambda data: base64.urlsafe_b64encode(data).decode(),
        lambda data: data.hex(),
        lambda data: data.hex(" ").upper(),
    ]
    for _ in range(150):
        value = "".join(rng.choices(string.ascii_letters + "?>~é", k=rng.choice([12, 17, 40, 130])))
        encoded = rng.choice(encodings)(b"x" * rng.randint(0, 7) + value.encode() + b"y" * rng.randint(0, 2))
        text = rng.choice(["\n", "\r\n", "\n  "]).join(textwrap.wrap(encoded, rng.choice([20, 60, 64, 76])))
        text = rng.choice([str, json.dumps, quote])(text)
        secrets = masker(K=value)
        for shown in (secrets.text(text), streamed(secrets, text, rng)):
            assert "{{K}}" in shown
            assert not runs(encoded[21:-6], 12) & runs(shown, 12), (value, text, shown)


def test_any_run_of_16_characters_however_folded_or_coloured():
    rng, secrets = random.Random(3), masker(K=TOKEN)
    for run in sorted(runs(TOKEN, 16)):
        assert secrets.text(f"<{run}>") == "<{{K}}>"
        assert secrets.text(f"<{run[1:]}>") == f"<{run[1:]}>"
        cut = rng.randint(1, 15)
        for between in ("\n", "\r\n    ", "\x1b[0m\x1b[1;32m", " │\n│ ", "'\n '", "\\\n  "):
            text = f"<{run[:cut]}{between}{run[cut:]}>"
            assert secrets.text(text) == "<{{K}}>"
            assert not runs(run, 8) & runs(streamed(secrets, text, rng), 8)


@pytest.mark.parametrize("width", [12, 30, 80])
def test_what_rich_pprint_and_pydantic_print(width):
    console = Console(file=io.StringIO(), width=width, force_terminal=True)
    console.print("key", TOKEN, Panel(TOKEN))
    with pytest.raises(pydantic.ValidationError) as refused:
        pydantic.TypeAdapter(int).validate_python(TOKEN)
    printed = console.file.getvalue() + pprint.pformat({"k": TOKEN}, width=width) + str(refused.value)
    assert not runs(TOKEN, 6) & runs(masker(K=TOKEN).text(printed), 6)


PEM_LINES = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj", "MzEfYyji=="]
PEM = "-----BEGIN PRIVATE KEY-----\n" + "\n".join(PEM_LINES) + "\n-----END PRIVATE KEY-----\n"
SERVICE_ACCOUNT = {
    "type": "service_account",
    "project_id": "shop-482113",
    "private_key": PEM,
    "client_email": "robot@shop-482113.iam.example.test",
    "token_uri": "https://oauth2.example.test/token",
}
# Each secret, its credentials, and what in it is ordinary.
STRUCTURED = [
    (
        "postgres://reporting:Vq7%40hazel@db.eu-west-1.example.test:5432/warehouse?sslmode=require",
        ["Vq7@hazel", "Vq7%40hazel"],
        ["postgres://reporting:", "db.eu-west-1.example.test:5432/warehouse?sslmode=require"],
    ),
    ("redis://:sunshine@cache.example.test", ["sunshine"], ["cache.example.test"]),
    ("amqp://app:a/b#c@d9@mq.example.test/orders", ["a/b#c@d9"], ["mq.example.test/orders"]),
    ("https://9f8e7d6c5b4a@errors.example.test/42", ["9f8e7d6c5b4a"], ["https://errors.example.test"]),
    ("https://example.test/api/webhooks/8812/Zk81hQ0pLm", ["Zk81hQ0pLm"], ["example.test/api/webhooks"]),
    ("https://example.test/v1?format=compact&sig=Zk81%2BhQ0", ["Zk81+hQ0"], ["format=compact"]),
    ("jdbc:sqlserver://db.example.test;user=report;password=sunshine", ["sunshine"], ["report"]),
    ("Server=db.example.test;Database=orders;Password=sun shine", ["sun shine"], ["Database=orders"]),
    ("host=db.example.test dbname=orders password='sun shine'", ["sun shine"], ["host=db.example.test"]),
    (json.dumps(SERVICE_ACCOUNT), PEM_LINES, [v for k, v in SERVICE_ACCOUNT.items() if k != "private_key"]),
    (
        '{"env": "production", "db": {"password": "sunshine", "pin": 482133}}',
        ["sunshine", "482133"],
        ["production"],
    ),
    ('["hazel-2291-Vq7", "us-east-1", "2026-01-01"]', ["hazel-2291-Vq7"], ["us-east-1", "2026-01-01"]),
    (
        "# For the shop\nexport STAGE=production\nDB_PASS='sun shine' # Rotated\nURL=mysql://a:moonlight@db/x\n",
        ["sun shine", "moonlight"],
        ["production", "STAGE=production", "# For the shop", "Rotated", "DB_PASS"],
    ),
    (
        'users:\n- name: deploy\n  user:\n    token: "sunshine"\n    data: |\n      Zk81hQ0\nkind: Config\n',
        ["sunshine", "Zk81hQ0"],
        ["deploy", "kind: Config", "users:"],
    ),
    (
        "[default]\nregion = eu-west-1\nsecret_access_key = wJalr/K7MDENG",
        ["wJalr/K7MDENG"],
        ["[default]", "eu-west-1"],
    ),
    ("<login><user>reporting</user><password>sunshine</password></login>", ["sunshine"], ["reporting"]),
    (PEM, PEM_LINES, ["-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----"]),
    (PEM.replace("\n", "\\n"), PEM_LINES, ["-----BEGIN PRIVATE KEY-----"]),
    ("Authorization: Bearer sunshine", ["sunshine"], ["Authorization: Bearer other"]),
    ("machine a.example.test login reporting password sunshine", ["sunshine"], ["machine a.example.test"]),
    ("password: |\n  sunshine\nstage: staging", ["sunshine"], ["staging"]),
    ("SALT=sunshine\nOTHER=hunter22\nTOKEN_TYPE=bearer", ["sunshine", "hunter22"], ["bearer"]),
    ('{"passwords": {"ann": "sunshine"}, "sort_key": "customer"}', ["sunshine"], ["customer"]),
    ("Bearer sunshine", ["sunshine"], ["Bearer token"]),
    ("Basic " + base64.b64encode(b"reporting:sunshine").decode(), ["sunshine"], ["reporting"]),
    ("someone@mail.example.test:sunshine", ["sunshine"], ["someone@mail.example.test"]),
    ("API_TOKEN=sunshine", ["sunshine"], ["API_TOKEN"]),
    ("Vq7:hazel-2291-zebra-4471", ["Vq7:hazel-2291-z"], []),
    ("orders.eu-west-1.rds.example.test", [], ["users.eu-west-1.rds.example.test"]),
    ("000000", [], ["[0 0 0 0 0 0 0 0 0 0 0 0 0]", "00:00:00", "0\n0\n0\n0\n0\n0\n"]),
]


@pytest.mark.parametrize(("value", "credentials", "ordinary"), STRUCTURED)
def test_credentials_are_masked_and_no_more(value, credentials, ordinary):
    secrets = masker(K=value)
    assert secrets.text(f"<{value}>") == "<{{K}}>"
    assert streamed(secrets, f"<{value}>", random.Random(4)) == "<{{K}}>"
    for credential in credentials:
        assert secrets.text(f"<{credential}>") == "<{{K}}>"
        assert re.fullmatch(r"\{\{K\}\}.?=*", secrets.text(base64.b64encode(credential.encode()).decode()))
    for text in ordinary:
        assert secrets.text(text) == text


def test_lines_and_prompts_are_not_held_back():
    rng = random.Random(5)
    values = {f"K{number}": f"sk/{rng.randbytes(20).hex()}" for number in range(100)}
    stream = MaskingStream(masker(**values, HOOK="https://hooks.example.test/T01/Zk81hQ0pLm", PEM=PEM))
    lines = ["Loading...", "done\n", "50%\n", "see https://hooks.example.test\n", "C:\\\n", "\x1b[0m\n"]
    for line in [*lines, *(f"step {number}\n" for number in range(0, 9000, 37))]:
        assert stream.feed(line.encode()) == line.encode()
    assert stream.feed(f"key {values['K7']}\n".encode()) == b"key {{K7}}\n"


def test_secrets_that_share_a_run_keep_their_own_names():
    values = {"A": TOKEN[:40] + "-first", "B": TOKEN[:40] + "-other", "C": TOKEN[:20], "SAME": TOKEN[:20]}
    for name, names in {"A": {"A", "C", "SAME"}, "B": {"B", "C", "SAME"}, "C": {"C", "SAME"}}.items():
        found = set()
        masked = masked_json([json.dumps(values[name]).encode()], masker(**values), found)
        assert (json.loads(masked), found) == (f"{{{{{name}}}}}", names)


def test_a_run_never_cuts_a_character():
    masked = masker(K="яЖзебра-орешник-2291ю").text("ЏЖзебра-орешник-2291я")
    assert masked == "Џ{{K}}я"


def test_a_text_that_is_cut_unread_shows_no_beginning():
    assert masker(K=TOKEN).text(f"key {TOKEN}", limit=14) == "key ..."


async def test_many_short_strings_are_masked_in_turns():
    rows = [f"row {number}" if number % 50 else f"{number} {TOKEN}" for number in range(5000)]
    chunks = mask_json_in_turns([json.dumps(rows).encode()], masker(K=TOKEN), set())
    masked = json.loads(b"".join([chunk async for chunk in chunks]))
    assert masked == [row.replace(TOKEN, "{{K}}") for row in rows]


@pytest.mark.parametrize("value", [TOKEN, "Vq7!hazel.2291$zebra", "correct horse battery staple", PEM])
def test_a_value_that_the_caller_may_not_read_confirms_no_guess(value):
    secrets = Masker([MaskedValue("K", "{{K}}", Secret(value), whole_only=True)])
    credential = PEM_LINES[0] if value == PEM else value
    for length in (1, 5, 17):
        right, wrong = credential[:length], credential[: length - 1] + "X"
        assert secrets.text(right) == secrets.excerpt(right) == right
        for ending in ("", "\n"):
            sent = [MaskingStream(secrets).feed(f"a {guess}{ending}".encode()) for guess in (right, wrong)]
            assert len(sent[0]) == len(sent[1])
    assert MaskingStream(secrets).feed(b"a line\n") == b"a line\n"
    for spell in (str, quote, lambda text: text.encode().hex()):
        assert streamed(secrets, f"a {spell(credential)} b", random.Random(6)) == "a {{K}} b"
