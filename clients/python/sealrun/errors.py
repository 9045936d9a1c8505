"""What the client raises. Whatever a step's own code does wrong is an outcome, not one of these."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

if TYPE_CHECKING:
    from sealrun._client.outcome import Outcome
    from sealrun.builder.v1.builder_pb2 import Build
    from sealrun.runner.v1.outcome_pb2 import StepError


class Violation(NamedTuple):
    """What is wrong with one field of a request."""

    field: str
    description: str


class SealrunError(Exception):
    """The base of them all. `reason` is a stable constant; the message is for people."""

    code: ClassVar[str] = "UNKNOWN"  # The name of the gRPC status.

    def __init__(
        self,
        message: str,
        *,
        reason: str = "",
        violations: Sequence[Violation] = (),
        metadata: Mapping[str, str] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.reason = reason or self.code
        self.violations = tuple(violations)
        self.metadata = dict(metadata or {})
        self.retry_after = retry_after


class InvalidArgument(SealrunError):
    code = "INVALID_ARGUMENT"


class NotFound(SealrunError):
    code = "NOT_FOUND"


class AlreadyExists(SealrunError):
    code = "ALREADY_EXISTS"


class Unauthenticated(SealrunError):
    code = "UNAUTHENTICATED"


class PermissionDenied(SealrunError):
    code = "PERMISSION_DENIED"


class FailedPrecondition(SealrunError):
    code = "FAILED_PRECONDITION"


class Aborted(SealrunError):
    code = "ABORTED"


class OutOfRange(SealrunError):
    code = "OUT_OF_RANGE"


class ResourceExhausted(SealrunError):
    code = "RESOURCE_EXHAUSTED"


class DeadlineExceeded(SealrunError):
    code = "DEADLINE_EXCEEDED"


class Cancelled(SealrunError):
    code = "CANCELLED"


class Unavailable(SealrunError):
    code = "UNAVAILABLE"


class Unimplemented(SealrunError):
    code = "UNIMPLEMENTED"


class DataLoss(SealrunError):
    code = "DATA_LOSS"


class Internal(SealrunError):
    code = "INTERNAL"


class ConfigurationError(SealrunError):
    """The client has no usable address, token or CA file."""


def describe_error(error: "StepError") -> str:
    """Return a step's error as `Type: message`, without repeating the type."""
    named = not error.type or error.message.startswith(f"{error.type}:")
    return error.message if named else f"{error.type}: {error.message}"


class StepFailed(SealrunError):
    """A step that had to succeed didn't."""

    def __init__(self, outcome: "Outcome") -> None:
        error = outcome.proto.error
        place = f" at line {error.line}" if error.line else ""
        super().__init__(f"The step failed{place}: {describe_error(error)}", reason=error.reason)
        self.outcome = outcome

    def __reduce__(self) -> tuple[type["StepFailed"], tuple["Outcome"]]:
        return type(self), (self.outcome,)


class BuildFailed(SealrunError):
    """A build that was waited for failed."""

    def __init__(self, build: "Build") -> None:
        super().__init__(f"The build failed: {build.failure.message}", reason="BUILD_FAILED")
        self.build = build

    def __reduce__(self) -> tuple[type["BuildFailed"], tuple["Build"]]:
        return type(self), (self.build,)
