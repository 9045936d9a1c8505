"""The formats that E2B's SDKs expect beside a notebook's: `data` for tables, `chart` for figures, `json`."""

import functools
import math
import os
import sys
from collections.abc import Callable
from typing import Any

from .e2b_charts import describe_figure
from .scalars import UNKNOWN, is_a, key_text, simplify_scalar
from .spawning import AfterImport

_MAX_VALUES = 1_000_000  # Past it a format is left out whole, since a part could be taken for all.


class _NoJson(Exception):
    """The value has no faithful form in JSON, or is too large for one."""


class _JsonConverter:
    def __init__(self, *, unknown_as_text: bool) -> None:
        self._unknown_as_text = unknown_as_text
        self._values_left = _MAX_VALUES

    def convert(self, value: Any) -> object:
        self._values_left -= 1
        if self._values_left < 0:
            raise _NoJson
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else None
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, dict):
            converted = {key_text(key): self.convert(each) for key, each in value.items()}
            if None in converted or len(converted) < len(value):
                raise _NoJson
            return converted
        if isinstance(value, list | tuple):
            return [self.convert(each) for each in value]
        if is_a(value, "numpy", "ndarray") and value.size <= self._values_left:
            return self.convert(list(value) if value.ndim else value[()])
        simpler = simplify_scalar(value)
        if simpler is not UNKNOWN:
            return self.convert(simpler)
        if self._unknown_as_text:
            return str(value)
        raise _NoJson


def _as_json(value: object, *, unknown_as_text: bool = False) -> object:
    try:
        return _JsonConverter(unknown_as_text=unknown_as_text).convert(value)
    except (_NoJson, RecursionError):
        return None


def _data(value: Any) -> object:
    """A data frame's columns by name. A name that repeats gets a number, as in `read_csv`."""
    if not is_a(value, "pandas", "DataFrame") or value.size > _MAX_VALUES:
        return None
    columns: dict[str, object] = {}
    for label, column in value.items():
        name = first_name = key_text(label) or str(label)
        repeats = 0
        while name in columns:
            repeats += 1
            name = f"{first_name}.{repeats}"
        columns[name] = column.tolist()
    return _as_json(columns, unknown_as_text=True)


def _chart(value: object) -> object:
    if not is_a(value, "matplotlib.figure", "Figure"):
        return None
    try:
        return _as_json(describe_figure(value))
    except Exception:  # A figure can hold anything, and its picture is shown all the same.
        return None


def _add_formatter(shell: Any, media_type: str, format_value: Callable[[object], object]) -> None:
    from IPython.core.formatters import BaseFormatter

    formatter = BaseFormatter(parent=shell.display_formatter)
    formatter.format_type = media_type
    formatter._return_type = dict
    formatter.for_type(object, format_value)  # type: ignore[no-untyped-call]
    shell.display_formatter.formatters[media_type] = formatter


def _show_saved_images(module: Any) -> None:
    """On E2B, an image that code saves under a name is also one of its results."""
    from IPython.core.display_functions import display

    save = module.Image.save

    @functools.wraps(save)
    def save_and_show(image: object, fp: object, *arguments: object, **options: object) -> None:
        save(image, fp, *arguments, **options)
        # matplotlib's `savefig` saves through PIL, and its figure is shown anyway.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if isinstance(fp, str | os.PathLike) and not caller.startswith("matplotlib."):
            display(image)  # type: ignore[no-untyped-call]

    def show(image: object, title: str | None = None) -> None:
        """PIL's own would save the image for a viewer first, and so show it twice."""
        display(image)  # type: ignore[no-untyped-call]

    module.Image.save = save_and_show
    module.Image.show = show


def install(shell: Any) -> None:
    _add_formatter(shell, "application/vnd.e2b.data+json", _data)
    _add_formatter(shell, "application/vnd.e2b.chart+json", _chart)
    for kind in (dict, list):
        shell.display_formatter.formatters["application/json"].for_type(kind, _as_json)
    AfterImport({"PIL.Image": _show_saved_images}).install()
