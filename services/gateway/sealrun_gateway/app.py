"""The gateway's routes and what wraps them. Start reading here.

An API is a module with `routes(...)`, which is handed what it uses. Its endpoints call the services through
`Services`, read through `Bodies`, stream with `exchange.Stream`, and may raise any `ServiceError`.
"""

from collections.abc import Awaitable, Callable

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from sealrun_base.errors import InvalidArgument, NotFound, Unavailable, Unimplemented
from sealrun_gateway import connect, e2b, mapping, openapi, run, values
from sealrun_gateway.bodies import Bodies
from sealrun_gateway.dify import api as dify
from sealrun_gateway.errors import error_response
from sealrun_gateway.exchange import ExchangeMiddleware
from sealrun_gateway.services import Services
from sealrun_gateway.settings import GatewaySettings

_EXPOSED_HEADERS = ("accept-ranges", "content-disposition", "content-range", "etag", "retry-after")


def _refusal(request: Request, error: Exception) -> Response:
    """Starlette's own refusals, in our shape."""
    assert isinstance(error, HTTPException)
    if error.status_code == 404:
        return error_response(NotFound("ROUTE_NOT_FOUND", "There is no such route; see /openapi.json."))
    if error.status_code != 405:
        return error_response(InvalidArgument("INVALID_REQUEST", error.detail))
    response = error_response(Unimplemented("METHOD_NOT_ALLOWED", "This route doesn't take that method."))
    response.headers.update(error.headers or {})
    return response


def build_app(
    services: Services, settings: GatewaySettings, is_healthy: Callable[[], Awaitable[bool]]
) -> Starlette:
    bodies = Bodies(settings)

    async def health(request: Request) -> Response:
        if not await is_healthy():
            raise Unavailable("NOT_SERVING", "No runner is serving.")
        return JSONResponse({"status": "serving"})

    routes = [
        Route("/healthz", health),
        *run.routes(services, bodies, settings.data_dir),
        *mapping.routes(services, bodies),
        *values.routes(services, bodies),
        *openapi.routes(),
        *e2b.routes(services, bodies),  # Before Dify's, which would take a sandbox's `/health`.
        *dify.routes(services, bodies, settings.dify_timeout_seconds),
        *connect.routes(services, bodies),
    ]
    middleware = [Middleware(ExchangeMiddleware)]
    if settings.cors_origins:
        cors = Middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=("GET", "HEAD", "POST", "DELETE"),
            allow_headers=("*",),
            expose_headers=_EXPOSED_HEADERS,
        )
        middleware.insert(0, cors)
    app = Starlette(routes=routes, middleware=middleware, exception_handlers={HTTPException: _refusal})
    app.router.redirect_slashes = False  # A redirect would be built from the request's own `Host`.
    return app
