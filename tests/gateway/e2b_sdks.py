"""E2B's SDKs analyse data with the real pandas and matplotlib. `make test-e2b` runs this."""

import base64
import json
import subprocess
from pathlib import Path

import pytest
from e2b_code_interpreter import Sandbox

from tests.gateway.e2b_support import owner, sandbox  # noqa: F401
from tests.gateway.harness import lone_gateway, published_url

# ruff: noqa: F811

CSV = "region,amount\nnorth,10\nsouth,5\nnorth,32\n"
CELLS = [
    "import pandas as pd\nsales = pd.read_csv('/home/user/sales.csv')",
    "totals = sales.groupby('region', as_index=False).amount.sum()\ntotals",
    "import matplotlib.pyplot as plt\nplt.bar(totals.region, totals.amount)\nplt.show()",
]


def check_analysis(table, figure):
    assert table["data"] == {"region": ["north", "south"], "amount": [42, 5]}
    assert base64.b64decode(figure["png"]).startswith(b"\x89PNG")
    assert [(bar["label"], bar["value"]) for bar in figure["chart"]["elements"]] == [
        ("north", 42),
        ("south", 5),
    ]


def results_of(sandbox, code):
    execution = sandbox.run_code(code)
    assert execution.error is None
    return execution.results


def test_the_python_sdk_analyses_a_csv(sandbox):
    sandbox.files.write("sales.csv", CSV)
    table, figure = (result for cell in CELLS for result in results_of(sandbox, cell))
    assert "<table" in table.html
    check_analysis(table, {"png": figure.png, "chart": figure.chart.to_dict()})


def test_the_javascript_sdk_analyses_a_csv(owner):
    script = Path(__file__).with_name("e2b_javascript") / "analyse.mjs"
    task = json.dumps({"csv": CSV, "cells": CELLS})
    ran = subprocess.run(["node", script, task], capture_output=True, text=True, timeout=170, check=False)
    assert ran.returncode == 0, ran.stderr
    check_analysis(*json.loads(ran.stdout))


def test_another_gateway_serves_the_same_sandbox(server, sandbox, tmp_path):
    sandbox.run_code("x = 41")
    with lone_gateway(server, tmp_path / "data") as process:
        url = published_url(process)
        there = Sandbox.connect(sandbox.sandbox_id, api_url=url, sandbox_url=url)
        assert there.run_code("x + 1").text == "42"


def test_a_table_loses_no_column_and_no_digit(sandbox):
    code = """
import pandas as pd
pd.DataFrame([[2**62 + 1, float('nan'), pd.Timestamp('2024-05-06'), pd.NA]], columns=['a', 'a', 'when', 7])
"""
    [table] = results_of(sandbox, code)
    assert table.data == {"a": [2**62 + 1], "a.1": [None], "when": ["2024-05-06T00:00:00"], "7": [None]}


def bars(group="Group 0", **values):
    return [{"label": label, "group": group, "value": value} for label, value in values.items()]


def box(label):
    quartiles = {"first_quartile": 2, "median": 3, "third_quartile": 4}
    return [{"label": label, "min": 1, **quartiles, "max": 4, "outliers": [50]}]


DAYS = [["2024-01-01T00:00:00", 1], ["2024-01-02T00:00:00", 2]]
CHARTS = {
    "plt.bar(['a'], [5])": ("bar", bars(a=5)),
    "plt.bar(['a', 'b'], [5, 5])": ("bar", bars(a=5, b=5)),
    "plt.barh(['a', 'b'], [1, 2])": ("bar", bars(a=1, b=2)),
    "plt.hist([1, 1, 3], bins=[0, 2, 4])": ("bar", bars(**{"1": 2, "3": 1})),
    "pd.DataFrame({'x': [1, 2], 'y': [3, 4]}, ['a', 'b']).plot.bar()": (
        "bar",
        bars("x", a=1, b=2) + bars("y", a=3, b=4),
    ),
    "plt.plot([1, 2], [3, float('nan')]); plt.axhline(1)": (
        "line",
        [{"label": "Line 0", "points": [[1, 3], [2, None]]}],
    ),
    "pd.Series([1, 2], pd.date_range('2024-01-01', periods=2), name='s').plot()": (
        "line",
        [{"label": "s", "points": DAYS}],
    ),
    "plt.scatter(pd.date_range('2024-01-01', periods=2), [1, 2], c=[1, 2], label='s'); plt.colorbar()": (
        "scatter",
        [{"label": "s", "points": DAYS}],
    ),
    "plt.pie([1, 3], labels=['a', 'b'])": (
        "pie",
        [{"label": "a", "angle": 90, "radius": 1}, {"label": "b", "angle": 270, "radius": 1}],
    ),
    "plt.boxplot([1, 2, 3, 4, 50], showmeans=True)": ("box_and_whisker", box("1")),
    "plt.boxplot([1, 2, 3, 4, 50], orientation='horizontal', patch_artist=True)": (
        "box_and_whisker",
        box("1"),
    ),
    "plt.imshow([[1, 2]])": ("unknown", []),
}


@pytest.mark.parametrize("code", CHARTS)
def test_a_chart_holds_what_was_plotted(sandbox, code):
    [figure] = results_of(sandbox, f"import matplotlib.pyplot as plt, pandas as pd\n{code}\nplt.show()")
    chart = figure.chart.to_dict()
    assert (chart["type"], chart["elements"]) == CHARTS[code]
