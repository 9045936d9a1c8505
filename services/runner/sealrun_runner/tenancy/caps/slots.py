"""Caps on what runs at once, such as a tenant's steps or a tool's calls.

A runner holds some of a cap's slots, and hands them to steps from memory. It trades slots in the background,
with no lock: it first writes what it means to hold, then reads what the others hold, and uses only what fits
beside theirs. Of two runners that reach for the same slot, at least one therefore sees the other.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from sealrun_base.errors import ResourceExhausted
from sealrun_runner.tenancy.caps.exchange import keep_exchanging
from sealrun_runner.tenancy.caps.sharing import Share, slots_to_hold

# How long a reading is acted on. It ends before the others could take a silent runner for dead.
TRUST_SECONDS = 5.0
IDLE_SECONDS = 30.0  # After this, a runner gives up its part in a cap.
# The pauses between readings: with no other runner, with others, and while steps wait for slots.
_ALONE_SECONDS = 0.5
_HOLDING_SECONDS = 0.1
_WAITING_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class Reading:
    now: float  # On the database's clock.
    runners: int
    is_heard: bool  # Whether the others will count this runner's shares for TRUST_SECONDS more.
    own: Mapping[str, Share]
    others: Mapping[str, list[Share]]


class ShareStore(Protocol):
    async def read(self, keys: Collection[str]) -> Reading: ...

    async def write(self, shares: Mapping[str, Share | None]) -> None:
        """Replace this runner's shares of these caps. None removes one."""


@dataclass(slots=True)
class _Cap:
    size: int
    last_use: float
    in_use: int = 0
    usable: int = 0  # Never more than the database says that this runner holds.
    trusted_until: float = 0.0
    is_wanted_elsewhere: bool = False
    waiters: dict[asyncio.Future[None], float] = field(default_factory=dict)  # Each has its arrival time.


class Slots:
    def __init__(
        self, store: ShareStore, max_wait: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._store = store
        self._max_wait = max_wait
        self._clock = clock
        self._caps: dict[str, _Cap] = {}
        self._is_due = asyncio.Event()
        self.waiting = 0

    def hold(self, key: str, size: int) -> contextlib.AbstractAsyncContextManager[Callable[[], None] | None]:
        """Hold one of the `size` slots that the installation has for `key`. A size of 0 is no cap.

        Under a cap, it yields a function that gives the slot back early.
        """
        return self._hold(key, size) if size else contextlib.nullcontext()

    @contextlib.asynccontextmanager
    async def _hold(self, key: str, size: int) -> AsyncIterator[Callable[[], None]]:
        cap = self._caps.setdefault(key, _Cap(size, self._clock()))
        if size < cap.size:  # What was this runner's part may now be too much.
            cap.usable = 0
        cap.size = size
        if not cap.waiters and self._has_room(cap):
            cap.in_use += 1
        else:
            await self._wait(cap)
        with contextlib.ExitStack() as held:
            held.callback(self._release, cap)
            yield held.close

    def _has_room(self, cap: _Cap) -> bool:
        return cap.in_use < min(cap.usable, cap.size) and self._clock() < cap.trusted_until

    async def _wait(self, cap: _Cap) -> None:
        turn = asyncio.get_running_loop().create_future()
        if not cap.waiters and cap.usable < cap.size:
            self._is_due.set()
        cap.waiters[turn] = self._clock()
        self.waiting += 1
        try:
            async with asyncio.timeout(self._max_wait):
                await turn
        except BaseException as error:
            cap.waiters.pop(turn, None)
            if turn.done() and not turn.cancelled():
                self._release(cap)
            if isinstance(error, TimeoutError):
                message = (
                    f"The step waited {self._max_wait:g} s behind a cap of {cap.size:,} at once, and didn't"
                    " start."
                )
                raise ResourceExhausted("QUEUE_FULL", message, retry_after=1) from None
            raise
        finally:
            self.waiting -= 1

    def _release(self, cap: _Cap) -> None:
        cap.in_use -= 1
        cap.last_use = self._clock()
        self._wake(cap)
        if cap.is_wanted_elsewhere and cap.in_use >= cap.usable:
            self._is_due.set()

    def _wake(self, cap: _Cap) -> None:
        while cap.waiters and self._has_room(cap):
            turn = next(iter(cap.waiters))
            del cap.waiters[turn]
            if not turn.done():
                cap.in_use += 1
                turn.set_result(None)

    async def keep_exchanging(self) -> None:
        await keep_exchanging(self.exchange, self._is_due)

    async def exchange(self) -> float | None:
        """One round of trading. Returns the seconds until the next, or None while no cap is in use."""
        if not self._caps:
            return None
        caps = dict(self._caps)
        began = self._clock()
        reading = await self._store.read(caps.keys())
        changes: dict[str, Share | None] = {}
        has_grown = False
        for key, cap in caps.items():
            cap.trusted_until = began + TRUST_SECONDS if reading.is_heard else 0.0
            written = reading.own.get(key)
            share = self._settle(cap, written or Share(), reading.others.get(key, []), reading)
            if share != written:
                changes[key] = share
                has_grown |= share is not None and share.held > (written.held if written else 0)
            elif share is None:
                del self._caps[key]
        if changes:
            await self._store.write(changes)
        if has_grown:  # The new slots can be used once a reading shows that nobody else took them.
            return 0
        if any(cap.waiters and cap.usable < cap.size for cap in caps.values()):
            return _WAITING_SECONDS
        return _ALONE_SECONDS if reading.runners == 1 else _HOLDING_SECONDS

    def _settle(self, cap: _Cap, written: Share, others: list[Share], reading: Reading) -> Share | None:
        """Act on a reading, and return the share to write."""
        now = self._clock()
        wanted = cap.in_use + len(cap.waiters)
        if not wanted and now - cap.last_use > IDLE_SECONDS:
            cap.usable = 0
            return None
        own = Share(written.held, wanted, self._waiting_since(cap, written, reading))
        target = slots_to_hold(cap.size, own, others, reading.runners)
        cap.usable = min(target, written.held)
        cap.is_wanted_elsewhere = bool(others)
        self._wake(cap)
        held = max(target, cap.in_use)
        if not cap.waiters:
            return Share(held)
        return replace(own, held=held, waiting_since=self._waiting_since(cap, written, reading))

    def _waiting_since(self, cap: _Cap, written: Share, reading: Reading) -> float | None:
        if not cap.waiters:
            return None
        since = reading.now - (self._clock() - next(iter(cap.waiters.values())))
        # Two clocks never agree exactly, and their jitter is no reason for a write.
        if written.waiting_since is not None and abs(since - written.waiting_since) < _WAITING_SECONDS:
            return written.waiting_since
        return since
