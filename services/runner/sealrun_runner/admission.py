"""Bounds the steps that a runner holds, and gives tenants their turns in rotation."""

import asyncio
import contextlib
import random
from collections import deque
from collections.abc import AsyncIterator, Iterator

from sealrun_common.errors import ResourceExhausted, Unavailable


def _overloaded(message: str) -> ResourceExhausted:
    # Spread out, so that the refused don't all come back at once.
    return ResourceExhausted("QUEUE_FULL", message, retry_after=random.uniform(0.5, 1.5))


class Admission:
    def __init__(self, max_running: int, max_queued: int, max_wait: float) -> None:
        self._free, self._capacity, self._max_wait = max_running, max_running + max_queued, max_wait
        self._held = 0
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}  # The first tenant's turn is next.
        self._draining = False
        self._empty = asyncio.Event()

    @contextlib.contextmanager
    def place(self) -> Iterator[None]:
        """Hold one of the runner's places for a step's whole life, or refuse it at once."""
        if self._draining:
            raise Unavailable(
                "DRAINING", "This runner is shutting down; the step didn't start.", retry_after=1
            )
        if self._held >= self._capacity:
            raise _overloaded(f"This runner already holds {self._held} steps; the step didn't start.")
        self._held += 1
        try:
            yield
        finally:
            self._held -= 1
            if self._draining and not self._held:
                self._empty.set()

    @contextlib.asynccontextmanager
    async def turn(self, tenant: str) -> AsyncIterator[None]:
        """Hold one of the fewer turns to run."""
        if self._free:
            self._free -= 1
        else:
            await self._wait(tenant)
        try:
            yield
        finally:
            self._pass_on()

    async def _wait(self, tenant: str) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(tenant, deque()).append(turn)
        try:
            async with asyncio.timeout(self._max_wait):
                await turn
        except BaseException as error:
            if turn.done() and not turn.cancelled():
                self._pass_on()
            elif turn in self._waiting.get(tenant, ()):
                self._waiting[tenant].remove(turn)
            if isinstance(error, TimeoutError):
                raise _overloaded(
                    f"The step waited {self._max_wait:g} s for its turn and didn't start."
                ) from None
            raise

    def _pass_on(self) -> None:
        while self._waiting:
            tenant = next(iter(self._waiting))
            queue = self._waiting.pop(tenant)
            turn = queue.popleft() if queue else None
            if queue:
                self._waiting[tenant] = queue
            if turn is not None and not turn.done():
                turn.set_result(None)
                return
        self._free += 1

    async def drain(self, grace: float) -> bool:
        """Refuse new steps, and say whether those held ended within `grace` seconds."""
        self._draining = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace):
                if self._held:
                    await self._empty.wait()
        return not self._held
