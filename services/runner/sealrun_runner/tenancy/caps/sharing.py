"""How runners divide a cap among themselves. These are pure functions of what the database holds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# After this long the tokens that a silent runner borrowed are written off.
LOAN_SECONDS = 15.0


@dataclass(frozen=True, slots=True)
class Share:
    """One runner's part in a cap on what runs at once."""

    held: int = 0  # The slots that no other runner may use.
    wanted: int = 0  # What it is running and what waits there, if anything waits; otherwise 0.
    waiting_since: float | None = None  # When the longest waiter came, on the database's clock.


def _fair_part(cap: int, own: Share, others: Sequence[Share]) -> int:
    """Those who want less than an equal part get it all, and odd slots go to the longest waiters."""
    unserved = sorted([own, *others], key=lambda share: share.wanted)
    while unserved[0].wanted <= cap // len(unserved):
        served = unserved.pop(0)
        if served is own:
            return own.wanted
        cap -= served.wanted
    part, odd = divmod(cap, len(unserved))
    if own.waiting_since is None:
        return part
    ahead = sum(
        share.waiting_since is not None and share.waiting_since < own.waiting_since for share in unserved
    )
    return part + 1 if ahead < odd else part


def slots_to_hold(cap: int, own: Share, others: Sequence[Share], runners: int) -> int:
    """How many slots a runner should have. `own.wanted` counts what it runs even if nothing waits."""
    free = max(0, cap - sum(share.held for share in others))
    if any(share.wanted > 0 for share in others):
        return min(free, _fair_part(cap, own, [share for share in others if share.wanted > 0]))
    # Spare slots let the next steps start at once. Runners that may yet get a step are left theirs.
    spare = min(max(own.held, math.ceil(cap / runners)), cap // (len(others) + 1))
    return min(free, max(own.wanted, spare))


class Loan(NamedTuple):
    tokens: int
    expire_time: float


@dataclass(frozen=True, slots=True)
class Bucket:
    """A tenant's token bucket, of which each runner borrows some to spend from memory."""

    tokens: float
    update_time: float
    loans: Mapping[str, Loan] = field(default_factory=dict)  # By runner.

    def refilled(self, per_minute: int, now: float) -> "Bucket":
        loans = {runner: loan for runner, loan in self.loans.items() if loan.expire_time > now}
        # Lent tokens still take up room, or a burst could spend a full bucket and the loans too.
        room = per_minute - sum(loan.tokens for loan in loans.values())
        grown = self.tokens + max(0.0, now - self.update_time) * per_minute / 60
        return Bucket(max(0.0, min(grown, room)), now, loans)

    def settled(
        self, runner: str, per_minute: int, unspent: int, waiting: int, runners: int, wants_spare: bool
    ) -> "Bucket":
        """The bucket once a runner has returned what it didn't spend, and borrowed anew."""
        loans = {other: loan for other, loan in self.loans.items() if other != runner}
        room = per_minute - sum(loan.tokens for loan in loans.values())
        available = max(0, min(self.tokens + unspent, room))  # The rate may have been lowered since.
        borrowed = min(waiting, math.floor(available))
        if wants_spare:
            # Loans shrink with the bucket, so the last tokens go to whichever runner has a step for them.
            borrowed += math.floor((available - borrowed) / (2 * runners - 1))
        if borrowed:
            loans[runner] = Loan(borrowed, self.update_time + LOAN_SECONDS)
        return Bucket(available - borrowed, self.update_time, loans)

    def lent_to(self, runner: str) -> int:
        return self.loans[runner].tokens if runner in self.loans else 0
