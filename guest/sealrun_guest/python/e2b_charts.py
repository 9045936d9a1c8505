"""Reads the data back out of a matplotlib figure, in the shape of E2B's `chart` format.

E2B's own `e2b-charts` would have to be installed in every image, and it guesses a bar chart's direction
from the bars' heights, so that one bar, or bars of one height, get their width as their value.
"""

import math
import re
import sys
from typing import Any

from .scalars import is_a

Chart = dict[str, Any]

_UNIT = re.compile(r"\s\((.*?)\)|\[(.*?)\]")
_MAX_POINTS = 100_000


def describe_figure(figure: Any) -> Chart | None:
    plots = [each for each in figure.get_axes() if each.get_label() != "<colorbar>"]
    if not any(each.has_data() for each in plots):
        return None
    if len(plots) == 1:
        return _describe_plot(plots[0])
    elements = [_describe_plot(each) for each in plots]
    return {"type": "superchart", "title": figure.get_suptitle() or None, "elements": elements}


def _describe_plot(axes: Any) -> Chart:
    found = _pie(axes) or _bars(axes) or _boxes(axes) or _lines(axes) or _scatter(axes)
    return {"type": "unknown", "title": axes.get_title() or None, "elements": [], **(found or {})}


def _data_lines(axes: Any) -> list[Any]:
    """Without rulers such as `axhline`, and the empty lines that seaborn draws for its legend."""
    return [line for line in axes.lines if line.get_transform() is axes.transData and len(line.get_xydata())]


def _name(artist: Any, kind: str, number: int) -> str:
    label = str(artist.get_label() or "_")
    return f"{kind} {number}" if label.startswith("_") else label


def _converter(axis: Any) -> object:
    return axis.get_converter() if hasattr(axis, "get_converter") else axis.converter  # Before version 3.10.


def _scale(axis: Any) -> str:
    if is_a(_converter(axis), "matplotlib.category", "StrCategoryConverter"):
        return "categorical"
    date_converters = ("DateConverter", "_SwitchableDateConverter")
    return "datetime" if is_a(_converter(axis), "matplotlib.dates", *date_converters) else axis.get_scale()


def _values(axis: Any, positions: Any) -> list[Any]:
    """What positions along an axis stand for: numbers, times or the names of categories."""
    numbers = [float(each) for each in positions]
    scale = _scale(axis)
    if scale == "categorical":
        names = {position: name for name, position in axis.units._mapping.items()}
        return [names.get(each, each) for each in numbers]
    if scale == "datetime":
        return [_time(axis, each) if math.isfinite(each) else None for each in numbers]
    return numbers


def _time(axis: Any, position: float) -> str:
    if is_a(_converter(axis), "pandas.plotting._matplotlib.converter", "PeriodConverter"):
        time = sys.modules["pandas"].Period(ordinal=round(position), freq=axis.freq).to_timestamp()
    else:
        time = sys.modules["matplotlib.dates"].num2date(position, axis.units)
        if axis.units is None:
            time = time.replace(tzinfo=None)
    return str(time.isoformat())


def _label_at(axis: Any, position: float) -> str:
    """The name of the bar or box there. On an axis of numbers, as in a histogram, that is its middle."""
    if _scale(axis) == "categorical" or is_a(axis.get_major_locator(), "matplotlib.ticker", "FixedLocator"):
        ticks = zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=False)
        distance, text = min(((abs(at - position), label.get_text()) for at, label in ticks), default=(1, ""))
        if distance < 0.5:
            return str(text)
    [value] = _values(axis, [position])
    return value if isinstance(value, str) else f"{value:.12g}"


def _axis_labels(x_axis: Any, y_axis: Any) -> Chart:
    found = {}
    for name, axis in (("x", x_axis), ("y", y_axis)):
        label = axis.get_label_text()
        unit = _UNIT.search(label)
        found[f"{name}_label"] = label or None
        found[f"{name}_unit"] = (unit[1] or unit[2]) if unit else None
    return found


def _point_chart(axes: Any, kind: str, series: list[tuple[str, Any]]) -> Chart | None:
    if not 0 < sum(len(points) for _, points in series) <= _MAX_POINTS or axes.name == "3d":
        return None
    chart = {"type": kind, **_axis_labels(axes.xaxis, axes.yaxis), "elements": []}
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        chart[f"{name}_scale"] = _scale(axis)
        chart[f"{name}_ticks"] = _values(axis, axis.get_ticklocs())
        chart[f"{name}_tick_labels"] = [label.get_text() for label in axis.get_ticklabels()]
    for label, points in series:
        pairs = zip(_values(axes.xaxis, points[:, 0]), _values(axes.yaxis, points[:, 1]), strict=True)
        chart["elements"].append({"label": label, "points": list(pairs)})
    return chart


