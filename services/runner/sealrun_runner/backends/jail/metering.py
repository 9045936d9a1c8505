"""Lets admission measure and stop the steps that run in jails."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from sealrun_runner.backends.usage import DiskSpace, Shortage, Usage

_NEIGHBOUR_SECONDS = 2


class Metered(Protocol):
    """A running step, or a stateful session's sandbox."""

    tenant: str
    has_neighbours: Callable[[], bool]

    def usage(self) -> Usage: ...

    def evict(self, shortage: Shortage) -> None: ...


class Arrivals:
    """Tells whether any other tenant has begun a step lately, and so is likely to begin another."""

    def __init__(self) -> None:
        self._latest_tenant = ""
        self._latest = -math.inf
        self._latest_of_the_others = -math.inf

    def note(self, tenant: str, now: float) -> None:
        if tenant != self._latest_tenant:
            self._latest_tenant = tenant
            self._latest_of_the_others = self._latest
        self._latest = now

    def has_neighbours(self, tenant: str, now: float) -> bool:
        latest = self._latest_of_the_others if tenant == self._latest_tenant else self._latest
        return now - latest < _NEIGHBOUR_SECONDS


class RunningSteps:
    def __init__(self, disk_space: Callable[[], DiskSpace]) -> None:
        self._disk_space = disk_space
        self._by_run_id: dict[str, Metered] = {}
        self._arrivals = Arrivals()

    @contextlib.contextmanager
    def tracking(self, run_id: str, running: Metered) -> Iterator[None]:
        self._by_run_id[run_id] = running
        tenant = running.tenant
        self._arrivals.note(tenant, time.monotonic())
        running.has_neighbours = lambda: self._arrivals.has_neighbours(tenant, time.monotonic())
        try:
            yield
        finally:
            self._by_run_id.pop(run_id, None)

    def usage(self, run_id: str) -> Usage | None:
        running = self._by_run_id.get(run_id)
        return running.usage() if running else None

    def evict(self, run_id: str, shortage: Shortage) -> None:
        if running := self._by_run_id.get(run_id):
            running.evict(shortage)

    def disk_space(self) -> DiskSpace:
        return self._disk_space()
