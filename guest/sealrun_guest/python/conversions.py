"""What values that JSON lacks become in a result. A package is only ever looked up, never imported."""

import contextlib
import sys
from collections.abc import Mapping, MappingView, Sequence, Set
from typing import Any

from .scalars import UNKNOWN, is_a, simplify_scalar
from .tables import simplify_table


def simplify(value: Any) -> object:
    """A value that is one step nearer to JSON, or UNKNOWN."""
    if (scalar := simplify_scalar(value)) is not UNKNOWN:
        return scalar
    if hasattr(type(value), "__dataclass_fields__"):
        return {each.name: getattr(value, each.name) for each in sys.modules["dataclasses"].fields(value)}
    if is_a(value, "numpy", "ndarray"):
        return _from_array(value)
    if (table := simplify_table(value)) is not UNKNOWN:
        return table
    if is_a(value, "pydantic.main", "BaseModel") or is_a(value, "pydantic.v1.main", "BaseModel"):
        return _from_model(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set) and not isinstance(value, MappingView):
        with contextlib.suppress(TypeError, ArithmeticError):
            return sorted(value)  # The same result on every run, where the items have an order.
    if isinstance(value, Sequence | Set | MappingView):
        return list(value)  # type: ignore[arg-type]
    return UNKNOWN


def _from_array(array: Any) -> object:
    if not array.ndim:
        return None if array is getattr(sys.modules.get("numpy.ma"), "masked", None) else array[()]
    # `tolist` would turn nanosecond times into bare integers.
    return list(array) if array.dtype.kind in "Mm" or array.dtype.names else array.tolist()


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
    if isinstance(written, dict) and isinstance(native, dict):
        if len(written) == len(native):
            return dict(zip(written, map(_restore, written.values(), native.values()), strict=True))
        if len(set(map(str, native))) < len(native):  # Keys collide, and pydantic kept only one.
            return native
    if isinstance(written, list) and isinstance(native, list | tuple) and len(written) == len(native):
        return list(map(_restore, written, native))
    is_ours = isinstance(native, bytes) or is_a(native, "decimal", "Decimal")
    return native if is_ours or (written is None and isinstance(native, float)) else written
