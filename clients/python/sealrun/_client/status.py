"""The one table from gRPC statuses to exceptions."""

from typing import Any

from sealrun import errors
from sealrun._client.endpoint import Endpoint

_ERRORS_BY_CODE = {
    kind.code: kind for kind in errors.SealrunError.__subclasses__() if kind.code != errors.SealrunError.code
}
# What gRPC makes of a stream that a proxy resets, or ends with no status, when it loses the server.
_CODES_OF_A_CUT_STREAM = ("UNKNOWN", "INTERNAL", "CANCELLED")


def from_rpc_error(error: Any, endpoint: Endpoint, *, is_closed: bool = False) -> errors.SealrunError:
    """`error` is the `grpc.RpcError` of a blocking or an asyncio call. `is_closed` is said of the client."""
    from google.rpc import error_details_pb2, status_pb2

    kind = _ERRORS_BY_CODE.get(error.code().name, errors.SealrunError)
    trailers = {key: value for key, value in error.trailing_metadata() or ()}  # noqa: C416 (aio's is no dict)
    packed = trailers.get("grpc-status-details-bin")
    if packed is None:  # From gRPC itself or a proxy, not from a service.
        if error.code().name in _CODES_OF_A_CUT_STREAM and not is_closed:
            kind = errors.Unavailable
        lead = "No answer from" if kind is errors.Unavailable else f"{error.code().name} from"
        message = f"{lead} the server at {endpoint.address}: {error.details()}"
        if not endpoint.tls and ("Socket closed" in message or "reset by peer" in message):
            message += ". If it uses TLS, give an https:// address or set SEALRUN_TLS_CA_FILE."
        elif endpoint.tls and "WRONG_VERSION_NUMBER" in message:
            message += ". If it doesn't use TLS, give an http:// address."
        return kind(message)
    status = status_pb2.Status.FromString(packed)
    info = error_details_pb2.ErrorInfo()
    bad_request = error_details_pb2.BadRequest()
    retry = error_details_pb2.RetryInfo()
    for detail in status.details:
        for message_of_kind in (info, bad_request, retry):
            detail.Unpack(message_of_kind)  # This does nothing if the detail is of another type.
    return kind(
        status.message,
        reason=info.reason,
        violations=[errors.Violation(each.field, each.description) for each in bad_request.field_violations],
        metadata=info.metadata,
        retry_after=retry.retry_delay.ToMilliseconds() / 1000 if retry.HasField("retry_delay") else None,
    )
