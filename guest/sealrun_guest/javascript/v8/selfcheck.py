"""Checks at start-up that V8 lays out its structures as `abi` says.

A build can have the right version and symbols and still differ, as on another platform. Each check uses a
layout and compares what happens with a known answer. A layout that is far off may crash the process instead,
which is also before any step has run.
"""

import ctypes
from collections.abc import Callable

from . import abi
from .abi import api
from .callbacks import rejection_callback
from .context import Context, Handle, Position
from .isolates import Factory, handle_scope

_MEMORY_BYTES = 32 << 20
_BUFFER_BYTES = 4096
_FILLER = b"\xa5"
_GUARD = _FILLER * 1024
_NAME = b"selfcheck.js"


def _require(holds: object, layout: str) -> None:
    if not holds:
        raise abi.UnknownBuildError(f"This V8 lays out {layout} in an unknown way.")


def _stays_within(size: int, write: Callable[[int], object]) -> bool:
    """Whether `write`, given an address, changes nothing beyond `size` bytes from there."""
    memory = ctypes.create_string_buffer(bytes(size) + _GUARD, size + len(_GUARD))
    write(ctypes.addressof(memory))
    return memory.raw[size:] == _GUARD


def check_before_first_isolate() -> None:
    _require(_stays_within(ctypes.sizeof(abi.CreateParams), api.init_params), "CreateParams")
    _require(
        _stays_within(abi.CreateParams.constraints.size, lambda at: api.size_heap(at, 0, _MEMORY_BYTES)),
        "ResourceConstraints",
    )


def check_in_isolate(factory: Factory) -> None:
    context = factory.open(_MEMORY_BYTES)
    try:
        _check_handle_scope(context)
        _check_opaque_sizes(context)
        _check_script_origin(context)
        _check_code_cache(context)
        _check_rejections(context)
        _check_serializer(context)
        _check_allocator(context, factory)
    finally:
        factory.close(context)
    _require(factory.buffers.used == 0, "ArrayBuffer::Allocator")


def _evaluate(context: Context, source: str) -> Handle:
    value = context.evaluate(context.text(source.encode()), _NAME)
    if not value:
        raise abi.UnknownBuildError(f"This V8 failed to run `{source}`.")
    return value


def _check_handle_scope(context: Context) -> None:
    """A new handle takes the scope's next slot."""
    handle = context.number(0.5)
    scope = handle_scope(context.isolate)
    _require(scope.next == handle + abi.WORD_BYTES and scope.level == 1, "HandleScopeData")


def _check_opaque_sizes(context: Context) -> None:
    def try_catch(address: int) -> None:
        api.begin_try(address, context.isolate)
        api.end_try(address)

    def serializer(address: int) -> None:
        api.init_serializer(address, context.isolate)
        api.end_serializer(address)

    def deserializer(address: int) -> None:
        api.init_deserializer(address, context.isolate, None, 0)
        api.end_deserializer(address)

    _require(_stays_within(ctypes.sizeof(abi.TryCatch), try_catch), "TryCatch")
    _require(_stays_within(ctypes.sizeof(abi.ValueSerializer), serializer), "ValueSerializer")
    _require(_stays_within(ctypes.sizeof(abi.ValueDeserializer), deserializer), "ValueDeserializer")


def _check_script_origin(context: Context) -> None:
    with context.catching() as caught:
        context.evaluate(context.text(b"\n  )"), _NAME, line_offset=40)
        _require(caught.position() == Position(line=42, column=3), "ScriptOrigin or Maybe<int>")
    _require(_NAME in context.bytes_of(_evaluate(context, "new Error().stack")), "ScriptOrigin")


def _check_code_cache(context: Context) -> None:
    source = context.text(b"`${new Error().stack}`")
    cache = context.create_cache(source, _NAME)
    stack = cache and context.evaluate_cached(source, _NAME, cache)
    _require(stack and _NAME + b":1:4" in context.bytes_of(stack), "ScriptCompiler::Source")
    # V8 marks a cache as rejected when it is offered for other source, but only if it found the cache.
    if cache:
        data = abi.CachedData.from_address(cache)
        was_accepted = not data.rejected
        context.evaluate_cached(context.text(b"0"), _NAME, cache)
        _require(was_accepted and data.rejected, "ScriptCompiler::Source or CachedData")


def _check_rejections(context: Context) -> None:
    heard: list[tuple[bool, float | None]] = []

    def hear(promise: Handle, reason: Handle | None) -> None:
        heard.append((context.is_promise(promise), context.float_of(reason) if reason else None))

    callback = rejection_callback(hear)
    context.on_rejection(callback)
    _evaluate(context, "Promise.reject(7).catch(() => {})")
    context.on_rejection(abi.RejectionCallback())  # A null pointer, because `callback` is about to be freed.
    _require(heard == [(True, 7), (True, None)], "PromiseRejectMessage")


def _check_serializer(context: Context) -> None:
    copy = context.clone(context.text("é".encode()))
    _require(copy and context.bytes_of(copy) == "é".encode(), "ValueSerializer's results")
    function = _evaluate(context, "() => {}")
    with context.catching():
        _require(context.clone(function) is None, "Maybe<bool>")


def _check_allocator(context: Context, factory: Factory) -> None:
    """Both ways of allocating must be counted, or a step's buffers would have no limit."""
    before = factory.buffers.used
    _evaluate(context, f"globalThis.kept = new ArrayBuffer({_BUFFER_BYTES})")
    context.buffer(bytes(_BUFFER_BYTES))
    _require(factory.buffers.used == before + 2 * _BUFFER_BYTES, "ArrayBuffer::Allocator")
