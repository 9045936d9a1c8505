"""V8's embedding interface, called straight in the library that mini-racer ships.

mini-racer's own interface gives each isolate a thread, and has no snapshots, heap sizes or report of
unhandled rejections. Here everything runs on the calling thread, so a process may fork after `load`.
The names and layouts below belong to one build of V8, which `load` insists on.
"""

import ctypes
import sys
from ctypes import CFUNCTYPE, c_bool, c_char_p, c_double, c_int, c_size_t, c_uint32, c_void_p
from pathlib import Path
from types import SimpleNamespace
from typing import Any

VERSION = "14.4.258.23"
FLAGS = "--single-threaded --no-wasm-async-compilation --no-rehash-snapshot"

P = c_void_p  # A pointer, or a `Local` or `MaybeLocal` handle, which is passed like one.
# Empty optional arguments, some of them two words wide, which a calling convention may also pad.
NO_OPTIONS = (None,) * 11


class StartupData(ctypes.Structure):
    _fields_ = (("data", P), ("size", c_int))


class CreateParams(ctypes.Structure):
    _fields_ = (
        ("code_event_handler", P),
        ("constraints", c_size_t * 7),
        ("snapshot", P),
        ("counters", P * 3),
        ("allocator", P),
        ("rest", P * 16),
    )


class HandleScopeData(ctypes.Structure):
    """What the inline class `HandleScope`, which has no symbols, changes in its isolate."""

    OFFSET = 0x230
    _fields_ = (("next", P), ("limit", P), ("level", c_int))


class ScriptOrigin(ctypes.Structure):
    _fields_ = (
        ("name", P),
        ("line_offset", c_int),
        ("column_offset", c_int),
        ("options", c_int),
        ("script_id", c_int),
        ("rest", P * 2),
    )


class ScriptSource(ctypes.Structure):
    _fields_ = (
        ("text", P),
        ("name", P),
        ("line_offset", c_int),
        ("column_offset", c_int),
        ("options", c_int),
        ("source_map", P),
        ("host_options", P),
        ("cache", P),
        ("rest", P * 8),
    )


class Rejection(ctypes.Structure):
    UNHANDLED, HANDLED_LATER = 0, 1
    _fields_ = (("promise", P), ("event", c_int), ("value", P))


class MaybeInt(ctypes.Structure):
    _fields_ = (("present", c_bool), ("value", c_int))


class MaybeBool(ctypes.Structure):
    _fields_ = (("present", c_bool), ("value", c_bool))


class Serialized(ctypes.Structure):
    _fields_ = (("data", P), ("size", c_size_t))


FunctionCallback = CFUNCTYPE(None, P)
RejectionCallback = CFUNCTYPE(None, Rejection)
OutOfMemoryCallback = CFUNCTYPE(None, P, P)
InterruptCallback = CFUNCTYPE(None, P, P)
Allocate = CFUNCTYPE(P, P, c_size_t)
Free = CFUNCTYPE(None, P, P, c_size_t)

