"""The control plane: creating, finding, prolonging and killing sandboxes, under the caller's API key."""

import re
import time
from typing import Any
from urllib.parse import parse_qsl, unquote

import msgspec
from google.protobuf.duration_pb2 import Duration
from google.protobuf.empty_pb2 import Empty
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Match, Route
from starlette.types import Scope

from sealrun.runner.v1 import runner_pb2
from sealrun.runner.v1 import session_service_pb2 as pb
from sealrun.secrets.v1.access_pb2 import CreateSessionTokenRequest, CreateSessionTokenResponse
from sealrun_base.errors import NotFound, invalid_field
from sealrun_base.settings import MIB
from sealrun_gateway.e2b.access import SANDBOX_HEADER, Access
from sealrun_gateway.e2b.errors import E2bRoute, control_error, envd_error, not_offered, refusing
from sealrun_gateway.e2b.options import (
    DEFAULT_TEMPLATES,
    DEFAULT_TIMEOUT_SECONDS,
    LABEL,
    LABEL_VALUE,
    Count,
    NewSandbox,
    session_request,
)
from sealrun_gateway.services import Caller

_ENVD_VERSION = "0.5.7"  # The SDKs choose their features by it.
# A client without E2B_SANDBOX_URL dials a host under this domain. With none it would send its code to E2B.
_DOMAIN = "set-e2b-sandbox-url.invalid"
_ANY_METHOD = "GET POST PUT PATCH DELETE"
_NOT_OFFERED = {
    "/sandboxes/metrics": "a sandbox's metrics",
    "/sandboxes/{id}/metrics": "a sandbox's metrics",
    "/sandboxes/{id}/logs": "a sandbox's logs",
    "/v2/sandboxes/{id}/logs": "a sandbox's logs",
    "/sandboxes/{id}/pause": "pausing",
    "/sandboxes/{id}/paused-retention": "pausing",
    "/sandboxes/{id}/resume": "pausing",
    "/sandboxes/{id}/fork": "forking",
    "/sandboxes/{id}/network": "changing a running sandbox's network",
    "/sandboxes/{id}/snapshots": "snapshots",
    "/snapshots": "snapshots",
    "/volumes{rest:path}": "volumes",
    "/secrets{rest:path}": "secrets in an E2B sandbox",
}


class _Connection(msgspec.Struct):
    timeout: Count | None = None


class _Timeout(msgspec.Struct):
    timeout: Count


def _identity(session: str, template: str) -> dict[str, Any]:
    return {
        "sandboxID": session,
        "templateID": template or DEFAULT_TEMPLATES[0],
        "clientID": "sealrun",
        "envdVersion": _ENVD_VERSION,
        "domain": _DOMAIN,
    }


def _description(session: pb.Session) -> dict[str, Any]:
    return {
        **_identity(session.id, session.sandbox),
        "state": "running",
        "startedAt": session.create_time.ToJsonString(),
        "endAt": session.expire_time.ToJsonString(),
        "cpuCount": session.limits.cpus,
        "memoryMB": session.limits.memory_bytes // MIB,
        "diskSizeMB": session.limits.disk_bytes // MIB,
        "metadata": {key: value for key, value in session.metadata.items() if key != LABEL},
        "pausedRetentionSeconds": None,
        "expiresAt": None,
    }


async def _with_token(owner: Caller, session: str, template: str) -> dict[str, Any]:
    request = CreateSessionTokenRequest(session=session)
    token = await owner.call("AccessService.CreateSessionToken", request, CreateSessionTokenResponse)
    return {
        **_identity(session, template),
        "envdAccessToken": token.secret,
        "trafficAccessToken": token.secret,
    }


async def _find(owner: Caller, request: Request) -> pb.Session:
    wanted = pb.GetSessionRequest(session=request.path_params["id"])
    session = await owner.call("SessionService.GetSession", wanted, pb.Session)
    if session.metadata.get(LABEL) != LABEL_VALUE:
        raise NotFound("SESSION_NOT_FOUND", "There is no such session.")
    return session


async def _open(owner: Caller, request: runner_pb2.OpenSessionRequest) -> str:
    """A default template is the default image, unless the tenant has saved a sandbox of that name."""
    try:
        opened = await owner.call("RunnerService.OpenSession", request, runner_pb2.OpenSessionResponse)
    except NotFound:
        if request.sandbox not in DEFAULT_TEMPLATES:
            raise
        request.ClearField("sandbox")
        opened = await owner.call("RunnerService.OpenSession", request, runner_pb2.OpenSessionResponse)
    return opened.session


async def _set_lifetime(owner: Caller, session: pb.Session, seconds: int) -> None:
    request = pb.SetSessionLifetimeRequest(session=session.id, lifetime=Duration(seconds=seconds))
    await owner.call("SessionService.SetSessionLifetime", request, pb.Session)


