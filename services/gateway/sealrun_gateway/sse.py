"""Server-sent events. Each event's data is JSON on one line, so no text can end or forge an event."""

import contextlib
import re
from collections.abc import AsyncGenerator

import msgspec
from starlette.requests import Request

from sealrun_base.errors import ServiceError
from sealrun_gateway.errors import error_body
from sealrun_gateway.exchange import Stream

MEDIA_TYPE = "text/event-stream"
HEARTBEAT = b": heartbeat\n\n"
_ACCEPTED = re.compile(r"text/event-stream(?!\s*;\s*q=0(?:\.0*)?\s*(?:,|$))")  # `q=0` means "not this".


def is_wanted(request: Request) -> bool:
    return _ACCEPTED.search(request.headers.get("accept", "").lower()) is not None


def event(name: str, data: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), msgspec.json.encode(data))


async def _ending_in_any_error(events: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    has_begun = False
    async with contextlib.aclosing(events):
        try:
            async for each in events:
                has_begun = True
                yield each
        except ServiceError as error:
            if not has_begun:
                raise
            yield event("error", error_body(error))


def response(events: AsyncGenerator[bytes, None]) -> Stream:
    """A failure before the first event is an error response, and a later one is the event `error`."""
    return Stream(_ending_in_any_error(events), MEDIA_TYPE)
