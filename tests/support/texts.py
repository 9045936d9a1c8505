"""Test data for code that reads text in chunks."""

from hypothesis import strategies as st

AWKWARD = st.text(st.sampled_from('ab"\\/\n\x01é🙂,[{u'), max_size=12)


def cut(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def json_values(strings=AWKWARD):
    scalars = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | strings
    return st.recursive(
        scalars, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(strings, inner, max_size=4)
    )