def _list_request(request: Request) -> pb.ListSessionsRequest:
    query = request.query_params
    if "order" in query or "startedAfter" in query:
        raise not_offered("listing sandboxes by order or starting time", "They come oldest first.")
    limit = query.get("limit", "0")
    if not re.fullmatch(r"[0-9]{1,9}", limit):
        raise invalid_field("limit", "must be a number")
    # The SDKs quote each key and value once more than a query needs.
    pairs = parse_qsl(query.get("metadata", ""), keep_blank_values=True)
    metadata = {unquote(key): unquote(value) for key, value in pairs}
    return pb.ListSessionsRequest(
        page_size=int(limit), page_token=query.get("nextToken", ""), metadata={**metadata, LABEL: LABEL_VALUE}
    )


class _Sandboxes:
    def __init__(self, access: Access) -> None:
        self._access = access

    async def create(self, request: Request) -> Response:
        owner = await self._access.owner(request)
        options = await self._access.body(request, owner, NewSandbox)
        offered = await owner.call(
            "RunnerService.GetCapabilities", runner_pb2.GetCapabilitiesRequest(), runner_pb2.Capabilities
        )
        wanted = session_request(options, offered.max_limits.timeout)
        session = await _open(owner, wanted)
        return JSONResponse(await _with_token(owner, session, wanted.sandbox), 201)

    async def connect(self, request: Request) -> Response:
        """Connecting may prolong a sandbox's life, but never shortens it."""
        owner = await self._access.owner(request)
        timeout = (await self._access.body(request, owner, _Connection)).timeout
        session = await _find(owner, request)
        seconds = DEFAULT_TIMEOUT_SECONDS if timeout is None else timeout
        if time.time() + seconds > session.expire_time.seconds + 1:
            await _set_lifetime(owner, session, seconds)
        return JSONResponse(await _with_token(owner, session.id, session.sandbox))

    async def describe(self, request: Request) -> Response:
        return JSONResponse(_description(await _find(await self._access.owner(request), request)))

    async def list(self, request: Request) -> Response:
        owner = await self._access.owner(request)
        page = await owner.call(
            "SessionService.ListSessions", _list_request(request), pb.ListSessionsResponse
        )
        if "running" not in request.query_params.get("state", "running").split(","):
            return JSONResponse([])
        found = [_description(each) for each in page.sessions]
        if template := request.query_params.get("template"):
            found = [each for each in found if each["templateID"] == template]
        return JSONResponse(
            found, headers={"x-next-token": page.next_page_token} if page.next_page_token else {}
        )

    async def set_timeout(self, request: Request) -> Response:
        owner = await self._access.owner(request)
        timeout = (await self._access.body(request, owner, _Timeout)).timeout
        await _set_lifetime(owner, await _find(owner, request), timeout)
        return Response(status_code=204)

    async def kill(self, request: Request) -> Response:
        owner = await self._access.owner(request)
        session = await _find(owner, request)
        await owner.call(
            "RunnerService.CloseSession", runner_pb2.CloseSessionRequest(session=session.id), Empty
        )
        return Response(status_code=204)

    async def health(self, request: Request) -> Response:
        sandbox = await self._access.sandbox(request)
        wanted = pb.GetSessionRequest(session=sandbox.session)
        await sandbox.caller.call("SessionService.GetSession", wanted, pb.Session)
        return Response(status_code=204)


class _SandboxRoute(E2bRoute):
    """Matches only a request that names a sandbox, since dify-sandbox's API has the same path."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        found = super().matches(scope)
        if found[0] is Match.NONE or SANDBOX_HEADER in Request(scope).headers:
            return found
        return Match.NONE, {}


def routes(access: Access) -> list[Route]:
    sandboxes = _Sandboxes(access)
    no_templates = refusing(
        access.owner, "E2B's template builds", "A template is a saved sandbox: see `sealrun sandboxes`."
    )
    control = [(_ANY_METHOD, path, refusing(access.owner, what)) for path, what in _NOT_OFFERED.items()]
    for version in ("", "/v2", "/v3"):
        control.append((_ANY_METHOD, version + "/templates{rest:path}", no_templates))
    for version in ("", "/v2"):
        control += [
            ("POST", version + "/sandboxes", sandboxes.create),
            ("GET", version + "/sandboxes", sandboxes.list),
            ("POST", version + "/sandboxes/{id}/connect", sandboxes.connect),
        ]
    control += [
        ("GET", "/sandboxes/{id}", sandboxes.describe),
        ("DELETE", "/sandboxes/{id}", sandboxes.kill),
        ("POST", "/sandboxes/{id}/timeout", sandboxes.set_timeout),
    ]
    return [
        _SandboxRoute("GET", "/health", sandboxes.health, envd_error),
        *(E2bRoute(methods, path, endpoint, control_error) for methods, path, endpoint in control),
    ]
