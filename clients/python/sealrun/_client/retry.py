"""The one retry policy."""

import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from sealrun.errors import ResourceExhausted, SealrunError, Unavailable


@dataclass(frozen=True, slots=True, kw_only=True)
class RetryPolicy:
    """How a call that is safe to repeat is tried again, when the server is away or asks for a wait."""

    attempts: int = 6  # Counting the first, so 1 turns retries off.
    first_delay: float = 0.1  # Seconds; it doubles each time.
    max_delay: float = 5.0
    budget: float = 30.0  # The most seconds of waiting in all.


class Retries:
    """The attempts of one call."""

    def __init__(
        self, policy: RetryPolicy, sleep: Callable[[float], Awaitable[None]], repeatable: bool
    ) -> None:
        self._policy = policy
        self._sleep = sleep
        self._repeatable = repeatable
        self._failures = 0
        self._waited = 0.0

    async def wait_or_raise(self, error: SealrunError) -> None:
        """Wait before the next attempt, or raise `error` if there is to be none."""
        policy = self._policy
        is_transient = isinstance(error, Unavailable) or (
            isinstance(error, ResourceExhausted) and error.retry_after is not None
        )
        backoff = min(policy.first_delay * 2 ** min(self._failures, 30), policy.max_delay)
        delay = (error.retry_after or 0) + backoff * random.uniform(0.5, 1)
        self._failures += 1
        self._waited += delay
        spent = self._failures >= policy.attempts or self._waited > policy.budget
        if spent or not (is_transient and self._repeatable):
            raise error
        await self._sleep(delay)
