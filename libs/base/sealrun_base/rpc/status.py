"""The one table between our errors and `google.rpc.Status`."""

import errno

import grpc
from google.rpc import error_details_pb2, status_pb2

from sealrun_base.errors import ResourceExhausted, ServiceError, Unavailable, Violation
from sealrun_base.tasks import log_failure

DOMAIN = "sealrun"
DETAILS_KEY = "grpc-status-details-bin"

# A status travels in trailers, of which clients accept only 8 KiB. There the message is sent
# twice, once percent-encoded, and the details are sent in base64.
_MESSAGE_BYTES = 1000
_DESCRIPTION_BYTES = 200
_VIOLATION_BYTES = 3200

_KINDS = {kind.code: kind for kind in ServiceError.__subclasses__()}


def _cut(text: str, size: int) -> str:
    encoded = text.encode(errors="replace")
    return encoded.decode() if len(encoded) <= size else encoded[:size].decode(errors="ignore") + "..."


def as_service_error(error: Exception, method: str) -> ServiceError:
    if isinstance(error, ServiceError):
        return error
    log_failure(method, error)
    if isinstance(error, ExceptionGroup):
        return as_service_error(error.exceptions[0], method)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return ResourceExhausted("DISK_FULL", "The server's data disk is full.", retry_after=60)
    return ServiceError("INTERNAL", f"The server failed with {type(error).__name__}; its log has the place.")


def to_status_message(error: ServiceError) -> status_pb2.Status:
    code = grpc.StatusCode[error.code]
    status = status_pb2.Status(code=code.value[0], message=_cut(error.message, _MESSAGE_BYTES))
    metadata = {key: _cut(value, _DESCRIPTION_BYTES) for key, value in error.metadata.items()}
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(reason=error.reason, domain=DOMAIN, metadata=metadata)
    )
    if error.violations:
        bad = error_details_pb2.BadRequest()
        for field, description in error.violations:
            if bad.ByteSize() < _VIOLATION_BYTES:
                bad.field_violations.add(
                    field=_cut(field, _DESCRIPTION_BYTES), description=_cut(description, _DESCRIPTION_BYTES)
                )
        status.details.add().Pack(bad)
    if error.retry_after is not None:
        retry = error_details_pb2.RetryInfo()
        retry.retry_delay.FromMilliseconds(round(error.retry_after * 1000))
        status.details.add().Pack(retry)
    return status


def to_status(error: ServiceError) -> tuple[grpc.StatusCode, str, tuple[tuple[str, bytes]]]:
    """The arguments of `ServicerContext.abort`."""
    status = to_status_message(error)
    return grpc.StatusCode[error.code], status.message, ((DETAILS_KEY, status.SerializeToString()),)


def from_rpc_error(error: grpc.aio.AioRpcError, peer: str) -> ServiceError:
    """The error that another service raised, or that it couldn't be reached."""
    kind = _KINDS.get(error.code().name, ServiceError)
    packed = error.trailing_metadata().get(DETAILS_KEY) if error.trailing_metadata() else None
    if not isinstance(packed, bytes):
        message = f"The {peer} service didn't answer: {error.code().name}."
        return (Unavailable if kind is ServiceError else kind)("PEER_UNAVAILABLE", message)
    status = status_pb2.Status.FromString(packed)
    info = error_details_pb2.ErrorInfo()
    bad = error_details_pb2.BadRequest()
    retry = error_details_pb2.RetryInfo()
    for detail in status.details:
        for target in (info, bad, retry):
            detail.Unpack(target)  # This does nothing if the detail is of another type.
    return kind(
        info.reason,
        status.message,
        violations=[Violation(each.field, each.description) for each in bad.field_violations],
        metadata=info.metadata,
        retry_after=retry.retry_delay.ToMilliseconds() / 1000 if retry.HasField("retry_delay") else None,
    )
