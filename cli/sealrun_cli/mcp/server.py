"""MCP's two tool methods, as calls of the server. Only masked text is ever put in a reply."""

import json
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext

from sealrun import AsyncClient
from sealrun.errors import SealrunError
from sealrun.runner.v1.tool_service_pb2 import Tool
from sealrun_cli.mcp import run_code
from sealrun_cli.mcp.images import shown_images
from sealrun_cli.mcp.run_code import RunCode

Context = ServerRequestContext[Any, Any]


def _listed(tool: Tool) -> types.Tool:
    schema = json.loads(tool.schema_json)["function"]["parameters"]
    # Many clients take only objects here, and would refuse the whole list over one `true`.
    schema["properties"] = {
        name: {} if each is True else {"not": {}} if each is False else each
        for name, each in schema["properties"].items()
    }
    return types.Tool(
        name=tool.name, title=tool.title or None, description=tool.model_description, input_schema=schema
    )


def _explained(error: SealrunError) -> str:
    """The message is cut at a kilobyte; the violations reach further."""
    faults = (f"- {field}: {description}" for field, description in error.violations)
    if error.reason != "INVALID_TOOL_ARGUMENTS":
        return error.message
    return "\n".join([error.message.partition("\n")[0], *faults])


def build_server(client_of: Callable[[Context], AsyncClient], extra: RunCode | None) -> Server[Any]:
    async def list_tools(context: Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        try:  # In one page, since some clients never ask for a second.
            tools = {each.name: _listed(each) async for each in client_of(context).tools.list()}
        except SealrunError as error:
            if not (extra and error.reason == "SCOPE_MISSING"):
                raise MCPError(types.INTERNAL_ERROR, error.message) from None
            tools = {}
        if extra:
            tools[run_code.NAME] = types.Tool(
                name=run_code.NAME, description=extra.description, input_schema=run_code.SCHEMA
            )
        return types.ListToolsResult(tools=list(tools.values()))

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        client, arguments = client_of(context), params.arguments or {}
        try:
            if extra and params.name == run_code.NAME:
                outcome = await extra(client, arguments)
                text = run_code.report(outcome)
            else:
                outcome = await client.tools.call(params.name, arguments)
                text = outcome.model_text
            images = await shown_images(client, outcome)
        except SealrunError as error:
            if error.reason == "TOOL_NOT_FOUND":
                raise MCPError(types.INVALID_PARAMS, error.message) from None
            # As a result, so that the model gets to read it.
            return types.CallToolResult(content=[types.TextContent(text=_explained(error))], is_error=True)
        return types.CallToolResult(content=[types.TextContent(text=text), *images], is_error=not outcome.ok)

    return Server(
        "sealrun",
        version=version("sealrun"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
