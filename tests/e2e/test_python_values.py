"""What Python's values become in a result, and what its code shows."""

import json

import pytest

from tests.support import server as servers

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

BIG = 2**60 + 1
TABLES = {
    "df.describe().loc[['max'], ['v']]": [{"index": "max", "v": 3}],
    "df[['v']].dtypes": {"v": "int64"},
    "df[df.v > 2][['v']]": [{"v": 3}],
    "df.sort_values('v', ascending=False).v": [3, 2, 1],
    "df.groupby('y').v.sum()": {"2023": 1, "2024": 5},
    "df.set_index('k').v": [{"k": "a", "v": 1}, {"k": "b", "v": 2}, {"k": "a", "v": 3}],
    "df.groupby(['k', 'y']).size().tail(1)": [{"k": "b", "y": 2024, "value": 1}],
    "df.groupby(['k', 'y']).y.count().tail(1)": [{"k": "b", "y": 2024, "value": 1}],
    "df.groupby('k').agg({'v': ['sum', 'max']}).head(1)": [{"k": "a", "v_sum": 4, "v_max": 3}],
    "df.groupby('k').agg({'v': ['sum']}).reset_index().head(1)": [{"k": "a", "v_sum": 4}],
    "df.groupby('k').agg({'k': 'count'}).head(1)": [{"k_index": "a", "k": 2}],
    "df.set_index('k', drop=False).head(1)": [{"k": "a", "y": 2023, "v": 1}],
    "pd.DataFrame({'index': [1]}, index=['x'])": [{"level_0": "x", "index": 1}],
    "pd.concat([df.v[:1]], keys=[7])": [{"level_0": 7, "level_1": 0, "v": 1}],
    "pd.crosstab(df.k, df.y).tail(1)": [{"k": "b", "2023": 0, "2024": 1}],
    "df.pivot(index='k', columns='y').tail(1)": [{"k": "b", "v_2023": None, "v_2024": 2}],
    "pd.Series(['a', None, 'a']).value_counts(dropna=False)": {"a": 2, "null": 1},
    "pd.Series([1, 2], index=[1, '1'])": [{"index": 1, "value": 1}, {"index": "1", "value": 2}],
    "pd.cut(df.v, [0, 2, 9]).value_counts()": {"(0, 2]": 2, "(2, 9]": 1},
    "pd.Series([1], index=pd.period_range('2024-01', periods=1, freq='M'))": {"2024-01": 1},
    "pd.DataFrame(index=pd.to_datetime(['2024-01-02']))": [{"index": "2024-01-02T00:00:00"}],
    "[pd.NA, pd.NaT, pd.Timedelta(1), np.timedelta64(90, 'm')]": [None, None, "PT0.000000001S", "PT1H30M"],
    "pd.DataFrame({'id': [BIG], 'x': [0.5]})": [{"id": BIG, "x": 0.5}],
    "pd.Series([BIG, None], dtype='Int64')": [BIG, None],
    "pd.Series(pd.Categorical.from_codes([0, -1], [BIG]))": [BIG, None],
    "pd.MultiIndex([[BIG], ['a']], [[0, -1], [0, 0]])": [[BIG, "a"], [None, "a"]],
    "pl.DataFrame({'id': [BIG, None], 's': [{'a': [1]}, None]})": [
        {"id": BIG, "s": {"a": [1]}},
        {"id": None, "s": None},
    ],
    "pl.Series([1, None]).cast(pl.Datetime('ns'))": ["1970-01-01T00:00:00.000000001", None],
    "pl.Series([1000, 1]).cast(pl.Duration('ns'))": ["PT0.000001S", "PT0.000000001S"],
}
TABLES_SET_UP = f"""import io, numpy as np, pandas as pd, polars as pl, matplotlib.pyplot as plt, PIL.Image
BIG = {BIG}
df = pd.DataFrame({{"k": ["a", "b", "a"], "y": [2023, 2024, 2024], "v": [1, 2, 3]}})
"""
SHOWING = """
plt.figure(figsize=(1, 1))
plt.plot([1, 2])
plt.show()
plt.savefig(saved := io.BytesIO())
assert len(PIL.Image.open(saved).getcolors(10**6)) > 1, "the chart was saved blank"
plt.plot([2, 1])
assert len(plt.gca().lines) == 1, "the next chart didn't start afresh"
display(df)
PIL.Image.new("CMYK", (2, 2)).show()
plt.gcf().show()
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


@pytest.mark.timeout(1200)
def test_tables_and_charts_of_the_real_libraries(server):
    def run(code):
        step = servers.step(TABLES_SET_UP + code, "python", dependencies=["polars"])
        return servers.Ran.of(server.call("Execute", step=step, timeout=1100))

    ran = run(f"{SHOWING}plt.show()\nreturn {each_of(TABLES)}")
    assert ran.result == TABLES
    picture = ["image/png", "text/plain"]
    assert media_types(ran) == [picture, ["text/html", "text/plain"], picture, picture]
    assert ran.outcome.displays[0].formats[0].data.startswith(b"\x89PNG")

    ran = run("return df.plot()")
    assert (ran.result, ran.warnings, media_types(ran)) == (None, [], [picture])
