"""The formats in which an object can be shown, by the protocol that IPython set and libraries follow."""

import binascii
import io
import json
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from .scalars import is_a

_METHODS = {
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "image/svg+xml": "_repr_svg_",
    "application/pdf": "_repr_pdf_",
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "application/json": "_repr_json_",
    "application/javascript": "_repr_javascript_",
}
_BINARY = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"})
_PNG_MODES = frozenset({"1", "L", "LA", "I;16", "P", "RGB", "RGBA"})


def figure_of(value: Any) -> Any:
    """The matplotlib figure that a plotting call's return value is drawn on, or None."""
    if "matplotlib.figure" not in sys.modules:
        return None
    if is_a(value, "matplotlib.figure", "Figure"):
        return value
    if isinstance(value, ModuleType) and value.__name__ == "matplotlib.pyplot":
        return value.gcf()
    if is_a(value, "matplotlib.artist", "Artist") or is_a(value, "seaborn.axisgrid", "_BaseGrid"):
        return value.figure and value.figure.figure  # The first may be a subfigure.
    if is_a(value, "numpy", "ndarray") and value.dtype == object:
        value = list(value.flat)
    if isinstance(value, list | tuple) and value:  # As from `plt.plot`, `plt.bar` and `plt.subplots`.
        first = figure_of(value[0])
        if first is not None and all(figure_of(each) is first for each in value):
            return first
    return None


def is_picture(value: object) -> bool:
    """Whether it has no use as a result but to be shown."""
    if value is None or isinstance(value, (dict, str, int, float)):  # What most steps return.
        return False
    return (
        is_a(value, "PIL.Image", "Image")
        or is_a(value, "plotly.basedatatypes", "BaseFigure")
        or is_a(value, "IPython.core.display", "DisplayObject")
        or is_a(value, "altair", "TopLevelMixin")
        or figure_of(value) is not None
    )


def represent(value: Any) -> dict[str, bytes]:
    """By media type, the richest first. There is always a `text/plain`."""
    found: dict[str, Any]
    figure = figure_of(value)
    if figure is not None:
        value = figure
        found = {"image/png": _figure_as_png(figure)}
    elif is_a(value, "PIL.Image", "Image"):
        found = {"image/png": _image_as_png(value)}
    elif is_a(value, "plotly.basedatatypes", "BaseFigure"):
        found = {
            "text/html": value.to_html(include_plotlyjs="cdn", full_html=False),
            "application/vnd.plotly.v1+json": value.to_json().encode(),
            "text/plain": "<plotly figure>",
        }
    else:
        found = {} if isinstance(value, type) else _by_protocol(value)
    if "text/plain" not in found:
        found["text/plain"] = repr(value)
    return encode_bundle(found)


def encode_bundle(bundle: Mapping[str, Any]) -> dict[str, bytes]:
    return {str(kind): _encoded(kind, content) for kind, content in bundle.items() if content is not None}


def _encoded(media_type: str, content: object) -> bytes:
    if isinstance(content, bytes | bytearray):
        return bytes(content)
    if not isinstance(content, str):
        return json.dumps(content, default=str).encode()
    return binascii.a2b_base64(content) if media_type in _BINARY else content.encode(errors="replace")


def _by_protocol(value: object) -> dict[str, Any]:
    found = dict(_call(value, "_repr_mimebundle_", include=None, exclude=None) or {})
    for media_type, method in _METHODS.items():
        if media_type not in found and (content := _call(value, method)) is not None:
            found[media_type] = content
    return found


def _call(value: object, method: str, **arguments: None) -> Any:
    # Looked up on the class, because a mock or a proxy claims to have every attribute.
    if not callable(getattr(type(value), method, None)):
        return None
    try:
        content = getattr(value, method)(**arguments)
    except NotImplementedError:
        return None
    has_metadata = isinstance(content, tuple) and len(content) == 2
    return content[0] if has_metadata else content


def _figure_as_png(figure: Any) -> bytes:
    png = io.BytesIO()
    figure.canvas.print_figure(png, format="png", bbox_inches="tight")
    return png.getvalue()


def _image_as_png(image: Any) -> bytes:
    png = io.BytesIO()
    (image if image.mode in _PNG_MODES else image.convert("RGB")).save(png, "PNG")
    return png.getvalue()
