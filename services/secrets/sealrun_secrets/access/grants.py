"""What a new token may do: what was asked for, and never more than its maker may."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sealrun.secrets.v1.access_pb2 import CreateTokenRequest
from sealrun_base.errors import InvalidArgument, PermissionDenied, invalid_field
from sealrun_base.identity import SERVICE_SCOPES, Call, Scope
from sealrun_secrets import fields
from sealrun_secrets.access.limits import CONNECTION_PREFIX, require_platform

_MAX_NAMES = 1000
_GRANTABLE = [scope for scope in Scope if scope is not Scope.SESSION]


@dataclass(frozen=True, slots=True)
class Grant:
    tenant: str | None
    scopes: list[str]
    description: str
    secrets: list[str] | None = None
    tools: list[str] | None = None
    expire_time: datetime | None = None


def _too_wide(what: str) -> PermissionDenied:
    return PermissionDenied("TOKEN_TOO_WIDE", f"A new token can't {what}.")


def _tenant(request: CreateTokenRequest, call: Call) -> str | None:
    if request.platform:
        require_platform(call.principal, "make a token with no tenant")
        return None
    if not call.tenant:
        raise InvalidArgument(
            "TENANT_REQUIRED", "Name the new token's tenant in `sealrun-tenant` metadata, or set `platform`."
        )
    return call.tenant


def _scopes(request: CreateTokenRequest, call: Call) -> list[str]:
    """The caller is an admin, and so has every scope but the services'."""
    scopes = set(request.scopes)
    if not scopes or not scopes <= set(_GRANTABLE):
        raise invalid_field("scopes", f"must be one or more of {', '.join(_GRANTABLE)}")
    if scopes & SERVICE_SCOPES:
        require_platform(call.principal, "make a runner's or builder's token")
        if call.principal.secrets is not None or call.principal.tools is not None:
            raise _too_wide("be a service's when its maker is limited to named secrets or tools")
        if (
            len(scopes) > 1
            or not request.platform
            or request.HasField("secrets")
            or request.HasField("tools")
        ):
            raise invalid_field(
                "scopes", "`runner` and `builder` each go alone, with `platform` and no lists"
            )
    return sorted(scopes)


def _names(request: CreateTokenRequest, field: str, own: frozenset[str] | None) -> list[str] | None:
    if not request.HasField(field):  # type: ignore[arg-type]
        return None if own is None else sorted(own)
    names: list[str] = getattr(request, field).names
    fields.at_most(names, f"{field}.names", _MAX_NAMES)
    for index, name in enumerate(names):
        path = f"{field}.names[{index}]"
        if field == "secrets" and not name.startswith(CONNECTION_PREFIX):
            fields.secret_name(name, path)
        else:
            fields.printable_name(name.removeprefix(CONNECTION_PREFIX), path)
        if own is not None and name not in own:
            raise _too_wide(f"use `{name}`, as its maker can't")
    return sorted(set(names))


def _expiry(request: CreateTokenRequest, own: datetime | None) -> datetime | None:
    if request.HasField("expire_time"):
        wanted = fields.future(request.expire_time, "expire_time")
    elif request.HasField("ttl"):
        now = datetime.now(UTC)
        seconds = request.ttl.seconds + request.ttl.nanos / 1e9
        if not 0 < seconds < (fields.LATEST_TIME - now).total_seconds():
            raise invalid_field("ttl", f"must be positive, and end before the year {fields.LATEST_TIME.year}")
        wanted = now + timedelta(seconds=seconds)
    else:
        return own
    if own is not None and wanted > own:
        raise _too_wide(f"outlast its maker, which expires at {own.isoformat(timespec='seconds')}")
    return wanted


def parse_grant(request: CreateTokenRequest, call: Call, maker_expires: datetime | None) -> Grant:
    return Grant(
        scopes=_scopes(request, call),
        tenant=_tenant(request, call),
        description=fields.text(request.description, "description", fields.MAX_DESCRIPTION),
        secrets=_names(request, "secrets", call.principal.secrets),
        tools=_names(request, "tools", call.principal.tools),
        expire_time=_expiry(request, maker_expires),
    )
