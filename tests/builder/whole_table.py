"""`make test-imports`: imports every entry of the import table in the jail, each in a step of its own.

It downloads many gigabytes, so its name keeps it out of `make test`. `-k` chooses entries.
SEALRUN_TEST_IMPORTS_DIR names a data folder to keep, so that a second run builds nothing.
"""

import os

import pytest

from sealrun_builder.base import load_base
from sealrun_builder.import_table import load_import_table
from sealrun_builder.settings import BuilderSettings
from tests.support.server import Ran, start_server

pytestmark = pytest.mark.timeout(1200)

TABLE = load_import_table(load_base(), BuilderSettings())

# By what the step does: code whose last line is true.
TOGETHER = {
    "parquet": "import pandas as pd; pd.DataFrame({'v': [1]}).to_parquet('t')\n"
    "pd.read_parquet('t').v[0] == 1",
    "markdown": "import pandas as pd\n'|' in pd.DataFrame({'v': [1]}).to_markdown()",
    "excel": "import pandas as pd; pd.DataFrame({'v': [1]}).to_excel('t.xlsx', engine='xlsxwriter')\n"
    "pd.read_excel('t.xlsx').v[0] == 1",
    "spearman": "import pandas as pd\npd.Series([1, 2, 3]).corr(pd.Series([1, 4, 9]), 'spearman') > 0.999",
    "as_frame": "from sklearn.datasets import load_iris\nload_iris(as_frame=True).frame.shape == (150, 5)",
    "numba": "import numba\n@numba.njit(cache=True)\ndef double(x): return 2 * x\ndouble(2) == 4",
    "librosa": "import librosa\nlen(librosa.feature.mfcc(y=librosa.tone(440, duration=1), n_mfcc=5)) == 5",
    "cjk": "import io, warnings, seaborn; seaborn.set_theme(); warnings.filterwarnings('error', 'Glyph')\n"
    "seaborn.barplot(x=['销售', 'うりあげ', '판매'], y=[1, 2, 3]).figure.savefig(png := io.BytesIO())\n"
    "png.tell()",
}


@pytest.fixture(scope="module")
def importing(tmp_path_factory):
    data_dir = os.environ.get("SEALRUN_TEST_IMPORTS_DIR") or tmp_path_factory.mktemp("imports") / "data"
    with start_server(data_dir) as server:
        yield server


def outcome_of(server, code):
    """The first step waits for its build, which may take longer than a test's usual call."""
    events = server.call("Execute", step={"language": "LANGUAGE_PYTHON", "code": code}, timeout=1100)
    return Ran.of(events)


@pytest.mark.parametrize("module", sorted(TABLE.entries))
def test_import(importing, module):
    ran = outcome_of(importing, f"import {module}\nreturn {module}.__name__")
    assert ran.status == "succeeded", ran.outcome.error


@pytest.mark.parametrize("use", TOGETHER)
def test_packages_find_each_other(importing, use):
    setup, _, check = TOGETHER[use].rpartition("\n")
    assert outcome_of(importing, f"{setup}\nreturn bool({check})").result is True
