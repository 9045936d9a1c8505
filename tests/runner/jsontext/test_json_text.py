import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sealrun_runner.jsontext.check import BadJson, TooDeep, check_json, check_json_chunks
from tests.support.texts import cut, json_values

seeded = settings(derandomize=True, deadline=None, max_examples=300)


def accepts(check, *arguments):
    try:
        check(*arguments)
    except BadJson:
        return False
    return True


def python_accepts(text):
    try:
        json.loads(text.decode())
    except ValueError:
        return False
    return True


@seeded
@given(json_values(), st.booleans(), st.integers(1, 9), st.data())
def test_both_checks_agree_with_python_on_damaged_text(value, ascii_only, size, data):
    text = bytearray(json.dumps(value, ensure_ascii=ascii_only).encode())
    for _ in range(data.draw(st.integers(0, 2))):
        at = data.draw(st.integers(0, len(text)))
        text[at : at + data.draw(st.integers(0, 1))] = data.draw(
            st.sampled_from([b"", b",", b'"', b"\\", b"[", b"]", b"{", b"}", b":", b"1", b"\x01", b"\xc3"])
        )
    text = bytes(text)
    assert accepts(check_json, text, 200) == python_accepts(text)
    assert accepts(check_json_chunks, cut(text, size), 200) == python_accepts(text)


@pytest.mark.parametrize("text", [b"", b"[,1]", b"1,2", b"[1],[2]", b'{"a",1}', b"[1,]", b"NaN", b'{,"a":1}'])
def test_near_misses_are_refused(text):
    assert not accepts(check_json, text, 200)
    assert not accepts(check_json_chunks, cut(text, 1), 200)


@pytest.mark.parametrize("text", [b'"\\ud800"', b"1e999", b"9" * 5000, b'["\\\\ud800", "\\ud83d\\ude42"]'])
def test_unusual_json_is_accepted(text):
    assert accepts(check_json, text, 200)
    assert accepts(check_json_chunks, cut(text, 3), 200)


@pytest.mark.parametrize("size", [7, 10**6])
def test_depth_counts_brackets_outside_strings_only(size):
    def nested(depth):
        return b'[1,{"]]\\"[":' * (depth // 2) + b'"[[[[["' + b"}]" * (depth // 2)

    check_json(nested(200), 200)
    check_json_chunks(cut(nested(200), size), 200)
    for depth in (202, 20_000):
        with pytest.raises(TooDeep):
            check_json(nested(depth), 200)
        with pytest.raises(TooDeep):
            check_json_chunks(cut(nested(depth), size), 200)
