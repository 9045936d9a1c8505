"""The Connect procedures of envd, E2B's daemon. Its SDKs send them as JSON."""

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from sealrun_base.errors import ServiceError, Unauthenticated
from sealrun_gateway.e2b.access import Access, Body, Sandbox
from sealrun_gateway.e2b.errors import E2bRoute, connect_error, for_connect
from sealrun_gateway.framing import last_frame

STREAM_TYPE = "application/connect+json"


def unary(
    access: Access, path: str, kind: type[Body], answer: Callable[[Sandbox, Body], Awaitable[object]]
) -> Route:
    async def endpoint(request: Request) -> Response:
        sandbox = await access.sandbox(request)
        return JSONResponse(await answer(sandbox, await access.body(request, sandbox.caller, kind)))

    return E2bRoute("POST", path, endpoint, connect_error)


def stream_error(error: ServiceError) -> Response:
    """In Connect, a stream's last frame holds any error. Only a stranger is turned away before a stream."""
    if isinstance(error, Unauthenticated):
        return connect_error(error)
    return Response(last_frame(for_connect(error)), media_type=STREAM_TYPE)
