"""Tenants' rates. A runner borrows from a tenant's bucket in the background, and spends from memory."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from sealrun_base.errors import ResourceExhausted, Unavailable
from sealrun_runner.tenancy.caps.exchange import keep_exchanging
from sealrun_runner.tenancy.caps.sharing import LOAN_SECONDS, Bucket

IDLE_SECONDS = 30.0  # After this, a runner returns all that it has borrowed.
RECALL_SECONDS = 1.0  # How long a step waits for other runners to return their spare tokens.
# A runner stops spending a loan well before the others would write it off, and renews it sooner still.
_TRUST_SECONDS = LOAN_SECONDS * 2 / 3
_RENEW_SECONDS = LOAN_SECONDS / 3
_DATABASE_SECONDS = 10
# The pauses between readings, while this runner only holds tokens and while steps wait for some.
_HOLDING_SECONDS = 0.2
_WAITING_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class Reading:
    now: float  # On the database's clock.
    runners: int
    buckets: Mapping[str, Bucket]


class BucketStore(Protocol):
    async def read(self, tenants: Collection[str]) -> Reading: ...

    async def replace(self, changes: Mapping[str, tuple[Bucket | None, Bucket]]) -> Collection[str]:
        """Replace each bucket that is still as it was read, and return the tenants of those."""


@dataclass(slots=True)
class _Account:
    """What this runner has borrowed for one tenant, and the steps that wait for more."""

    per_minute: int
    last_use: float
    tokens: int = 0
    loan_time: float = 0.0
    empty_until: float = 0.0
    waiters: dict[asyncio.Future[bool], float] = field(default_factory=dict)  # Each has its arrival time.

    def answer(self, waiter: asyncio.Future[bool], may_start: bool) -> None:
        del self.waiters[waiter]
        if not waiter.done():
            if may_start:
                self.tokens -= 1
            waiter.set_result(may_start)


class Rates:
    def __init__(
        self, store: BucketStore, runner_id: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._store = store
        self._runner_id = runner_id
        self._clock = clock
        self._accounts: dict[str, _Account] = {}
        self._is_due = asyncio.Event()

    async def spend(self, tenant: str, per_minute: int) -> None:
        """Count one step against the tenant's rate, or refuse it."""
        now = self._clock()
        account = self._accounts.setdefault(tenant, _Account(per_minute, now))
        if account.per_minute != per_minute:  # The loan was sized for the old rate.
            account.per_minute = per_minute
            account.empty_until = 0.0
            account.tokens = min(account.tokens, per_minute)
        account.last_use = now
        if self._unspent(account):
            account.tokens -= 1
        elif now < account.empty_until or not await self._wait(account):
            message = f"This tenant may start {per_minute:,} steps a minute; the step didn't start."
            wait = max(account.empty_until - self._clock(), 0.001)
            raise ResourceExhausted("RATE_LIMITED", message, retry_after=wait)

    def _unspent(self, account: _Account) -> int:
        if self._clock() > account.loan_time + _TRUST_SECONDS:
            account.tokens = 0
        return account.tokens

    async def _wait(self, account: _Account) -> bool:
        waiter: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        if not account.waiters:
            self._is_due.set()
        account.waiters[waiter] = self._clock()
        try:
            async with asyncio.timeout(_DATABASE_SECONDS):
                return await waiter
        except TimeoutError:
            message = "The database isn't answering, so the tenant's rate is unknown; the step didn't start."
            raise Unavailable("DATABASE_UNAVAILABLE", message, retry_after=1) from None
        finally:
            account.waiters.pop(waiter, None)

    async def keep_exchanging(self) -> None:
        await keep_exchanging(self.exchange, self._is_due)

    async def exchange(self) -> float | None:
        """One round of borrowing. Returns the seconds until the next, or None while no rate is in use."""
        if not self._accounts:
            return None
        accounts = dict(self._accounts)
        began = self._clock()
        reading = await self._store.read(accounts.keys())
        changes: dict[str, tuple[Bucket | None, Bucket]] = {}
        withheld: dict[str, int] = {}
        for tenant, account in accounts.items():
            stored = reading.buckets.get(tenant)
            bucket = self._settled(account, stored, reading)
            loan = bucket.lent_to(self._runner_id)
            recorded = stored.lent_to(self._runner_id) if stored else 0
            is_old = loan and began - account.loan_time > _RENEW_SECONDS
            has_changed = loan != recorded or loan != account.tokens
            if is_old or has_changed:
                changes[tenant] = (stored, bucket)
                # Steps go on spending during the write, but not what is being returned.
                withheld[tenant] = max(0, account.tokens - loan)
                account.tokens -= withheld[tenant]
            elif not loan:
                self._without_tokens(tenant, account, bucket)
        before = {tenant: accounts[tenant].tokens for tenant in changes}
        replaced = await self._store.replace(changes) if changes else ()
        for tenant, (_, bucket) in changes.items():
            account = accounts[tenant]
            if tenant in replaced:
                account.tokens += bucket.lent_to(self._runner_id) - before[tenant]
                account.loan_time = began
            else:
                account.tokens += withheld[tenant]
            while account.waiters and self._unspent(account):
                account.answer(next(iter(account.waiters)), True)
        if any(accounts[tenant].waiters for tenant in changes):
            return 0
        return _WAITING_SECONDS if any(each.waiters for each in accounts.values()) else _HOLDING_SECONDS

    def _is_idle(self, account: _Account) -> bool:
        return not account.waiters and self._clock() - account.last_use > IDLE_SECONDS

    def _settled(self, account: _Account, stored: Bucket | None, reading: Reading) -> Bucket:
        bucket = (stored or Bucket(account.per_minute, reading.now)).refilled(account.per_minute, reading.now)
        return bucket.settled(
            self._runner_id,
            per_minute=account.per_minute,
            unspent=self._unspent(account),
            waiting=len(account.waiters),
            runners=reading.runners,
            wants_spare=not self._is_idle(account),
        )

    def _without_tokens(self, tenant: str, account: _Account, bucket: Bucket) -> None:
        """Refuse the waiting steps, once the other runners have had time to return what they don't use."""
        now = self._clock()
        for waiter, since in list(account.waiters.items()):
            if not bucket.loans or now - since >= RECALL_SECONDS:
                account.empty_until = now + (1 - bucket.tokens) * 60 / account.per_minute
                account.answer(waiter, False)
        if bucket.tokens >= 1:
            account.empty_until = 0.0
        if self._is_idle(account):
            del self._accounts[tenant]
