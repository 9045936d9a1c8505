"""Turns a step's displays into the lines that carry E2B's results."""

import asyncio
import base64
import contextlib
import json
from collections.abc import Mapping
from typing import Any

from google.protobuf.empty_pb2 import Empty

from sealrun.runner.v1.outcome_pb2 import Display, DisplayFormat
from sealrun.runner.v1.value_service_pb2 import (
    DeleteValueRequest,
    DownloadValueRequest,
    DownloadValueResponse,
)
from sealrun_base.settings import KIB
from sealrun_gateway.services import Caller

_FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "text/latex": "latex",
    "application/json": "json",
    "application/javascript": "javascript",
    "application/vnd.e2b.data+json": "data",
    "application/vnd.e2b.chart+json": "chart",
}
_SMALL_BYTES = 64 * KIB  # More than this is converted off the event loop.


def line(kind: str, **fields: object) -> bytes:
    """In ASCII, since the Python SDK also ends a line at U+2028 and its like."""
    return json.dumps({"type": kind, **fields}, separators=(",", ":")).encode() + b"\n"


def _value(media_type: str, content: bytes) -> object:
    if media_type.endswith(("/json", "+json")):
        try:
            return json.loads(content, parse_constant=lambda _: None)
        except (ValueError, RecursionError):  # Code can show any text under any type.
            return content.decode(errors="replace")
    if media_type.startswith("text/") or media_type.endswith(("xml", "/javascript")):
        return content.decode(errors="replace")
    return base64.b64encode(content).decode()


def _result_line(contents: Mapping[str, bytes], is_main_result: bool) -> bytes:
    fields: dict[str, Any] = {}
    for media_type, content in contents.items():
        if media_type in _FIELDS:
            fields[_FIELDS[media_type]] = _value(media_type, content)
        else:
            fields.setdefault("extra", {})[media_type] = _value(media_type, content)
    text = fields.get("text", "")
    if len(text) >= 2 and text[0] == text[-1] and text[0] in "'\"":
        fields["text"] = text[1:-1]
    return line("result", is_main_result=is_main_result, **fields)


async def _content(caller: Caller, shown: DisplayFormat) -> bytes:
    if not shown.HasField("file"):
        return shown.data or shown.text.encode()
    id = shown.file.id
    replies = caller.stream("ValueService.DownloadValue", DownloadValueRequest(id=id), DownloadValueResponse)
    async with contextlib.aclosing(replies):
        chunks = [each.chunk async for each in replies]
    # Nobody else learns its id, so it would only fill the tenant's storage.
    await caller.call("ValueService.DeleteValue", DeleteValueRequest(id=id), Empty)
    return b"".join(chunks)


async def result_line(caller: Caller, display: Display) -> bytes:
    contents = {each.media_type: await _content(caller, each) for each in display.formats}
    if sum(map(len, contents.values())) <= _SMALL_BYTES:
        return _result_line(contents, display.is_result)
    return await asyncio.to_thread(_result_line, contents, display.is_result)
