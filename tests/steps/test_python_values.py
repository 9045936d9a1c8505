"""What Python's values become in a result, and what its code shows."""

import json

import pytest

EVERYDAY = {
    "uuid.UUID(int=1)": "00000000-0000-0000-0000-000000000001",
    "pathlib.PurePosixPath('/a')": "/a",
    "[Color.RED, Color.PAIR, http.HTTPStatus.OK]": ["r", [1, 2], 200],
    "[timedelta(1), timedelta(), timedelta(hours=-1.5), timedelta(400, 1, 500)]": [
        "P1D",
        "PT0S",
        "-PT1H30M",
        "P400DT1.0005S",
    ],
    "[range(3), range(20), collections.deque([1]), array.array('i', [2])]": [
        [0, 1, 2],
        [*range(20)],
        [1],
        [2],
    ],
    "[view() for view in (D.keys, D.values, D.items)]": [["b", "a"], [1, 2], [["b", 1], ["a", 2]]],
    "[types.MappingProxyType(D), collections.ChainMap(D), collections.UserDict(D)]": [{"b": 1, "a": 2}] * 3,
    "[io.BytesIO(b'ok'), bytearray(b'ok'), memoryview(b'ok')]": ["b2s="] * 3,
    "{Color.RED: 1, date(2024, 1, 2): 2, decimal.Decimal('1.50'): 3, None: 4, 0.5: 5, False: 6}": {
        "r": 1,
        "2024-01-02": 2,
        "1.50": 3,
        "null": 4,
        "0.5": 5,
        "false": 6,
    },
}
EVERYDAY_SET_UP = """import array, collections, decimal, enum, http, io, pathlib, types, uuid
from datetime import date, timedelta
Color = enum.Enum("Color", {"RED": "r", "PAIR": (1, 2)})
D = {"b": 1, "a": 2}
"""


def each_of(cases):
    return "{" + ", ".join(f"{code!r}: {code}" for code in cases) + "}"


def media_types(ran):
    return [[each.media_type for each in display.formats] for display in ran.outcome.displays]


def test_everyday_types(server):
    assert server.run(f"{EVERYDAY_SET_UP}return {each_of(EVERYDAY)}", "python").result == EVERYDAY


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("{1: 0, '1': 0}", 'result has two keys that would both be "1"'),
        ("[{}] * 99 + [{'a': {True: 0, 'true': 0}}]", "result[99].a has two keys"),
        ("{**dict.fromkeys(range(999)), '5': 0}", 'both be "5"'),
        ("{'a': map(str, [1])}", "pass it to `list`"),
    ],
)
def test_what_would_lose_data_fails_but_only_warns_in_a_script(server, value, message):
    ran = server.run(f"return {value}", "python")
    assert (ran.status, ran.error.reason) == ("failed", "UNSERIALIZABLE_RESULT")
    assert message in ran.error.message
    ran = server.run(value, "python", "script")
    assert (ran.result, ran.warnings) == (None, ["UNSERIALIZABLE_RESULT"])


@pytest.mark.parametrize("kind", ["bytes", "io.BytesIO"])
def test_a_result_of_bytes_is_written_as_bytes(server, kind):
    ran = server.run(f"import io\nreturn {kind}(b'\\xff\\0')", "python", output_path="a.bin")
    assert server.download(ran.outcome.result) == b"\xff\0"


def test_display_follows_the_repr_protocol_from_any_thread(server):
    code = """import concurrent.futures
class Rich:
    def _repr_html_(self): return "<b>x</b>"
    def _repr_png_(self): return "b2s=", {"width": 1}
    def _repr_latex_(self): return None
    def _repr_mimebundle_(self, include, exclude): return {"application/json": {"a": 1}}
    def __repr__(self): return "rich"
display(Rich(), Rich)
display({"text/markdown": "# a"}, raw=True)
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    list(pool.map(display, ["x" * 200_000] * 4))
1 / 0"""
    ran = server.run(code, "python")
    assert ran.error.type == "ZeroDivisionError"
    rich = {each.media_type: each.text or each.data for each in ran.outcome.displays[0].formats}
    assert json.loads(rich.pop("application/json")) == {"a": 1}
    assert rich == {"image/png": b"ok", "text/html": "<b>x</b>", "text/plain": "rich"}
    assert media_types(ran)[1:3] == [["text/plain"], ["text/markdown"]]
    assert [each.formats[0].text for each in ran.outcome.displays[3:]] == [repr("x" * 200_000)] * 4
