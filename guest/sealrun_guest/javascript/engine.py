"""Fresh V8 isolates, made from a snapshot that holds our runtime and has never seen a step."""

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import v8
from .v8 import NO_OPTIONS, P, api

Handle = int  # A JavaScript value, valid until the callback that got it returns.

HERE = Path(__file__).parent
# The slots of the array through which `isolate/host.js` and this module talk.
OPERATION, ARGUMENT, REPLY, ON_REJECTION, RUN = range(5)
_EXPLICIT_MICROTASKS = 0
_REPLACE_LONE_SURROGATES = 2
_KEEP_BYTECODE = 1
_UNINITIALIZED = 1
_REDETECT = 1


@functools.cache
def module_source(path: str) -> bytes:
    """One of our CommonJS files, as a function expression."""
    return b'(function (module, require) {"use strict";%b\n})' % (HERE / path).read_bytes()


class BufferBudget:
    """V8's allocator of ArrayBuffers, with a limit: they lie outside the heap and its limit.

    When an allocation is refused, V8 collects garbage and asks again before it throws.
    """

    def __init__(self) -> None:
        self.limit = self._used = 0
        self.address: int = api.new_allocator()
        table_pointer = P.from_address(self.address)
        # The virtual methods: two destructors, Allocate, AllocateUninitialized, Free and two more.
        self._table = (P * 7).from_buffer_copy((P * 7).from_address(table_pointer.value or 0))
        self._real_allocate, self._real_free = v8.Allocate(self._table[2] or 0), v8.Free(self._table[4] or 0)
        allocate = v8.Allocate(self._allocate)  # Always zeroed, so no earlier step's bytes come back.
        self._methods = (allocate, allocate, v8.Free(self._free))
        self._table[2:5] = [ctypes.cast(method, P).value for method in self._methods]
        table_pointer.value = ctypes.addressof(self._table)

    def _allocate(self, this: int, size: int) -> int | None:
        data: int | None = self._real_allocate(this, size) if self._used + size <= self.limit else None
        if data:
            self._used += size
        return data

    def _free(self, this: int, data: int, size: int) -> None:
        self._used -= size
        self._real_free(this, data, size)


class Context:
    """A JavaScript world in an isolate, with our runtime in it, and the values that cross its border."""

    def __init__(self, isolate: int) -> None:
        self.isolate = isolate
        self.handle: Handle = api.new_context(isolate, *NO_OPTIONS)
        self.mailbox: Handle = 0
        api.enter_context(self.handle)

    def connect(self, callback: object) -> None:
        """Give the runtime its one way out. It removes the door that this comes through."""
        door = api.get(api.global_object(self.handle), self.handle, 0)
        self.mailbox = self.call(door, api.new_function(self.handle, callback, None, 0, 0, 0))

    def call(self, function: Handle, *arguments: Handle) -> Handle:
        array = (P * len(arguments))(*arguments)
        result: Handle = api.call(function, self.handle, function, len(arguments), array)
        return result

    def take(self, slot: int) -> Handle:
        value: Handle = api.get(self.mailbox, self.handle, slot)
        return value

    def item(self, array: Handle, index: int) -> Handle:
        value: Handle = api.get(array, self.handle, index)
        return value

    def put(self, array: Handle, index: int, value: Handle) -> None:
        api.set(array, self.handle, index, value)

    def number(self, value: float) -> Handle:
        number: Handle = api.new_number(self.isolate, value)
        return number

    def text(self, utf8: bytes) -> Handle:
        string: Handle | None = api.new_string(self.isolate, utf8, 0, len(utf8))
        if not string:
            raise MemoryError
        return string

    def buffer(self, data: bytes) -> Handle:
        buffer: Handle = api.new_buffer(self.isolate, len(data), _UNINITIALIZED)
        if data:
            ctypes.memmove(api.buffer_data(buffer), data, len(data))
        return buffer

    def bytes_of(self, value: Handle) -> bytes:
        """The content of an ArrayBuffer, or a string as UTF-8."""
        if api.is_buffer(value):
            return ctypes.string_at(api.buffer_data(value), api.buffer_length(value))
        size = api.utf8_length(value, self.isolate)
        data = bytes(size)  # Filled in place, before anything else can see it.
        api.write_utf8(value, self.isolate, data, size, _REPLACE_LONE_SURROGATES, None)
        return data

    def evaluate(self, source: Handle, name: bytes, line_offset: int = 0) -> Handle | None:
        origin = v8.ScriptOrigin(self.text(name), line_offset)
        script = api.compile(self.handle, source, ctypes.byref(origin))
        return api.run(script, self.handle) if script else None

    def load(self, path: str) -> Handle:
        function = self.evaluate(self.text(module_source(path)), b"sealrun:" + path.encode())
        return function or self.number(0)  # Only when the stack is full; V8 then throws.

    @contextmanager
    def catching(self) -> Iterator[object]:
        frame = (P * 16)()
        api.begin_try(frame, self.isolate)
        try:
            yield frame
        finally:
            api.end_try(frame)


