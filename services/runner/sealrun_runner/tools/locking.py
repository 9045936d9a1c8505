"""Fixes the versions of a tool's packages."""

import contextlib
from collections.abc import Sequence

from sealrun.builder.v1.builder_pb2 import ResolveRequest, ResolveResponse
from sealrun.runner.v1.tool_service_pb2 import Tool
from sealrun_base.errors import Unavailable
from sealrun_base.identity import Call
from sealrun_base.peers import Peer

_RESOLVE_SECONDS = 3600  # A build's own limit, and its wait in the queue, end sooner.


async def _pins(builder: Peer, call: Call, request: ResolveRequest) -> list[str]:
    timeout = call.time_left(_RESOLVE_SECONDS)
    replies = builder.stream("Resolve", request, ResolveResponse, tenant=call.tenant, timeout=timeout)
    async with contextlib.aclosing(replies):
        async for reply in replies:
            if reply.HasField("image"):
                return list(reply.pins)
    raise Unavailable("PEER_UNAVAILABLE", "The builder stopped before it named an image.")


async def lock_versions(builder: Peer, call: Call, tool: Tool, imports: Sequence[str]) -> list[str]:
    if not (tool.dependencies or imports):
        return []
    request = ResolveRequest(
        language=tool.language, dependencies=tool.dependencies, imports=imports, pin=True
    )
    if pins := await _pins(builder, call, request):
        # Builds the very image that calls ask for, so that the first is quick and a failure shows now.
        await _pins(builder, call, ResolveRequest(language=tool.language, dependencies=pins, imports=imports))
    return pins
