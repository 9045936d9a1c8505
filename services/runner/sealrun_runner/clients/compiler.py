"""Compiled programs, cached by tenant, code and names."""

import hashlib
from collections import OrderedDict

from sealrun.compiler.v1.compiler_pb2 import CompileRequest, CompileResponse
from sealrun_base.identity import Call
from sealrun_base.peers import Peer
from sealrun_base.settings import MIB

_CACHE_BYTES = 32 * MIB
_ENTRY_OVERHEAD_BYTES = 1024
_COMPILE_SECONDS = 120


class Programs:
    def __init__(self, compiler: Peer) -> None:
        self._compiler = compiler
        self._cache: OrderedDict[tuple[str, bytes], CompileResponse] = OrderedDict()
        self._bytes = 0

    async def compile(self, call: Call, request: CompileRequest) -> CompileResponse:
        """The response is shared: don't change it."""
        key = (call.tenant, hashlib.sha256(request.SerializeToString()).digest())
        if (found := self._cache.get(key)) is not None:
            self._cache.move_to_end(key)
            return found
        compiled = await self._compiler.call(
            "Compile", request, CompileResponse, tenant=call.tenant, timeout=call.time_left(_COMPILE_SECONDS)
        )
        # A compiler that crashed or ran out of time may do better on the next try.
        lasting = not any(each.reason.startswith("COMPILER_") for each in compiled.diagnostics)
        if lasting and key not in self._cache:
            self._cache[key] = compiled
            self._bytes += compiled.ByteSize() + _ENTRY_OVERHEAD_BYTES
            while self._bytes > _CACHE_BYTES:
                self._bytes -= self._cache.popitem(last=False)[1].ByteSize() + _ENTRY_OVERHEAD_BYTES
        return compiled
