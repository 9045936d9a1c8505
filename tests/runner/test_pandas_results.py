"""What pandas's values become. Building the base image is too slow for the suite, so no step runs here."""

import json

import numpy as np
import pandas as pd
import pytest

from sealrun_guest.python.results import ResultWriter
from tests.steps.python_libraries import BIG, TABLES


@pytest.mark.parametrize("code", [each for each in TABLES if not each.startswith("pl.")])
def test_labels_and_digits_are_kept(code):
    frame = pd.DataFrame({"k": ["a", "b", "a"], "y": [2023, 2024, 2024], "v": [1, 2, 3]})
    writer = ResultWriter(max_bytes=10_000, max_depth=10)
    writer.write(eval(code, {"pd": pd, "np": np, "df": frame, "BIG": BIG}))
    assert json.loads(writer.text) == TABLES[code]
