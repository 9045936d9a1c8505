"""Daytona's SDK: its client, and its errors as ours."""

import contextlib
from collections.abc import AsyncIterator

import daytona
from daytona import v2

from sealrun_base.secret import Secret
from sealrun_sandbox.providers.failures import (
    CALL_SECONDS,
    ProviderFailure,
    Trouble,
    bounded,
    trouble_of_status,
)

_CONNECTIONS = 4096  # Each running step holds one for its stream.


def new_client(key: Secret) -> daytona.AsyncDaytona:
    config = daytona.DaytonaConfig(
        api_key=key.reveal(),
        connection_pool_maxsize=_CONNECTIONS,
        otel_enabled=False,
        events=v2.SandboxEventsConfig(enabled=False),  # No WebSocket to keep alive.
    )
    return daytona.AsyncDaytona(config)


def _trouble(error: Exception) -> Trouble:
    if isinstance(error, v2.ImageNotFoundError):
        return Trouble.REFUSAL
    if isinstance(error, v2.SandboxNotRunningError | v2.SandboxTerminalStateError | v2.NotFoundError):
        return Trouble.GONE
    return trouble_of_status(getattr(error, "status_code", None))


@contextlib.asynccontextmanager
async def calling(seconds: float | None = CALL_SECONDS) -> AsyncIterator[None]:
    """Around each use of the SDK, which sets no deadline on transfers."""
    try:
        async with bounded(seconds):
            yield
    except ProviderFailure:
        raise
    except Exception as error:
        detail = str(error) or type(error).__name__
        wait = getattr(error, "retry_after_seconds", None)
        raise ProviderFailure("daytona", _trouble(error), detail, wait or 0) from None
