import base64
import json
import shlex
import subprocess
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sealrun_base.secret import Secret
from sealrun_runner.masking.masker import MaskedValue, Masker, MaskingStream
from tests.runner.masking.json_masking import masked_json
from tests.support.texts import AWKWARD, cut, json_values

seeded = settings(derandomize=True, deadline=None, max_examples=200)
KEY = 'pl\'um/77+31 "x" $y\\é?>'


def masker(**values):
    return Masker(MaskedValue(name, f"{{{{{name}}}}}", Secret(value)) for name, value in values.items())


def streamed(secrets, chunks):
    stream = MaskingStream(secrets)
    return b"".join([*map(stream.feed, chunks), stream.feed(b"", last=True)])


@pytest.mark.parametrize(
    "spell",
    [
        str,
        repr,
        json.dumps,
        shlex.quote,
        quote,
        quote_plus,
        lambda key: quote(key, safe="!'()*"),
        lambda key: repr(key.encode())[1:],
        lambda key: json.dumps(json.dumps(key))[3:-3],
        lambda key: json.dumps(key, ensure_ascii=False),
        lambda key: json.dumps(json.dumps(key, ensure_ascii=False), ensure_ascii=False)[3:-3],
        lambda key: repr(json.dumps(key)),
        ascii,
        lambda key: key.encode().hex().upper(),
        lambda key: base64.b64encode(key.encode()).decode(),
        lambda key: base64.urlsafe_b64encode(key.encode()).decode().rstrip("="),
    ],
)
def test_encoded_forms(spell):
    assert masker(K=KEY).text(spell(KEY)).strip("'\"") == "{{K}}"


@pytest.mark.parametrize("value", [KEY, "line one's\n\tline two", "long-" * 40])
@pytest.mark.parametrize(
    "script", ['printf %q "$K"', 'echo "${K@Q}"', "declare -p K", 'set -x; : "$K"', 'echo "$K" | base64']
)
def test_what_bash_really_prints(script, value):
    env = {"K": value, "LANG": "C.UTF-8", "PATH": "/usr/bin:/bin"}
    printed = subprocess.check_output(["bash", "-c", script], env=env, stderr=subprocess.STDOUT, text=True)
    shown = masker(K=value).text(printed).removeprefix("declare -x K=").removeprefix("+ : ")
    assert shown.strip("$'\"\n") == "{{K}}"


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_basic_auth_at_every_alignment(user):
    header = base64.b64encode(f"{user}:{KEY}".encode()).decode()
    assert len(masker(K=KEY).text(header).replace("{{K}}", "")) <= 10


def test_parts_of_a_json_secret_but_not_its_punctuation():
    pem = "-----BEGIN KEY-----\nMIIEvQIBADANBg\nkqhkiG9w0BAQEF\n-----END KEY-----\n"
    secrets = masker(S=json.dumps({"on": "yes", "nested": {"key": pem, "id": "zebra-4471"}}, indent=2))
    assert secrets.text("zebra-4471 kqhkiG9w0BAQEF") == "{{S}} {{S}}"
    untouched = '{\n  "nested": {\n  }\n} yes -----BEGIN KEY-----'
    assert secrets.text(untouched) == untouched


def test_overlapping_secrets_leave_nothing_of_either():
    secrets = masker(A="abcdef12", B="ef123456", C="abcdef")
    assert secrets.text("abcdef123456 abcdef12abcdef12 abcdef") == "{{A}}{{B}} {{A}}{{A}} {{C}}"


def test_only_a_possible_start_is_held_back():
    stream = MaskingStream(masker(K="plum-7731"))
    assert stream.feed(b"waiting...\n") == b"waiting...\n"
    assert stream.feed(b"a plum-7") == b"a "
    assert stream.feed(b"0\n") == b"plum-70\n"


@seeded
@given(st.sampled_from(["ab", "ab\n", "ab% "]), st.data(), st.integers(1, 7))
def test_chunking_changes_nothing(alphabet, data, size):
    values = data.draw(st.lists(st.text(alphabet, min_size=6, max_size=9), max_size=3))
    text = data.draw(st.text(alphabet))
    secrets = masker(**{f"K{index}": value for index, value in enumerate(values)})
    text = text.join(["", *values, ""])
    masked = streamed(secrets, cut(text.encode(), size)).decode()
    if alphabet == "ab":  # A line is sent at once, even if its last letters might begin a folded secret.
        assert masked == secrets.text(text)
    assert not any(value in masked for value in values)


@seeded
@given(
    json_values(AWKWARD | st.sampled_from([KEY, "é1", "x" * 70 + KEY + "\\" * 70])),
    st.booleans(),
    st.sampled_from([1, 5, 50, 10**6]),
)
def test_json_is_masked_as_its_value_would_be(value, ascii_only, size):
    secrets = masker(K=KEY, S="é1")

    def expected(item):
        if isinstance(item, dict):
            return {expected(key): expected(inner) for key, inner in item.items()}
        if isinstance(item, list):
            return [expected(inner) for inner in item]
        return item if not isinstance(item, str) else "{{S}}" if item == "é1" else secrets.text(item)

    found = set()
    chunks = cut(json.dumps(value, ensure_ascii=ascii_only).encode(), size)
    assert json.loads(masked_json(chunks, secrets, found)) == expected(value)
    assert bool(found) == (expected(value) != value)


def test_numbers_keep_their_text():
    text = b'[1482133770, 48213377, 1.10, 123456789012345678901234567890, "\\ud800 48213377"]'
    masked = masked_json([text], masker(P="48213377"), set())
    assert masked == text.replace(b' 48213377"', b' {{P}}"')
