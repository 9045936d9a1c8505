"""E2B's SDK: its options, and its errors as ours."""

import contextlib
import re
from collections.abc import AsyncIterator

import e2b
from e2b import exceptions

from sealrun_base.secret import Secret
from sealrun_sandbox.providers.failures import (
    CALL_SECONDS,
    ProviderFailure,
    Trouble,
    bounded,
    trouble_of_status,
)

# In this order: the SDK's classes for a lost and an unreachable machine are kinds of its time-out.
_TROUBLES = (
    ((exceptions.SandboxNotRunningException, exceptions.SandboxNotFoundException), Trouble.GONE),
    (exceptions.AuthenticationException, Trouble.BAD_KEY),
    (exceptions.RateLimitException, Trouble.RATE_LIMIT),
    ((exceptions.InvalidArgumentException, exceptions.NotEnoughSpaceException), Trouble.REFUSAL),
)


def api_options(key: Secret) -> e2b.ApiParams:
    # We retry by ourselves. With `debug`, which a variable can turn on, the SDK would delete nothing.
    return {"api_key": key.reveal(), "retries": 0, "debug": False, "request_timeout": CALL_SECONDS}


def _trouble(error: Exception) -> Trouble:
    for kinds, trouble in _TROUBLES:
        if isinstance(error, kinds):
            return trouble
    stated = re.match(r"(\d{3}): ", str(error))  # Errors of builds and files have it only in their text.
    return trouble_of_status(getattr(error, "status_code", None) or (int(stated[1]) if stated else None))


@contextlib.asynccontextmanager
async def calling(seconds: float | None = CALL_SECONDS) -> AsyncIterator[None]:
    """Around each use of the SDK, whose own timers are unreliable and whose errors have no common base."""
    try:
        async with bounded(seconds):
            yield
    except ProviderFailure:
        raise
    except Exception as error:
        raise ProviderFailure("e2b", _trouble(error), str(error) or type(error).__name__) from None
