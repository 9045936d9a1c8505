"""A token's list of secrets. It covers connections too, or they would be a way around it."""

from sealrun_base.errors import PermissionDenied
from sealrun_base.identity import Principal

CONNECTION_PREFIX = "connections/"


def allowed_names(principal: Principal) -> list[str] | None:
    return None if principal.secrets is None else list(principal.secrets)


def outside_limits(kind: str, name: str) -> PermissionDenied:
    return PermissionDenied(
        f"{kind.upper()}_NOT_ALLOWED", f"This token may not use the {kind} `{name}`.", metadata={kind: name}
    )


def require_secret(principal: Principal, name: str) -> None:
    if principal.secrets is not None and name not in principal.secrets:
        raise outside_limits("secret", name)


def require_connection(principal: Principal, name: str) -> None:
    if principal.secrets is not None and CONNECTION_PREFIX + name not in principal.secrets:
        raise outside_limits("connection", name)


def require_platform(principal: Principal, what: str) -> None:
    if not principal.is_platform_admin:
        raise PermissionDenied("PLATFORM_ONLY", f"Only the platform's token may {what}.")
