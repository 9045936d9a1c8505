"""What a session token may do: run code in its own session, and fetch the files that those runs stored."""

from sealrun.runner.v1 import step_pb2
from sealrun_base.errors import PermissionDenied
from sealrun_base.identity import Principal

# A field that is added to Step later is refused until it is listed here.
_ALLOWED_FIELDS = frozenset(
    {"language", "dialect", "code", "session", "context", "environment", "limits", "time_zone"}
)


def confine_step(principal: Principal, step: step_pb2.Step, request_id: str) -> None:
    """Refuse a session token's step if it reaches beyond the session, and take all secrets from it."""
    if principal.session is None:
        return
    principal.check_session(step.session)
    refused = sorted({field.name for field, _ in step.ListFields()} - _ALLOWED_FIELDS)
    if "secret_access" in refused and not step.secret_access.names:  # As another runner passes it on.
        refused.remove("secret_access")
    if request_id:
        refused.append("request_id")
    if refused:
        raise PermissionDenied("SCOPE_MISSING", f"A session token's step can't have {', '.join(refused)}.")
    # The secrets service would go by the token's maker, who may use secrets.
    step.secret_access.SetInParent()


def file_url(principal: Principal) -> str:
    """The `url` of the files that a session token's runs store, and the only files that it can reach."""
    return "" if principal.session is None else f"sealrun://sessions/{principal.session}"
