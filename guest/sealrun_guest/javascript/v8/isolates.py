"""Makes and disposes of isolates, each with a memory limit, and takes the snapshot that they start from."""

import ctypes
from collections.abc import Callable

from . import abi
from .abi import P, api
from .context import Context

_SNAPSHOT_BUFFER_BYTES = 1 << 20


class BufferBudget:
    """V8's allocator of ArrayBuffers, with a limit, because they lie outside the heap and its limit.

    When an allocation is refused, V8 collects garbage and asks again before it throws.
    """

    def __init__(self) -> None:
        self.limit = 0
        self.used = 0
        self.address: int = api.new_allocator()
        # The default allocator is given a copy of its table of virtual methods, with three of them replaced.
        table_pointer = P.from_address(self.address)
        original = abi.AllocatorMethods.from_address(table_pointer.value or 0)
        self._real_allocate = abi.Allocate(original[abi.ALLOCATE_SLOT] or 0)
        self._real_free = abi.Free(original[abi.FREE_SLOT] or 0)
        self._replacements = {
            abi.ALLOCATE_SLOT: abi.Allocate(self._allocate),
            # This memory is zeroed too, so that no earlier step's bytes come back.
            abi.ALLOCATE_UNINITIALIZED_SLOT: abi.Allocate(self._allocate),
            abi.FREE_SLOT: abi.Free(self._free),
        }
        self._table = abi.AllocatorMethods.from_buffer_copy(original)
        for slot, method in self._replacements.items():
            self._table[slot] = ctypes.cast(method, P).value
        table_pointer.value = ctypes.addressof(self._table)

    def _allocate(self, this: int, size: int) -> int | None:
        if self.used + size > self.limit:
            return None
        data: int | None = self._real_allocate(this, size)
        if data:
            self.used += size
        return data

    def _free(self, this: int, data: int, size: int) -> None:
        self.used -= size
        self._real_free(this, data, size)


def handle_scope(isolate: int) -> abi.HandleScopeData:
    return abi.HandleScopeData.from_address(isolate + abi.HandleScopeData.OFFSET)


def _open_handle_scope(isolate: int) -> None:
    scope = handle_scope(isolate)
    if scope.next or scope.limit or scope.level:
        raise abi.UnknownBuildError("This V8 lays out HandleScopeData in an unknown way.")
    scope.level = 1


def _close_handle_scope(isolate: int) -> None:
    scope = handle_scope(isolate)
    scope.next = None
    scope.limit = None
    scope.level = 0
    api.free_handles(isolate)


class Factory:
    """Makes isolates, of which one may be open at a time. A process has one factory, from `start`."""

    def __init__(self) -> None:
        self.buffers = BufferBudget()
        self._platform = api.platform()
        self._params = abi.CreateParams()
        api.init_params(ctypes.byref(self._params))
        self._params.allocator = self.buffers.address

    def take_snapshot(self, populate: Callable[[Context], None], warm_up: Callable[[Context], None]) -> None:
        """Have every later isolate start with what `populate` puts into a context.

        `warm_up` runs in another populated context, which is thrown away. The snapshot keeps the bytecode
        that it caused V8 to compile, and none of its state.
        """
        self.buffers.limit = _SNAPSHOT_BUFFER_BYTES
        params = abi.CreateParams()
        api.init_params(ctypes.byref(params))
        params.allocator = self.buffers.address
        creator = abi.SnapshotCreator()
        api.init_creator(creator, ctypes.byref(params))
        isolate = api.creator_isolate(creator)
        api.microtask_policy(isolate, abi.EXPLICIT_MICROTASKS)
        _open_handle_scope(isolate)

        discarded = Context(isolate)
        populate(discarded)
        warm_up(discarded)
        api.exit_context(discarded.handle)

        kept = Context(isolate)
        populate(kept)
        api.exit_context(kept.handle)
        api.keep_context(creator, kept.handle, *abi.NO_OPTIONS)

        _close_handle_scope(isolate)
        self._snapshot: abi.StartupData = api.create_blob(creator, abi.KEEP_BYTECODE)
        api.drop_tasks(self._platform, isolate)
        api.end_creator(creator)
        params.snapshot = ctypes.addressof(self._snapshot)
        self._params = params
        # Isolates share V8's constants, which it unpacks anew whenever there is no isolate at all.
        # This isolate is never used, and only keeps them unpacked.
        api.new_isolate(ctypes.byref(params))

    def open(self, memory_bytes: int) -> Context:
        """The heap and the ArrayBuffers may each take `memory_bytes`."""
        self.buffers.limit = memory_bytes
        api.size_heap(self._params.constraints, 0, memory_bytes)
        isolate = api.new_isolate(ctypes.byref(self._params))
        api.enter_isolate(isolate)
        api.microtask_policy(isolate, abi.EXPLICIT_MICROTASKS)
        _open_handle_scope(isolate)
        return Context(isolate)

    def renew(self, context: Context) -> Context:
        """A new context in the same isolate, for less than half of what a new isolate costs."""
        api.exit_context(context.handle)
        api.detach_context(context.handle)  # V8 then drops the microtasks that it left behind.
        _close_handle_scope(context.isolate)
        _open_handle_scope(context.isolate)
        return Context(context.isolate)

    def close(self, context: Context) -> None:
        api.exit_context(context.handle)
        _close_handle_scope(context.isolate)
        api.exit_isolate(context.isolate)
        api.drop_tasks(self._platform, context.isolate)
        api.dispose_isolate(context.isolate)
