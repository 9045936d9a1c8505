"""The one retry policy."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import MethodOptions

from sealrun.errors import ResourceExhausted, SealrunError, Unavailable

if TYPE_CHECKING:
    import tenacity


@dataclass(frozen=True, slots=True, kw_only=True)
class RetryPolicy:
    """How a call that is safe to repeat is tried again, when the server is away or asks for a wait."""

    attempts: int = 6  # Counting the first, so 1 turns retries off.
    first_delay: float = 0.1  # Seconds; it doubles each time.
    max_delay: float = 5.0
    budget: float = 30.0  # The most seconds of waiting in all.


@functools.cache
def is_repeatable(method: str) -> bool:
    """Whether the protos say that every call of this RPC, given by its full name, may be made again."""
    options = descriptor_pool.Default().FindMethodByName(method).GetOptions()
    return bool(options.idempotency_level != MethodOptions.IDEMPOTENCY_UNKNOWN)


def _may_pass(error: SealrunError) -> bool:
    if isinstance(error, ResourceExhausted):
        return error.retry_after is not None
    return isinstance(error, Unavailable)


class Retries:
    """The attempts of one call. Until one fails, tenacity isn't even loaded."""

    def __init__(
        self, policy: RetryPolicy, sleep: Callable[[float], Awaitable[None]], repeatable: bool
    ) -> None:
        self._policy = policy
        self._sleep = sleep
        self._repeatable = repeatable
        self._asked_delay = 0.0
        self._attempts: AsyncIterator[tenacity.AttemptManager] | None = None

    def _new_attempts(self) -> "AsyncIterator[tenacity.AttemptManager]":
        import tenacity

        policy = self._policy
        # Half of each delay is fixed and half is random, so that clients spread out.
        backoff = tenacity.wait_combine(
            tenacity.wait_exponential(multiplier=policy.first_delay / 2, max=policy.max_delay / 2),
            tenacity.wait_random_exponential(multiplier=policy.first_delay / 2, max=policy.max_delay / 2),
        )

        def is_spent(state: tenacity.RetryCallState) -> bool:
            waited = state.idle_for + state.upcoming_sleep
            return state.attempt_number >= policy.attempts or waited > policy.budget

        return aiter(
            tenacity.AsyncRetrying(
                sleep=self._sleep,
                wait=lambda state: self._asked_delay + backoff(state),
                stop=is_spent,
                reraise=True,
            )
        )

    async def wait_or_raise(self, error: SealrunError) -> None:
        if not (self._repeatable and _may_pass(error)):
            raise error
        self._asked_delay = error.retry_after or 0
        if self._attempts is None:
            self._attempts = self._new_attempts()
            self._attempt = await anext(self._attempts)
        with self._attempt:  # This is how tenacity is told of a failure.
            raise error
        self._attempt = await anext(self._attempts)
