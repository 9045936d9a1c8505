"""What values that JSON lacks become in a result. A package is only ever looked up, never imported."""

import binascii
import contextlib
import sys
from typing import Any

UNKNOWN = object()


def is_a(value: object, module: str, *names: str) -> bool:
    loaded = sys.modules.get(module)
    kinds = (getattr(loaded, name, None) for name in names)
    return loaded is not None and any(isinstance(kind, type) and isinstance(value, kind) for kind in kinds)


def simplify(value: Any) -> object:
    """A value that is one step nearer to JSON, or UNKNOWN."""
    if is_a(value, "pandas._libs.tslibs.nattype", "NaTType") or is_a(value, "pandas._libs.missing", "NAType"):
        return None
    if is_a(value, "datetime", "date", "time"):
        return value.isoformat()
    if isinstance(value, bytes | bytearray | memoryview):
        return binascii.b2a_base64(bytes(value), newline=False).decode()
    if isinstance(value, set | frozenset):
        with contextlib.suppress(TypeError, ArithmeticError):
            return sorted(value)  # The same result on every run, where the items have an order.
        return list(value)
    if hasattr(type(value), "__dataclass_fields__"):
        return {each.name: getattr(value, each.name) for each in sys.modules["dataclasses"].fields(value)}
    if is_a(value, "numpy", "ndarray", "generic"):
        return _from_numpy(value)
    if is_a(value, "pandas", "DataFrame"):
        return _records(value)
    if is_a(value, "pandas", "Series"):
        labelled = value.index.name is not None or value.index.inferred_type == "string"
        return value.to_dict() if labelled and value.index.is_unique else value.tolist()
    if is_a(value, "pandas", "Index") or is_a(value, "pandas.api.extensions", "ExtensionArray"):
        return value.tolist()
    if is_a(value, "pydantic.main", "BaseModel") or is_a(value, "pydantic.v1.main", "BaseModel"):
        return _from_model(value)
    return UNKNOWN


def _from_numpy(value: Any) -> object:
    kind = value.dtype.kind
    if kind in "Mm" or value.dtype.names:  # `tolist` would turn nanosecond times into bare integers.
        if value.ndim:
            return list(value)
        if value.dtype.names:
            return [value[name] for name in value.dtype.names]
        if str(value) == "NaT":
            return None
        if kind == "m":
            return UNKNOWN
        return str(value)
    plain = value.tolist()
    if type(plain) is type(value):  # Extended precision, which Python has no type for.
        return float(value) if kind == "f" else UNKNOWN
    return plain


def _records(frame: Any) -> object:
    # A named index, such as the keys that `groupby` leaves, is data; a row number isn't.
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(level=named)
    if not frame.columns.is_unique:
        raise ValueError("its column names aren't unique")
    names = frame.columns.tolist()
    columns = [column.tolist() for _, column in frame.items()]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _from_model(model: Any) -> object:
    if not hasattr(model, "model_dump"):
        return model.dict()
    native = model.model_dump()
    try:
        return _restore(model.model_dump(mode="json"), native)
    except ValueError:  # A field that pydantic can't write may still be one that we can.
        return native


def _restore(written: object, native: object) -> object:
    """pydantic's own JSON, but with numbers and bytes left for the rules that hold everywhere else."""
    if isinstance(written, dict) and isinstance(native, dict) and len(written) == len(native):
        return dict(zip(written, map(_restore, written.values(), native.values()), strict=True))
    if isinstance(written, list) and isinstance(native, list | tuple) and len(written) == len(native):
        return list(map(_restore, written, native))
    is_ours = isinstance(native, bytes) or is_a(native, "decimal", "Decimal")
    return native if is_ours or (written is None and isinstance(native, float)) else written
