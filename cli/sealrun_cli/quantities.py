"""Lengths of time, moments and sizes, as people type and read them."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

import typer

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_MAX_SECONDS = 1e10  # About 300 years, so that a date this far off can still be represented.
# `M`, `Mi` and `MiB` are powers of 1,024, and only `MB` is a power of 1,000.
_BYTES = {"": 1, "b": 1} | {
    letter + ending: base**power
    for power, letter in enumerate("kmgt", 1)
    for ending, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_QUANTITY = re.compile(r"\s*([0-9]{1,18}(?:\.[0-9]+)?)\s*([a-z]*)\s*")


def parse_duration(text: str) -> timedelta:
    match = _QUANTITY.fullmatch(text)
    if not match or match[2] not in _SECONDS or float(match[1]) * _SECONDS[match[2]] > _MAX_SECONDS:
        raise typer.BadParameter(f"{text!r} is no length of time, such as 500ms, 30s, 5m, 12h or 90d")
    return timedelta(seconds=float(match[1]) * _SECONDS[match[2]])


def parse_size(text: str) -> int:
    match = _QUANTITY.fullmatch(text.lower())
    if not match or match[2] not in _BYTES or float(match[1]) * _BYTES[match[2]] >= 2**63:
        raise typer.BadParameter(f"{text!r} is no size, such as 512MiB or 2GB")
    return round(float(match[1]) * int(_BYTES[match[2]]))


def _parse_moment(text: str, direction: int) -> datetime:
    if (match := _QUANTITY.fullmatch(text)) and match[2]:
        return datetime.now(UTC) + direction * parse_duration(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is neither a length of time (90d) nor a date (2027-01-31)"
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def parse_future(text: str) -> datetime:
    return _parse_moment(text, 1)


def parse_past(text: str) -> datetime:
    return _parse_moment(text, -1)


def duration_option(*names: str, help: str, panel: str | None = None) -> Any:
    return typer.Option(*names, parser=parse_duration, metavar="TIME", help=help, rich_help_panel=panel)


def size_option(*names: str, help: str, panel: str | None = None) -> Any:
    return typer.Option(*names, parser=parse_size, metavar="SIZE", help=help, rich_help_panel=panel)


def expiry_option() -> Any:
    help = "When it expires: from now (90d), or a date or time (2027-01-31, in UTC)."
    return typer.Option("--expires", parser=parse_future, metavar="WHEN", help=help)


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.1f}".removesuffix(".0") + f" {unit}"
        size /= 1024
    return f"{size:.1f} TiB"
