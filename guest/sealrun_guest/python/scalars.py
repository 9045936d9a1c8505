"""What single values that JSON lacks become in a result. A package is only ever looked up, never imported."""

import binascii
import io
import json
import sys
from math import isnan
from typing import Any

UNKNOWN = object()
BYTES = (bytes, bytearray, memoryview, io.BytesIO)

_NUMPY_UNITS = {"W": 604_800, "D": 86_400, "h": 3600, "m": 60, "s": 1}  # In seconds.
_NUMPY_FRACTIONS = {"ms": 3, "us": 6, "ns": 9, "ps": 12, "fs": 15, "as": 18}  # In decimal places.


def is_a(value: object, module: str, *names: str) -> bool:
    loaded = sys.modules.get(module)
    if loaded is None:
        return False
    kinds = (getattr(loaded, name, None) for name in names)
    return any(isinstance(kind, type) and isinstance(value, kind) for kind in kinds)


def simplify_scalar(value: Any) -> object:
    """A value that is one step nearer to JSON, or UNKNOWN."""
    if is_a(value, "pandas._libs.tslibs.nattype", "NaTType") or is_a(value, "pandas._libs.missing", "NAType"):
        return None
    if is_a(value, "datetime", "date", "time"):
        return value.isoformat()
    if is_a(value, "pandas", "Timedelta"):
        return _from_numpy(value.to_timedelta64())
    if is_a(value, "datetime", "timedelta"):
        return duration_text((value.days * 86_400 + value.seconds) * 10**6 + value.microseconds, places=6)
    if isinstance(value, BYTES):
        content = value.getvalue() if isinstance(value, io.BytesIO) else bytes(value)
        return binascii.b2a_base64(content, newline=False).decode()
    if is_a(value, "enum", "Enum"):
        return value.value
    if is_a(value, "numpy", "generic"):
        return _from_numpy(value)
    is_text = (
        is_a(value, "uuid", "UUID")
        or is_a(value, "pathlib", "PurePath")
        or is_a(value, "collections", "UserString")
        or is_a(value, "pandas", "Period", "Interval")
        or is_a(value, "numpy", "dtype")
        or is_a(value, "pandas.api.extensions", "ExtensionDtype")
        or is_a(value, "polars", "DataType")
    )
    return str(value) if is_text else UNKNOWN


def key_text(key: Any) -> str | None:
    """A key or a label as the name of a JSON field, if it can be one."""
    while key is not UNKNOWN:
        if isinstance(key, str):
            return str.__str__(key)
        if key is None or (isinstance(key, float) and isnan(key)):
            return "null"
        if isinstance(key, int | float):
            return json.dumps(key)
        if is_a(key, "decimal", "Decimal"):
            return str(key)
        key = simplify_scalar(key)
    return None


def duration_text(count: int, places: int) -> str:
    """ISO 8601, for so many units of 10**-places seconds. A day is the longest unit with a fixed length."""
    seconds, fraction = divmod(abs(count), 10**places)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    time = "".join(f"{amount}{unit}" for amount, unit in ((hours, "H"), (minutes, "M")) if amount)
    if fraction:
        time += f"{seconds}.{fraction:0{places}}".rstrip("0") + "S"
    elif seconds or not count:
        time += f"{seconds}S"
    return ("-P" if count < 0 else "P") + (f"{days}D" if days else "") + (f"T{time}" if time else "")


def _from_numpy(value: Any) -> object:
    kind = value.dtype.kind
    if kind in "Mm":  # `tolist` would turn nanosecond times into bare integers.
        if str(value) == "NaT":
            return None
        return str(value) if kind == "M" else _numpy_duration(value)
    if value.dtype.names:
        return [value[name] for name in value.dtype.names]
    plain = value.tolist()
    if type(plain) is type(value):  # Extended precision, which Python has no type for.
        return float(value) if kind == "f" else UNKNOWN
    return plain


def _numpy_duration(value: Any) -> object:
    unit, step = sys.modules["numpy"].datetime_data(value.dtype)
    count = int(value.astype("int64")) * step
    if unit in ("Y", "M"):
        return f"{'-' if count < 0 else ''}P{abs(count)}{unit}"
    if unit in _NUMPY_UNITS:
        return duration_text(count * _NUMPY_UNITS[unit], places=0)
    return duration_text(count, _NUMPY_FRACTIONS[unit]) if unit in _NUMPY_FRACTIONS else UNKNOWN
