"""The one policy for trying again: pauses that double, with jitter, within one budget of time."""

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import tenacity

T = TypeVar("T")


@dataclass(frozen=True, slots=True, kw_only=True)
class RetryPolicy:
    """All values are seconds. Jitter shortens each pause by up to half, so that callers spread out."""

    patience: float  # Counted from the first failure.
    first_pause: float = 0.1
    longest_pause: float = 1.0


class Outage:
    """The attempts that follow a first failure. It is made only then, so that a success costs nothing."""

    def __init__(self, policy: RetryPolicy, deadline: float = math.inf) -> None:
        """`deadline`, on the monotonic clock, is when the last attempt must have been answered."""
        self._deadline = deadline
        self._asked_pause = 0.0
        half_first = policy.first_pause / 2
        half_longest = policy.longest_pause / 2
        self._backoff = tenacity.wait_combine(
            tenacity.wait_exponential(multiplier=half_first, max=half_longest),
            tenacity.wait_random_exponential(multiplier=half_first, max=half_longest),
        )
        stop = tenacity.stop_before_delay(policy.patience)
        self._attempts = aiter(
            tenacity.AsyncRetrying(
                wait=lambda state: max(self._asked_pause, self._backoff(state)),
                stop=lambda state: stop(state) or self._is_too_late(state),
                reraise=True,
            )
        )
        self._attempt: tenacity.AttemptManager | None = None

    def _is_too_late(self, state: tenacity.RetryCallState) -> bool:
        # The attempt after the pause is left as long again to be answered in.
        return time.monotonic() + 2 * state.upcoming_sleep > self._deadline

    async def wait_or_raise(self, error: Exception, asked_pause: float = 0) -> None:
        """Pause before the next attempt, for at least `asked_pause`, or raise `error` if time is up."""
        self._asked_pause = asked_pause
        if self._attempt is None:
            self._attempt = await anext(self._attempts)
        with self._attempt:  # This is how tenacity is told of a failure.
            raise error
        self._attempt = await anext(self._attempts)


async def retrying(
    attempt: Callable[[], Awaitable[T]],
    policy: RetryPolicy,
    *,
    may_pass: Callable[[Exception], bool],
    asked_pause: Callable[[Exception], float] | None = None,
) -> T:
    """Repeat a call that is safe to repeat, for as long as its failure is of a kind that may pass."""
    outage = None
    while True:
        try:
            return await attempt()
        except Exception as error:
            if not may_pass(error):
                raise
            outage = outage or Outage(policy)
            await outage.wait_or_raise(error, asked_pause(error) if asked_pause else 0)