def _lines(axes: Any) -> Chart | None:
    if axes.patches or axes.collections or axes.images:
        return None
    series = [(_name(line, "Line", at), line.get_xydata()) for at, line in enumerate(_data_lines(axes))]
    return _point_chart(axes, "line", series)


def _scatter(axes: Any) -> Chart | None:
    is_scatter = all(is_a(each, "matplotlib.collections", "PathCollection") for each in axes.collections)
    if not is_scatter or axes.patches or axes.images or _data_lines(axes):
        return None
    without_gaps = sys.modules["numpy.ma"].compress_rows
    series = [
        (_name(each, "Group", at), without_gaps(each.get_offsets()))
        for at, each in enumerate(axes.collections)
    ]
    return _point_chart(axes, "scatter", series)


def _pie(axes: Any) -> Chart | None:
    wedges = [each for each in axes.patches if not is_a(each, "matplotlib.patches", "Shadow")]
    if not wedges or not all(is_a(each, "matplotlib.patches", "Wedge") for each in wedges):
        return None
    elements = [
        # matplotlib may work out the angles in single precision.
        {"label": each.get_label(), "angle": round(float(each.theta2 - each.theta1), 4), "radius": each.r}
        for each in wedges
    ]
    return {"type": "pie", "elements": elements}


def _bars(axes: Any) -> Chart | None:
    """Whichever way the bars point, `x` is the axis of their names, and `y` that of their values."""
    groups = [each for each in axes.containers if is_a(each, "matplotlib.container", "BarContainer")]
    if len({each.orientation for each in groups}) != 1:
        return None
    is_upright = groups[0].orientation == "vertical"
    names, values = (axes.xaxis, axes.yaxis) if is_upright else (axes.yaxis, axes.xaxis)
    elements = []
    for number, group in enumerate(groups):
        for bar in group:
            middle = bar.get_x() + bar.get_width() / 2 if is_upright else bar.get_y() + bar.get_height() / 2
            value = bar.get_height() if is_upright else bar.get_width()
            label = _label_at(names, middle)
            elements.append({"label": label, "group": _name(group, "Group", number), "value": float(value)})
    return {"type": "bar", **_axis_labels(names, values), "elements": elements}


def _boxes(axes: Any) -> Chart | None:
    """matplotlib keeps no record of a box plot, so it is recognized by its shapes."""
    lines = _data_lines(axes)
    outlines = [
        each.get_path().vertices for each in axes.patches if is_a(each, "matplotlib.patches", "PathPatch")
    ]
    outlines += [each.get_xydata() for each in lines if _is_outline(each)]
    if not outlines:
        return None
    # An outline starts with the side at the first quartile.
    is_upright = outlines[0][0][1] == outlines[0][1][1]
    names, values = (axes.xaxis, axes.yaxis) if is_upright else (axes.yaxis, axes.xaxis)
    upright = slice(None, None, 1 if is_upright else -1)
    strokes = [each.get_xydata()[:, upright] for each in lines if each.get_linestyle() != "None"]
    markers = [each.get_xydata()[:, upright] for each in lines if each.get_linestyle() == "None"]
    elements = [_box(names, outline[:5, upright], strokes, markers) for outline in outlines]
    if None in elements:
        return None
    return {"type": "box_and_whisker", **_axis_labels(names, values), "elements": elements}


def _is_outline(line: Any) -> bool:
    points = line.get_xydata()
    return len(points) == 5 and line.get_linestyle() != "None" and bool((points[0] == points[-1]).all())


def _box(names: Any, outline: Any, strokes: list[Any], markers: list[Any]) -> Chart | None:
    """Each shape is an array of points, of which each is a position and a value."""
    left, right = outline[:, 0].min(), outline[:, 0].max()
    middle = (left + right) / 2

    def is_at(position: float, wanted: float) -> bool:
        return math.isclose(position, wanted, abs_tol=1e-9)

    segments = [each for each in strokes if len(each) == 2]
    whiskers = [end[1] for start, end in segments if is_at(start[0], middle) and is_at(end[0], middle)]
    medians = [end[1] for start, end in segments if is_at(start[0], left) and is_at(end[0], right)]
    if len(whiskers) != 2 or not medians:
        return None
    low, high = sorted(whiskers)
    # Outliers are drawn last, after the marker of the mean.
    marked = [each[:, 1] for each in markers if is_at(each[0][0], middle)]
    return {
        "label": _label_at(names, middle),
        "min": low,
        "first_quartile": outline[:, 1].min(),
        "median": medians[0],
        "third_quartile": outline[:, 1].max(),
        "max": high,
        "outliers": [each for each in marked[-1] if not low <= each <= high] if marked else [],
    }
