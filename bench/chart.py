"""The chart of the ratios, as SVG."""

import math
from collections.abc import Sequence
from html import escape

from bench.speed import Comparison

_LEFT, _WIDTH, _TOP, _ROW = 250, 440, 50, 44
_LEAST, _MOST = 0.25, 128
_SERIES = (("Paced median", "#1f6feb"), ("Runs a second", "#d97706"))


def _x(ratio: float) -> float:
    return _LEFT + _WIDTH * math.log(min(max(ratio, _LEAST), _MOST) / _LEAST) / math.log(_MOST / _LEAST)


def _text(x: float, y: float, text: str, anchor: str = "start", fill: str = "#24292f") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{fill}">{escape(text)}</text>'


def chart(comparisons: Sequence[Comparison]) -> str:
    bottom = _TOP + _ROW * len(comparisons)
    parts = [f'<rect width="760" height="{bottom + 50}" fill="white"/>']
    for index, (name, colour) in enumerate(_SERIES):
        parts.append(f'<rect x="{_LEFT + 140 * index}" y="18" width="12" height="12" fill="{colour}"/>')
        parts.append(_text(_LEFT + 140 * index + 18, 29, name))
    for tick in (0.25, 1, 4, 16, 64):
        colour = "#24292f" if tick == 1 else "#d0d7de"
        parts.append(f'<path d="M{_x(tick):.0f} {_TOP - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(_text(_x(tick), bottom + 16, f"{tick:g}×", "middle"))
    parts.append(
        _text(_LEFT + _WIDTH / 2, bottom + 38, "sealrun against the peer; above 1× is better", "middle")
    )
    for row, each in enumerate(comparisons):
        y = _TOP + _ROW * row
        parts.append(_text(_LEFT - 40, y + 13, each.job.name.replace("`", ""), "end"))
        parts.append(_text(_LEFT - 40, y + 29, f"against {each.job.peer}", "end", "#57606a"))
        for index, (ratio, (_, colour)) in enumerate(zip(each.ratios, _SERIES, strict=True)):
            start, end = sorted((_x(1), _x(ratio)))
            top = y + 2 + 16 * index
            parts.append(
                f'<rect x="{start:.0f}" y="{top}" width="{end - start:.0f}" height="14" fill="{colour}"/>'
            )
            parts.append(_text(end + 5, top + 12, f"{ratio:.1f}×"))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {bottom + 50}" font-family="sans-serif"'
    )
    return "\n".join([f'{opening} font-size="13">', *parts, "</svg>\n"])