_CONTEXT = "NS_5LocalINS_7ContextEEE"
_SERIALIZERS = (
    "NS_31SerializeInternalFieldsCallbackENS_28SerializeContextDataCallbackENS_27SerializeAPIWrapperCallbackE"
)
# Our name: the symbol, its result, its arguments.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "version": ("mr_v8_version", c_char_p),
    "initialize": ("mr_init_v8", None, c_char_p, c_char_p),
    "platform": ("_ZN2v88internal2V818GetCurrentPlatformEv", P),
    "run_task": (
        "_ZN2v88platform15PumpMessageLoopEPNS_8PlatformEPNS_7IsolateENS0_19MessageLoopBehaviorE",
        *(c_bool, P, P, c_bool),
    ),
    "drop_tasks": ("_ZN2v88platform21NotifyIsolateShutdownEPNS_8PlatformEPNS_7IsolateE", None, P, P),
    "new_allocator": ("_ZN2v811ArrayBuffer9Allocator19NewDefaultAllocatorEv", P),
    "init_params": ("_ZN2v87Isolate12CreateParamsC1Ev", None, P),
    "size_heap": (
        "_ZN2v819ResourceConstraints29ConfigureDefaultsFromHeapSizeEmm",
        None,
        P,
        c_size_t,
        c_size_t,
    ),
    "init_creator": ("_ZN2v815SnapshotCreatorC1ERKNS_7Isolate12CreateParamsE", None, P, P),
    "creator_isolate": ("_ZN2v815SnapshotCreator10GetIsolateEv", P, P),
    "keep_context": (f"_ZN2v815SnapshotCreator17SetDefaultContextE{_CONTEXT}{_SERIALIZERS}", None, *[P] * 13),
    "create_blob": ("_ZN2v815SnapshotCreator10CreateBlobENS0_20FunctionCodeHandlingE", StartupData, P, c_int),
    "end_creator": ("_ZN2v815SnapshotCreatorD1Ev", None, P),
    "new_isolate": ("_ZN2v87Isolate3NewERKNS0_12CreateParamsE", P, P),
    "enter_isolate": ("_ZN2v87Isolate5EnterEv", None, P),
    "exit_isolate": ("_ZN2v87Isolate4ExitEv", None, P),
    "dispose_isolate": ("_ZN2v87Isolate7DisposeEv", None, P),
    "free_handles": ("_ZN2v88internal11HandleScope16DeleteExtensionsEPNS0_7IsolateE", None, P),
    "on_out_of_memory": (
        "_ZN2v87Isolate18SetOOMErrorHandlerEPFvPKcRKNS_10OOMDetailsEE",
        *(None, P, OutOfMemoryCallback),
    ),
    "on_rejection": (
        "_ZN2v87Isolate24SetPromiseRejectCallbackEPFvNS_20PromiseRejectMessageEE",
        *(None, P, RejectionCallback),
    ),
    "interrupt": ("_ZN2v87Isolate16RequestInterruptEPFvPS0_PvES2_", None, P, InterruptCallback, P),
    "microtask_policy": ("_ZN2v87Isolate19SetMicrotasksPolicyENS_16MicrotasksPolicyE", None, P, c_int),
    "run_microtasks": ("_ZN2v87Isolate26PerformMicrotaskCheckpointEv", None, P),
    "time_zone_changed": (
        "_ZN2v87Isolate39DateTimeConfigurationChangeNotificationENS0_17TimeZoneDetectionE",
        *(None, P, c_int),
    ),
    "new_context": (
        "_ZN2v87Context3NewEPNS_7IsolateEPNS_22ExtensionConfigurationENS_10MaybeLocalINS_14ObjectTemplateEEE"
        "NS5_INS_5ValueEEENS_33DeserializeInternalFieldsCallbackEPNS_14MicrotaskQueueE"
        "NS_30DeserializeContextDataCallbackENS_29DeserializeAPIWrapperCallbackE",
        *[P] * 13,
    ),
    "enter_context": ("_ZN2v87Context5EnterEv", None, P),
    "exit_context": ("_ZN2v87Context4ExitEv", None, P),
    "global_object": ("_ZN2v87Context6GlobalEv", P, P),
    "compile": (f"_ZN2v86Script7CompileE{_CONTEXT}NS1_INS_6StringEEEPNS_12ScriptOriginE", P, P, P, P),
    "run": (f"_ZN2v86Script3RunE{_CONTEXT}", P, P, P),
    "compile_source": (
        f"_ZN2v814ScriptCompiler7CompileE{_CONTEXT}PNS0_6SourceENS0_14CompileOptionsENS0_13NoCacheReasonE",
        *(P, P, P, c_int, c_int),
    ),
    "unbound_script": ("_ZN2v86Script16GetUnboundScriptEv", P, P),
    "create_cache": ("_ZN2v814ScriptCompiler15CreateCodeCacheENS_5LocalINS_13UnboundScriptEEE", P, P),
    "begin_try": ("_ZN2v88TryCatchC1EPNS_7IsolateE", None, P, P),
    "end_try": ("_ZN2v88TryCatchD1Ev", None, P),
    "caught": ("_ZNK2v88TryCatch9ExceptionEv", P, P),
    "caught_message": ("_ZNK2v88TryCatch7MessageEv", P, P),
    "message_line": (f"_ZNK2v87Message13GetLineNumberE{_CONTEXT}", MaybeInt, P, P),
    "message_column": ("_ZNK2v87Message14GetStartColumnEv", c_int, P),
    "new_function": (
        f"_ZN2v88Function3NewE{_CONTEXT}PFvRKNS_20FunctionCallbackInfoINS_5ValueEEEENS1_INS_4DataEEEi"
        "NS_19ConstructorBehaviorENS_14SideEffectTypeE",
        *(P, P, FunctionCallback, P, c_int, c_int, c_int),
    ),
    "call": (f"_ZN2v88Function4CallE{_CONTEXT}NS1_INS_5ValueEEEiPS5_", P, P, P, P, c_int, P),
    "get": (f"_ZN2v86Object3GetE{_CONTEXT}j", P, P, P, c_uint32),
    "set": (f"_ZN2v86Object3SetE{_CONTEXT}jNS1_INS_5ValueEEE", None, P, P, c_uint32, P),
    "new_number": ("_ZN2v86Number3NewEPNS_7IsolateEd", P, P, c_double),
    "number": ("_ZNK2v86Number5ValueEv", c_double, P),
    "new_string": (
        "_ZN2v86String11NewFromUtf8EPNS_7IsolateEPKcNS_13NewStringTypeEi",
        *(P, P, c_char_p, c_int, c_int),
    ),
    "utf8_length": ("_ZNK2v86String12Utf8LengthV2EPNS_7IsolateE", c_size_t, P, P),
    "write_utf8": ("_ZNK2v86String11WriteUtf8V2EPNS_7IsolateEPcmiPm", c_size_t, P, P, P, c_size_t, c_int, P),
    "is_promise": ("_ZNK2v85Value9IsPromiseEv", c_bool, P),
    "promise_state": ("_ZN2v87Promise5StateEv", c_int, P),
    "promise_result": ("_ZN2v87Promise6ResultEv", P, P),
    "preview_entries": ("_ZN2v86Object14PreviewEntriesEPb", P, P, P),
    "is_buffer": ("_ZNK2v85Value13IsArrayBufferEv", c_bool, P),
    "new_buffer": (
        "_ZN2v811ArrayBuffer3NewEPNS_7IsolateEmNS_30BackingStoreInitializationModeE",
        *(P, P, c_size_t, c_int),
    ),
    "buffer_data": ("_ZNK2v811ArrayBuffer4DataEv", P, P),
    "buffer_length": ("_ZNK2v811ArrayBuffer10ByteLengthEv", c_size_t, P),
    "is_proxy": ("_ZNK2v85Value7IsProxyEv", c_bool, P),
    "init_serializer": ("_ZN2v815ValueSerializerC1EPNS_7IsolateE", None, P, P),
    "write_header": ("_ZN2v815ValueSerializer11WriteHeaderEv", None, P),
    "write_value": (f"_ZN2v815ValueSerializer10WriteValueE{_CONTEXT}NS1_INS_5ValueEEE", MaybeBool, P, P, P),
    "release_written": ("_ZN2v815ValueSerializer7ReleaseEv", Serialized, P),
    "free_written": ("_ZN2v815ValueSerializer8Delegate16FreeBufferMemoryEPv", None, P, P),
    "end_serializer": ("_ZN2v815ValueSerializerD1Ev", None, P),
    "init_deserializer": ("_ZN2v817ValueDeserializerC1EPNS_7IsolateEPKhm", None, P, P, P, c_size_t),
    "read_header": (f"_ZN2v817ValueDeserializer10ReadHeaderE{_CONTEXT}", MaybeBool, P, P),
    "read_value": (f"_ZN2v817ValueDeserializer9ReadValueE{_CONTEXT}", P, P, P),
    "end_deserializer": ("_ZN2v817ValueDeserializerD1Ev", None, P),
}

api = SimpleNamespace()


def load(folder: Path) -> None:
    """Fill `api` from mini-racer's package folder, and start V8."""
    library = ctypes.PyDLL(str(folder / f"libmini_racer.{'dylib' if sys.platform == 'darwin' else 'so'}"))
    for name, (symbol, result, *arguments) in _FUNCTIONS.items():
        if not hasattr(library, symbol):
            raise RuntimeError(f"This mini-racer lacks {symbol}; install the version that sealrun pins.")
        function = library[symbol]
        function.restype, function.argtypes = result, arguments
        setattr(api, name, function)
    if (found := api.version().decode()) != VERSION:
        raise RuntimeError(
            f"This mini-racer has V8 {found}, not {VERSION}; install the one that sealrun pins."
        )
    api.initialize(FLAGS.encode(), bytes(folder / "icudtl.dat"))
