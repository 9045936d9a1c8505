"""Bounds the steps that a runner holds, and keeps one tenant's flood from starving another."""

import asyncio
import contextlib
import random
from collections import Counter, deque
from collections.abc import AsyncIterator, Iterator

from sealrun_common.errors import ResourceExhausted, Unavailable

_NO_CAP = 2**31


def _overloaded(message: str) -> ResourceExhausted:
    # Spread out, so that the refused don't all come back at once.
    return ResourceExhausted("QUEUE_FULL", message, retry_after=random.uniform(0.5, 1.5))


def _count_down(counts: Counter[str], tenant: str) -> None:
    counts[tenant] -= 1
    if not counts[tenant]:
        del counts[tenant]


class Admission:
    """A full runner still takes a tenant that has less than its share, up to half as many steps again."""

    def __init__(self, max_running: int, max_queued: int, max_wait: float) -> None:
        self._max_running, self._capacity, self._max_wait = max_running, max_running + max_queued, max_wait
        self._held, self._running = Counter[str](), Counter[str]()
        self.held = self.running = self.queued = 0
        self._passing = 0
        # Each waiter's turn and its tenant's cap. The first tenant's turn is next.
        self._waiting: dict[str, deque[tuple[asyncio.Future[None], int]]] = {}
        self._draining = False
        self._empty = asyncio.Event()

    def check_open(self) -> None:
        if self._draining:
            raise Unavailable("DRAINING", "This runner is shutting down; nothing was started.", retry_after=1)

    @staticmethod
    def _fits(total: int, limit: int, counts: Counter[str], tenant: str) -> bool:
        if total < limit:
            return True
        share = limit / (len(counts) + (tenant not in counts))
        return counts[tenant] < share and total < limit + (limit + 1) // 2

    @contextlib.contextmanager
    def place(self, tenant: str) -> Iterator[None]:
        """Hold one of the runner's places for a step's whole life, or refuse it at once."""
        self.check_open()
        if not self._fits(self.held, self._capacity, self._held, tenant):
            raise _overloaded(f"This runner already holds {self.held} steps; the step didn't start.")
        self.held += 1
        self._held[tenant] += 1
        try:
            yield
        finally:
            self.held -= 1
            _count_down(self._held, tenant)
            self._note_leaving()

    @contextlib.contextmanager
    def passing(self) -> Iterator[None]:
        """For a step that is passed on to another runner: it takes no place, but a drain waits for it."""
        self.check_open()
        self._passing += 1
        try:
            yield
        finally:
            self._passing -= 1
            self._note_leaving()

    def _note_leaving(self) -> None:
        if self._draining and not (self.held or self._passing):
            self._empty.set()

    def _take(self, tenant: str, cap: int) -> bool:
        if self._running[tenant] >= cap or not self._fits(
            self.running, self._max_running, self._running, tenant
        ):
            return False
        self.running += 1
        self._running[tenant] += 1
        return True

    @contextlib.asynccontextmanager
    async def turn(self, tenant: str, cap: int = 0) -> AsyncIterator[None]:
        """Hold one of the fewer turns to run. The tenant has at most `cap` of them, if that is set."""
        if tenant in self._waiting or not self._take(tenant, cap or _NO_CAP):
            await self._wait(tenant, cap or _NO_CAP)
        try:
            yield
        finally:
            self._give_back(tenant)

    async def _wait(self, tenant: str, cap: int) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(tenant, deque()).append((turn, cap))
        self.queued += 1
        try:
            async with asyncio.timeout(self._max_wait):
                await turn
        except BaseException as error:
            if turn.done() and not turn.cancelled():
                self._give_back(tenant)
            elif (turn, cap) in (queue := self._waiting.get(tenant, deque())):
                queue.remove((turn, cap))
                if not queue:
                    del self._waiting[tenant]
            if isinstance(error, TimeoutError):
                raise _overloaded(
                    f"The step waited {self._max_wait:g} s for its turn and didn't start."
                ) from None
            raise
        finally:
            self.queued -= 1

    def _give_back(self, tenant: str) -> None:
        self.running -= 1
        _count_down(self._running, tenant)
        while self._wake_one():
            pass

    def _wake_one(self) -> bool:
        for tenant, queue in self._waiting.items():
            turn, cap = queue[0]
            if turn.done() or self._take(tenant, cap):
                queue.popleft()
                del self._waiting[tenant]
                if queue:
                    self._waiting[tenant] = queue
                if not turn.done():
                    turn.set_result(None)
                return True
        return False

    async def drain(self, grace: float) -> bool:
        """Refuse new steps, and say whether those held ended within `grace` seconds."""
        self._draining = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace):
                if self.held or self._passing:
                    await self._empty.wait()
        return not (self.held or self._passing)
