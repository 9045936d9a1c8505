"""The modules that a library imports only when one of its functions is called.

They are too large to come with the library every time, so they come when the code has a word that calls for
them: a name, an attribute, a keyword argument, a short string, a file's suffix or a URL's scheme.
"""

from collections.abc import Iterator, Set

# The module that holds the font with which charts draw Chinese, Japanese and Korean text.
_FONTS = "noto_cjk_sans_jp_regular"
_PLOTS = "plot hist boxplot plotting"
# With one of these attributes, code works on a DataFrame even if only an earlier step imported pandas.
PANDAS_ATTRIBUTES = frozenset({"to_parquet", "read_parquet", "to_feather", "to_markdown", "corr", "corrwith"})

# By library, then by companion: the words, separated by spaces. No words means always.
_COMPANIONS: dict[str, dict[str, str]] = {
    "pandas": {
        "pyarrow": "to_parquet read_parquet to_feather read_feather to_orc read_orc ArrowDtype pyarrow",
        "fastparquet": "fastparquet",
        "tabulate": "to_markdown",
        "scipy": "spearman kendall kde density win_type from_spmatrix to_coo nearest slinear quadratic cubic"
        " spline polynomial barycentric krogh pchip akima cubicspline",
        "xlsxwriter": "xlsxwriter add_format add_worksheet set_column",
        "python_calamine": "calamine",
        "pyxlsb": "pyxlsb .xlsb",
        "odf": "odf .ods",
        "bs4": "read_html",
        "html5lib": "read_html",
        "sqlalchemy": "read_sql_table sqlite:// postgresql:// postgresql+psycopg2:// mysql+pymysql://",
        "tables": "to_hdf read_hdf HDFStore",
        "pyreadstat": "read_spss",
        "xarray": "to_xarray",
        "numexpr": "numexpr",
        "numba": "numba",
        "zstandard": "zstd .zst",
        "s3fs": "s3://",
        "gcsfs": "gs://",
        _FONTS: _PLOTS,
    },
    "sklearn": {
        "pandas": "as_frame fetch_openml set_output pandas",
        "polars": "polars",
        "matplotlib": "plot_tree from_estimator from_predictions plot",
        "PIL": "load_sample_image load_sample_images",
    },
    "polars": {
        "numpy": "to_numpy",
        "pandas": "to_pandas",
        "pyarrow": "to_pandas from_pandas to_arrow use_pyarrow",
        "fastexcel": "read_excel read_ods",
        "xlsxwriter": "write_excel",
        "altair": "plot",
    },
    "duckdb": {
        "pandas": "df fetchdf fetch_df to_df",
        "numpy": "fetchnumpy",
        "polars": "pl",
        "pyarrow": "arrow fetch_arrow_table to_arrow_table pl",
        "pytz": "",
    },
    "pyarrow": {"pandas": "to_pandas", "numpy": "to_numpy"},
    "xarray": {"netCDF4": "to_netcdf open_dataset .nc", "zarr": "to_zarr open_zarr", _FONTS: _PLOTS},
    "networkx": {
        "pandas": "to_pandas_edgelist to_pandas_adjacency",
        _FONTS: "draw draw_networkx draw_networkx_labels",
    },
    "plotly": {"statsmodels": "trendline", "scipy": "figure_factory"},
    "altair": {"vl_convert": ".png .svg .pdf"},
    "statsmodels": {"matplotlib": "graphics plot qqplot"},
    "sympy": {"numpy": "lambdify", "matplotlib": "plot plotting"},
    "geopandas": {"matplotlib": "plot"},
    "matplotlib": {_FONTS: ""},
    "pylab": {_FONTS: ""},
    "seaborn": {_FONTS: ""},
    "bs4": {"html5lib": "html5lib"},
    "lxml": {"cssselect": "cssselect CSSSelector"},
    "openpyxl": {"PIL": "add_image"},
    "pydantic": {"email_validator": "EmailStr NameEmail"},
    "httpx": {"h2": "http2"},
    "fastapi": {"httpx": "TestClient"},
    "markdown": {"pygments": "codehilite"},
    "sqlalchemy": {
        "psycopg2": "postgresql:// postgresql+psycopg2://",
        "psycopg": "postgresql:// postgresql+psycopg://",
        "asyncpg": "postgresql+asyncpg://",
        "pymysql": "mysql+pymysql://",
        "aiosqlite": "sqlite+aiosqlite://",
    },
}


def companions_of(libraries: Set[str], words: Set[str]) -> Iterator[str]:
    """The companions that the words call for, and theirs in turn."""
    seen = set(libraries)
    waiting = list(libraries)
    while waiting:
        for companion, triggers in _COMPANIONS.get(waiting.pop(), {}).items():
            if companion not in seen and (not triggers or not words.isdisjoint(triggers.split())):
                seen.add(companion)
                waiting.append(companion)
                yield companion
