"""Copies a JavaScript value with V8's serializer, which is what `structuredClone` is in Node."""

from .engine import Context, Handle
from .v8 import P, api


def clone(context: Context, value: Handle) -> Handle | None:
    """The copy; or nothing, and V8 has thrown."""
    serializer = (P * 1)()
    api.init_serializer(serializer, context.isolate)
    try:
        api.write_header(serializer)
        if not api.write_value(serializer, context.handle, value).present:
            return None
        written = api.release_written(serializer)
    finally:
        api.end_serializer(serializer)

    deserializer = (P * 1)()
    api.init_deserializer(deserializer, context.isolate, written.data, written.size)
    try:
        api.read_header(deserializer, context.handle)
        copy: Handle | None = api.read_value(deserializer, context.handle)
        return copy
    finally:
        api.end_deserializer(deserializer)
        api.free_written(None, written.data)
