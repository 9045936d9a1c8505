"""Fixes the versions of a tool's packages."""

from collections.abc import Sequence

from sealrun.builder.v1.builder_pb2 import ResolveRequest
from sealrun.runner.v1.tool_service_pb2 import Tool
from sealrun.type.v1.uses_pb2 import Uses
from sealrun_base.identity import Call
from sealrun_runner.clients.builder import BuilderClient


async def lock_versions(
    builder: BuilderClient, call: Call, tool: Tool, imports: Sequence[str], uses: Uses
) -> None:
    """Fill in the tool's `locked_dependencies` and `npm_lock`."""
    if not (tool.dependencies or imports or uses.ByteSize() or tool.runtime_version):
        return
    request = ResolveRequest(
        language=tool.language,
        dependencies=tool.dependencies,
        imports=imports,
        uses=uses,
        runtime_version=tool.runtime_version,
        pin=True,
    )
    locked = await builder.resolve(call, request)
    tool.locked_dependencies.extend(locked.pins)
    tool.npm_lock = locked.npm_lock
    if locked.pins:
        # Build the very image that calls will ask for, so that the first is quick and a failure shows now.
        request.pin = False
        request.dependencies[:] = locked.pins
        request.npm_lock = locked.npm_lock
        await builder.resolve(call, request)
