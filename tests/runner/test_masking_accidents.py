"""Ways in which ordinary tools respell a secret, and formats in which people keep one."""

import base64
import json
import quopri
import random
import reprlib
import subprocess
import uuid

import pytest

from sealrun_runner.masking.masker import MaskingStream
from tests.runner.masking.json_masking import masked_json
from tests.runner.masking.test_masking_rule import masker, runs, streamed

KEY = "ghp_Xk29LmQp7Rt4Vw8Yz1Bc5Df3Gh6Jn0Ms2Pq4"
DUMPERS = ["xxd", "xxd -c 8", "xxd -g1 -u", "hexdump -C", "od -tx1"]


def dumped(command, text):
    return subprocess.run(command.split(), input=text, text=True, capture_output=True, check=True).stdout


def in_base64(text):
    return base64.b64encode(text.encode()).decode()


@pytest.mark.parametrize("command", DUMPERS)
@pytest.mark.parametrize("value", [KEY, "Wm4$Qz7K"])
def test_no_row_of_a_hex_dump_shows_a_secret(command, value):
    rng, secrets = random.Random(1), masker(K=value)
    for lead in range(0, 32, 3):
        text = dumped(command, "." * (32 + lead) + value + "~" * 40)
        for shown in (secrets.text(text), streamed(secrets, text, rng)):
            assert "{{K}}" in shown and shown.splitlines()[0] == text.splitlines()[0]
            assert not runs(value, 3) & runs(shown, 3), shown
            assert not runs(value.encode().hex(), 8) & runs(shown.lower().replace(" ", ""), 8), shown


@pytest.mark.parametrize("command", DUMPERS)
def test_a_dump_of_something_else_is_shown_at_once(command):
    text = dumped(command, "Nothing to see in these rows at all.\n").encode()
    assert MaskingStream(masker(K=KEY)).feed(text) == text


def test_dumps_in_a_result_stay_in_their_own_strings():
    for value in (KEY, "Wm4$Qz7K"):
        result = ["a", dumped("xxd", value).strip(), "b"]
        masked = json.loads(masked_json([json.dumps(result).encode()], masker(K=value), set()))
        assert masked[::2] == ["a", "b"]
        assert {row[10:] for row in masked[1].splitlines()} == {"{{K}}"}


def test_what_reprlib_leaves():
    assert masker(K=KEY).text(reprlib.repr(KEY)) == "'{{K}}'"


def test_bytes_as_numbers_utf_16_and_another_case():
    secrets = masker(K=KEY)
    assert secrets.text(str(list(KEY.encode()))) == "[{{K}}]"
    assert secrets.text(KEY.encode("utf-16-le").decode()) == "{{K}}\0"
    assert secrets.text(f"{KEY.lower()} {KEY.upper()}") == "{{K}} {{K}}"
    key = uuid.UUID("3f2b8c1e-7d4a-4e9b-a6c5-0b1d2e3f4a5b")
    for value in (key.hex, str(key)):
        assert masker(K=value).text(f"{key.hex} {key}") == "{{K}} {{K}}"


def test_a_secret_whose_accents_are_garbled():
    value = "Wm4$plum&9<tré>%x"
    for data in (value.encode("ascii", "replace"), quopri.encodestring(value.encode())):
        assert masker(K=value).text(data.decode()).startswith("{{K}}")


@pytest.mark.parametrize(
    ("value", "ordinary"),
    [
        ("db.example.test:5432:shop:app:Pear8842kiwi", "db.example.test:5432:shop"),
        ("app:Pear8842kiwi@tcp(db.example.test:3306)/shop", "tcp(db.example.test:3306)/shop"),
        ("scott/Pear8842kiwi@db.example.test:1521/orcl", "db.example.test:1521/orcl"),
        ("--user reporting --password Pear8842kiwi --verbose", "--user reporting --password"),
        ("{'stage': 'production', 'password': 'Pear8842kiwi'}", "{'stage': 'production'}"),
        ("Ka81mQ0pLz7,Pear8842kiwi", "Ka81"),
        (in_base64(json.dumps({"type": "service_account", "secret": "Pear8842kiwi"})), "service_account"),
        (f"kind: Secret\ndata:\n  password: {in_base64('Pear8842kiwi')}\n", "kind: Secret"),
        (f"a: {in_base64('production')}\nb: {in_base64('Pear8842kiwi')}", "production"),
        (json.dumps({"auths": {"r.example.test": {"auth": in_base64("deploy:Pear8842kiwi")}}}), "deploy"),
    ],
)
def test_the_password_of_other_formats(value, ordinary):
    secrets = masker(K=value)
    assert secrets.text(f"<{value}> <Pear8842kiwi> {ordinary}") == f"<{{{{K}}}}> <{{{{K}}}}> {ordinary}"