def _open_handle_scope(isolate: int) -> None:
    scope = v8.HandleScopeData.from_address(isolate + v8.HandleScopeData.OFFSET)
    if scope.next or scope.limit or scope.level:
        raise RuntimeError("This build of V8 lays out its isolates in an unknown way.")
    scope.level = 1


def _close_handle_scope(isolate: int) -> None:
    scope = v8.HandleScopeData.from_address(isolate + v8.HandleScopeData.OFFSET)
    scope.next, scope.limit, scope.level = None, None, 0
    api.free_handles(isolate)


class Factory:
    """Makes isolates. There is one in a process, after `v8.load`."""

    def __init__(self, preloaded: list[str], rehearse: Callable[[Context], None]) -> None:
        """`rehearse` runs a sample in a world that is thrown away, to get the usual functions compiled."""
        self._platform = api.platform()
        self._buffers = BufferBudget()
        self._buffers.limit = 1 << 20
        self._params = v8.CreateParams()
        api.init_params(ctypes.byref(self._params))
        self._params.allocator = self._buffers.address
        self._snapshot = self._take_snapshot(preloaded, rehearse)
        self._params.snapshot = ctypes.addressof(self._snapshot)
        # Isolates share V8's constants, which it unpacks anew whenever there is no isolate at all.
        self._keeper = api.new_isolate(ctypes.byref(self._params))

    def _take_snapshot(self, preloaded: list[str], rehearse: Callable[[Context], None]) -> v8.StartupData:
        creator = (P * 8)()
        api.init_creator(creator, ctypes.byref(self._params))
        isolate = api.creator_isolate(creator)
        api.microtask_policy(isolate, _EXPLICIT_MICROTASKS)
        _open_handle_scope(isolate)
        for is_rehearsal in (True, False):
            context = Context(isolate)
            modules = [
                part for path in preloaded for part in (context.text(path.encode()), context.load(path))
            ]
            if not context.call(
                context.load("isolate/boot.js"), context.number(0), context.number(0), *modules
            ):
                raise RuntimeError("The isolate's runtime failed to load.")
            if is_rehearsal:
                rehearse(context)
            api.exit_context(context.handle)
        api.keep_context(creator, context.handle, *NO_OPTIONS)
        _close_handle_scope(isolate)
        snapshot: v8.StartupData = api.create_blob(creator, _KEEP_BYTECODE)
        api.drop_tasks(self._platform, isolate)
        api.end_creator(creator)
        return snapshot

    def open(self, memory_bytes: int) -> Context:
        self._buffers.limit = memory_bytes
        api.size_heap(self._params.constraints, 0, memory_bytes)
        isolate = api.new_isolate(ctypes.byref(self._params))
        api.enter_isolate(isolate)
        api.microtask_policy(isolate, _EXPLICIT_MICROTASKS)
        _open_handle_scope(isolate)
        return Context(isolate)

    def close(self, context: Context) -> None:
        api.exit_context(context.handle)
        _close_handle_scope(context.isolate)
        api.exit_isolate(context.isolate)
        api.drop_tasks(self._platform, context.isolate)
        api.dispose_isolate(context.isolate)

    def run_tasks(self, context: Context) -> bool:
        """Do what V8 has put off, such as finalizers. Was there anything?"""
        ran = False
        while api.run_task(self._platform, context.isolate, False):
            ran = True
        return ran


def follow_time_zone(context: Context) -> None:
    api.time_zone_changed(context.isolate, _REDETECT)
