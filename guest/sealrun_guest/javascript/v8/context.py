"""A V8 context, and the values that pass between it and Python."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, NewType

from . import abi
from .abi import P, api

Handle = int  # A JavaScript value. One that a callback got or made is valid until that callback returns.
CodeCache = NewType("CodeCache", int)  # The address of a `CachedData`, which is never freed.


class Position(NamedTuple):
    """Both count from 1."""

    line: int
    column: int


class TryCatch:
    """What was thrown inside `Context.catching`."""

    def __init__(self, context: Handle) -> None:
        self._context = context
        self.memory = abi.TryCatch()

    def exception(self) -> Handle:
        exception: Handle = api.caught(self.memory)
        return exception

    def position(self) -> Position | None:
        message = api.caught_message(self.memory)
        if not message:
            return None
        return Position(api.message_line(message, self._context).value, api.message_column(message) + 1)


class Context:
    """The current context of an isolate. A method that returns None has left an exception pending in V8."""

    def __init__(self, isolate: int) -> None:
        self.isolate = isolate
        self.handle: Handle = api.new_context(isolate, *abi.NO_OPTIONS)
        api.enter_context(self.handle)

    # Making values.

    def number(self, value: float) -> Handle:
        number: Handle = api.new_number(self.isolate, value)
        return number

    def text(self, utf8: bytes) -> Handle:
        string: Handle | None = api.new_string(self.isolate, utf8, 0, len(utf8))
        if not string:
            raise MemoryError
        return string

    def buffer(self, data: bytes) -> Handle:
        buffer: Handle = api.new_buffer(self.isolate, len(data), abi.UNINITIALIZED)
        if data:
            ctypes.memmove(api.buffer_data(buffer), data, len(data))
        return buffer

    def function(self, callback: object) -> Handle:
        """`callback` comes from `function_callback`."""
        function: Handle = api.new_function(self.handle, callback, None, 0, 0, 0)
        return function

    def clone(self, value: Handle) -> Handle | None:
        """Copy a value with V8's serializer, as Node's `structuredClone` does."""
        serializer = abi.ValueSerializer()
        api.init_serializer(serializer, self.isolate)
        try:
            api.write_header(serializer)
            if not api.write_value(serializer, self.handle, value).present:
                return None
            written = api.release_written(serializer)
        finally:
            api.end_serializer(serializer)

        deserializer = abi.ValueDeserializer()
        api.init_deserializer(deserializer, self.isolate, written.data, written.size)
        try:
            api.read_header(deserializer, self.handle)
            copy: Handle | None = api.read_value(deserializer, self.handle)
            return copy
        finally:
            api.end_deserializer(deserializer)
            api.free_written(None, written.data)

    # Reading and changing values. V8 doesn't check a handle's type, so the caller must know it.

    def global_object(self) -> Handle:
        value: Handle = api.global_object(self.handle)
        return value

    def item(self, array: Handle, index: int) -> Handle:
        value: Handle = api.get(array, self.handle, index)
        return value

    def put(self, array: Handle, index: int, value: Handle) -> None:
        api.set(array, self.handle, index, value)

    def float_of(self, number: Handle) -> float:
        value: float = api.number(number)
        return value

    def bytes_of(self, value: Handle) -> bytes:
        """The content of an ArrayBuffer, or a string as UTF-8."""
        if api.is_buffer(value):
            return ctypes.string_at(api.buffer_data(value), api.buffer_length(value))
        size = api.utf8_length(value, self.isolate)
        data = bytes(size)  # V8 fills it in place, before anything else can see it.
        api.write_utf8(value, self.isolate, data, size, abi.REPLACE_LONE_SURROGATES, None)
        return data

    def is_proxy(self, value: Handle) -> bool:
        return bool(api.is_proxy(value))

    def is_promise(self, value: Handle) -> bool:
        return bool(api.is_promise(value))

    def peek_promise(self, promise: Handle) -> tuple[Handle | None, int]:
        """Its value or reason if it has one, and its state: 0 for pending, 1 fulfilled and 2 rejected."""
        state = api.promise_state(promise)
        if state == abi.PROMISE_PENDING:
            return None, state
        return api.promise_result(promise), state

    def peek_entries(self, iterator: Handle) -> tuple[Handle | None, bool]:
        """An array of the items that are left, and whether they alternate between keys and values."""
        are_pairs = ctypes.c_bool()
        entries = api.preview_entries(iterator, ctypes.byref(are_pairs))
        return entries, are_pairs.value

    # Running code.

    def call(self, function: Handle, *arguments: Handle) -> Handle | None:
        array = (P * len(arguments))(*arguments)
        result: Handle | None = api.call(function, self.handle, function, len(arguments), array)
        return result

    def evaluate(self, source: Handle, name: bytes, line_offset: int = 0) -> Handle | None:
        origin = abi.ScriptOrigin(name=self.text(name), line_offset=line_offset)
        script = api.compile(self.handle, source, ctypes.byref(origin))
        return api.run(script, self.handle) if script else None

    def create_cache(self, source: Handle, name: bytes) -> CodeCache | None:
        """Compile all of a script. V8 accepts the code only in isolates from this one's snapshot."""
        script = self._compile(source, name, abi.EAGER_COMPILE, cache=None)
        return CodeCache(api.create_cache(api.unbound_script(script))) if script else None

    def evaluate_cached(self, source: Handle, name: bytes, cache: CodeCache) -> Handle | None:
        script = self._compile(source, name, abi.CONSUME_CODE_CACHE, cache)
        return api.run(script, self.handle) if script else None

    def _compile(self, source: Handle, name: bytes, options: int, cache: CodeCache | None) -> Handle | None:
        described = abi.ScriptSource(text=source, name=self.text(name), cache=cache)
        script: Handle | None = api.compile_source(self.handle, ctypes.byref(described), options, 0)
        return script

    @contextmanager
    def catching(self) -> Iterator[TryCatch]:
        caught = TryCatch(self.handle)
        api.begin_try(caught.memory, self.isolate)
        try:
            yield caught
        finally:
            api.end_try(caught.memory)

    def run_microtasks(self) -> None:
        api.run_microtasks(self.isolate)

    def run_tasks(self) -> bool:
        """Do what V8 has put off, such as finalizers, and return whether there was anything."""
        platform = api.platform()
        ran = False
        while api.run_task(platform, self.isolate, False):
            ran = True
        return ran

    # Controlling the isolate. Each callback comes from the matching function in `callbacks`.

    def on_rejection(self, callback: object) -> None:
        api.on_rejection(self.isolate, callback)

    def on_out_of_memory(self, callback: object) -> None:
        api.on_out_of_memory(self.isolate, callback)

    def interrupt(self, callback: object) -> None:
        """Have running JavaScript call back soon. Only this method may be used in a signal handler."""
        api.interrupt(self.isolate, callback, None)

    def follow_time_zone(self) -> None:
        """Have `Date` and `Intl` read the process's time zone again."""
        api.time_zone_changed(self.isolate, abi.REDETECT_TIME_ZONE)
