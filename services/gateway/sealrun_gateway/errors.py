"""The one shape of an error: Connect's, with our reason and the fields at fault beside it."""

import base64
import math
from typing import Any

import msgspec
from starlette.responses import Response

from sealrun_base.errors import InvalidArgument, ResourceExhausted, ServiceError
from sealrun_base.rpc.status import to_status_message

_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "OUT_OF_RANGE": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "ABORTED": 409,
    "RESOURCE_EXHAUSTED": 429,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
# HTTP has a more exact status for these.
_STATUSES_BY_REASON = {
    "CHECKSUM_MISMATCH": 400,
    "METHOD_NOT_ALLOWED": 405,
    "BODY_STALLED": 408,
    "REQUEST_TOO_LARGE": 413,
    "UNSUPPORTED_MEDIA_TYPE": 415,
    "RANGE_NOT_SATISFIABLE": 416,
}


def too_large(limit: int) -> ResourceExhausted:
    return ResourceExhausted(
        "REQUEST_TOO_LARGE", f"A request is at most {limit:,} bytes. Upload large values and files first."
    )


def unsupported_media_type(wanted: str) -> InvalidArgument:
    return InvalidArgument("UNSUPPORTED_MEDIA_TYPE", f"Send the header `Content-Type: {wanted}`.")


def http_status(error: ServiceError) -> int:
    return _STATUSES_BY_REASON.get(error.reason) or _STATUSES.get(error.code, 500)


def _encodable(text: str) -> str:
    """A message may name a field of the request, and so hold half of a surrogate pair."""
    return text.encode(errors="replace").decode()


def error_body(error: ServiceError) -> dict[str, Any]:
    status = to_status_message(error)
    details = [
        {"type": each.TypeName(), "value": base64.b64encode(each.value).decode().rstrip("=")}
        for each in status.details
    ]
    return {
        "code": error.code.lower(),
        "reason": error.reason,
        "message": status.message,
        "violations": [
            {"field": _encodable(field), "description": _encodable(description)}
            for field, description in error.violations
        ],
        "metadata": error.metadata,
        "retry_after": error.retry_after,
        "details": details,
    }


def error_response(error: ServiceError) -> Response:
    headers = {}
    if error.retry_after is not None:
        headers["retry-after"] = str(math.ceil(error.retry_after))
    if error.code == "UNAUTHENTICATED":
        headers["www-authenticate"] = "Bearer"
    return Response(msgspec.json.encode(error_body(error)), http_status(error), headers, "application/json")
