"""The client of the compiler service. Programs are cached by tenant, code and names."""

import hashlib

from cachetools import LRUCache

from sealrun.compiler.v1.compiler_pb2 import CompileRequest, CompileResponse
from sealrun_base.identity import Call
from sealrun_base.peers import Peer
from sealrun_base.settings import MIB

_CACHE_BYTES = 32 * MIB
_ENTRY_OVERHEAD_BYTES = 1024
_COMPILE_SECONDS = 120


def _cached_bytes(compiled: CompileResponse) -> int:
    return compiled.ByteSize() + _ENTRY_OVERHEAD_BYTES


class CompilerClient:
    def __init__(self, compiler: Peer) -> None:
        self._compiler = compiler
        self._cache: LRUCache[tuple[str, bytes], CompileResponse] = LRUCache(_CACHE_BYTES, _cached_bytes)

    async def compile(self, call: Call, request: CompileRequest) -> CompileResponse:
        """The response is shared with other steps, so don't change it."""
        key = (call.tenant, hashlib.sha256(request.SerializeToString()).digest())
        if (found := self._cache.get(key)) is not None:
            return found
        compiled = await self._compiler.call(
            "Compile", request, CompileResponse, tenant=call.tenant, timeout=call.time_left(_COMPILE_SECONDS)
        )
        # A compiler that crashed or ran out of time may do better on the next try.
        compiler_failed = any(each.reason.startswith("COMPILER_") for each in compiled.diagnostics)
        if not compiler_failed and _cached_bytes(compiled) <= _CACHE_BYTES:
            self._cache[key] = compiled
        return compiled
