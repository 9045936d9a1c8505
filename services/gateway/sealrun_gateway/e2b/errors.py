"""Failures in the shapes from which E2B's SDKs choose their exceptions."""

import functools
import math
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from sealrun_base.errors import ServiceError, Unavailable, Unimplemented
from sealrun_gateway.errors import error_response, http_status

Endpoint = Callable[[Request], Awaitable[Response]]
ErrorShape = Callable[[ServiceError], Response]

_ENDED = frozenset({"SESSION_NOT_FOUND", "SESSION_CLOSED", "SESSION_EXPIRED", "SESSION_LOST"})
# The SDKs look for the words "was not found".
_GONE_MESSAGE = "The sandbox was not found: it was killed, timed out or lost its machine"


def not_offered(what: str, instead: str = "") -> Unimplemented:
    return Unimplemented("NOT_OFFERED", f"sealrun doesn't offer {what}. {instead}".strip())


def refusing(admit: Callable[[Request], Awaitable[object]], what: str, instead: str = "") -> Endpoint:
    async def refuse(request: Request) -> Response:
        await admit(request)
        raise not_offered(what, instead)

    return refuse


def is_gone(error: ServiceError) -> bool:
    return error.reason in _ENDED


def _status_and_message(error: ServiceError, gone_status: int) -> tuple[int, str]:
    if is_gone(error):
        return gone_status, _GONE_MESSAGE
    return 507 if error.reason == "DISK_LIMIT" else http_status(error), error.message


def _json_error(error: ServiceError, gone_status: int) -> Response:
    status, message = _status_and_message(error, gone_status)
    headers = {} if error.retry_after is None else {"retry-after": str(math.ceil(error.retry_after))}
    return JSONResponse({"code": status, "message": message}, status, headers)


control_error = functools.partial(_json_error, gone_status=404)
envd_error = functools.partial(_json_error, gone_status=502)


def interpreter_error(error: ServiceError) -> Response:
    status, message = _status_and_message(error, gone_status=502)
    return PlainTextResponse(message, status)


def for_connect(error: ServiceError) -> ServiceError:
    """To the SDKs `not_found` means a missing file or process, and never a missing sandbox."""
    return Unavailable(error.reason, _GONE_MESSAGE) if is_gone(error) else error


def connect_error(error: ServiceError) -> Response:
    return error_response(for_connect(error))


class E2bRoute(Route):
    """A route whose failures have the given shape, including those of a stream that hasn't begun."""

    def __init__(self, methods: str, path: str, endpoint: Endpoint, shape: ErrorShape) -> None:
        super().__init__(path, endpoint, methods=methods.split())
        self._shape = shape

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def noting_send(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            await super().handle(scope, receive, noting_send)
        except ServiceError as error:
            if has_begun:
                raise
            await self._shape(error)(scope, receive, send)
