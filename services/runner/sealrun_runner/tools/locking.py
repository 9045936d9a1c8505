"""Fixes the versions of a tool's packages."""

from collections.abc import Sequence

from sealrun.builder.v1.builder_pb2 import ResolveRequest
from sealrun.runner.v1.tool_service_pb2 import Tool
from sealrun_base.identity import Call
from sealrun_runner.clients.builder import BuilderClient


async def lock_versions(builder: BuilderClient, call: Call, tool: Tool, imports: Sequence[str]) -> list[str]:
    if not (tool.dependencies or imports):
        return []
    request = ResolveRequest(
        language=tool.language, dependencies=tool.dependencies, imports=imports, pin=True
    )
    pins = list((await builder.resolve(call, request)).pins)
    if pins:
        # Build the very image that calls will ask for, so that the first is quick and a failure shows now.
        await builder.resolve(
            call, ResolveRequest(language=tool.language, dependencies=pins, imports=imports)
        )
    return pins
