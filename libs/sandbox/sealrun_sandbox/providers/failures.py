"""What can go wrong at a provider, and the one policy for trying again."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from enum import StrEnum
from typing import TypeVar

from sealrun_base import retry
from sealrun_base.errors import (
    Aborted,
    FailedPrecondition,
    ResourceExhausted,
    ServiceError,
    Unavailable,
)
from sealrun_sandbox.providers.settings import TITLES

T = TypeVar("T")

CALL_SECONDS = 120  # For one attempt.
_FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 10.0
_MAX_DETAIL = 300


class Trouble(StrEnum):
    """Each value is the `reason` that a caller sees."""

    OUTAGE = "PROVIDER_UNAVAILABLE"
    RATE_LIMIT = "PROVIDER_RATE_LIMITED"
    BAD_KEY = "PROVIDER_KEY_REFUSED"
    REFUSAL = "PROVIDER_REFUSED"
    GONE = "PROVIDER_MACHINE_LOST"


_MEANINGS: dict[Trouble, tuple[type[ServiceError], str]] = {
    Trouble.OUTAGE: (Unavailable, "{} is unavailable"),
    Trouble.RATE_LIMIT: (ResourceExhausted, "{}'s rate limit or quota is reached"),
    Trouble.BAD_KEY: (FailedPrecondition, "{} refused the server's key"),
    Trouble.REFUSAL: (FailedPrecondition, "{} refused the request"),
    Trouble.GONE: (Unavailable, "The machine at {} was lost"),
}


def trouble_of_status(status: int | None) -> Trouble:
    if status == 401:
        return Trouble.BAD_KEY
    if status == 429:
        return Trouble.RATE_LIMIT
    if status and 400 <= status < 500 and status != 408:
        return Trouble.REFUSAL
    return Trouble.OUTAGE


class ProviderFailure(Exception):
    def __init__(self, provider: str, trouble: Trouble, detail: str = "", retry_after: float = 0) -> None:
        # An answer about a key may quote it.
        detail = "" if trouble is Trouble.BAD_KEY else " ".join(detail.split())[:_MAX_DETAIL].rstrip(".")
        meaning = _MEANINGS[trouble][1].format(TITLES[provider])
        super().__init__(f"{meaning}: {detail}." if detail else f"{meaning}.")
        self.provider = provider
        self.trouble = trouble
        self.retry_after = retry_after

    @property
    def may_pass(self) -> bool:
        return self.trouble in (Trouble.OUTAGE, Trouble.RATE_LIMIT)

    def for_caller(self, *, step_started: bool = False) -> ServiceError:
        metadata = {"provider": self.provider}
        if step_started:  # Not UNAVAILABLE, on which clients try again by themselves.
            message = f"{self} The step may have run, in part or whole, and wasn't run again."
            return Aborted(self.trouble.value, message, metadata=metadata)
        kind = _MEANINGS[self.trouble][0]
        retry_after = None if kind is FailedPrecondition else self.retry_after or 5
        return kind(self.trouble.value, str(self), metadata=metadata, retry_after=retry_after)


@contextlib.asynccontextmanager
async def bounded(seconds: float | None) -> AsyncIterator[None]:
    """Gives a call into an SDK a deadline, and restores a cancellation that the SDK lost.

    Python 3.11's `wait_for`, which they use, drops one that comes just as its result does.
    """
    task = asyncio.current_task()
    assert task is not None
    earlier = task.cancelling()
    try:
        async with asyncio.timeout(seconds):
            yield
    finally:
        if task.cancelling() > earlier:
            raise asyncio.CancelledError


async def retrying(seconds: float, attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat a call that is safe to repeat, with jittered back-off, until `seconds` after it first failed."""
    return await retry.retrying(
        attempt,
        retry.RetryPolicy(patience=seconds, first_pause=_FIRST_PAUSE, longest_pause=_LONGEST_PAUSE),
        may_pass=lambda error: isinstance(error, ProviderFailure) and error.may_pass,
        asked_pause=lambda error: error.retry_after if isinstance(error, ProviderFailure) else 0,
    )
