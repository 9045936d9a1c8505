"""A runner's machines. Each has a short lifetime that the runner renews, so none outlasts it for long."""

import asyncio
import contextlib
import logging
import time
import uuid
from collections.abc import Coroutine
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from sealrun_runner.backends.remote.provider import ListedMachine, Machine, MachineSpec, Provider
from sealrun_runner.backends.remote.settings import RemoteSettings
from sealrun_sandbox.providers.failures import ProviderFailure, Trouble, retrying

OUR_LABELS = {"sealrun": "v1"}  # Another version of these labels would have another value.
_RUNNER = "sealrun-runner"
_KEY = "sealrun-key"
_LEASE = "sealrun-lease"
_RUN = "sealrun-run"
_RENEWALS_IN_A_LEASE = 5
_CLOSE_SECONDS = 10
_log = logging.getLogger(__name__)


@dataclass(eq=False, slots=True)
class Lease:
    key: str
    spec: MachineSpec
    machine: Machine
    renewed: float = field(default_factory=time.monotonic)
    is_lost: bool = False


def _is_lapsing(listed: ListedMachine, ends_at: datetime | None) -> bool:
    """Whether its runner has missed three renewals."""
    lease = listed.labels.get(_LEASE, "")
    if ends_at is None or not lease.isdecimal():
        return False
    return (ends_at - datetime.now(UTC)).total_seconds() < int(lease) / 3


class Fleet:
    def __init__(self, provider: Provider, settings: RemoteSettings, runner_id: str) -> None:
        self._provider = provider
        self._settings = settings
        self._runner_id = runner_id
        self._leases: dict[str, Lease | None] = {}  # By key. None while the machine is being made.
        self._tasks: set[asyncio.Task[Any]] = set()

    async def acquire(self, spec: MachineSpec, run_id: str) -> Lease:
        """`release` must follow."""
        key = str(uuid.uuid4())
        lifetime = self._settings.provider_lease_seconds
        labels = {
            **OUR_LABELS,
            _RUNNER: self._runner_id,
            _KEY: key,
            _LEASE: str(lifetime),
            _RUN: run_id or "none",
        }
        self._leases[key] = None
        try:
            machine = await retrying(
                self._settings.provider_retry_seconds, lambda: self._create(key, spec, labels, lifetime)
            )
        except BaseException:
            del self._leases[key]  # If one was made all the same, it is now the sweep's.
            raise
        lease = self._leases[key] = Lease(key, spec, machine)
        return lease

    async def _create(self, key: str, spec: MachineSpec, labels: dict[str, str], lifetime: int) -> Machine:
        creating = asyncio.create_task(self._provider.create(key, spec, labels, lifetime))
        try:
            return await asyncio.shield(creating)
        except asyncio.CancelledError:
            self._spawn(self._delete_once_made(creating))
            raise

    async def _delete_once_made(self, creating: asyncio.Task[Machine]) -> None:
        with contextlib.suppress(ProviderFailure):
            await self._delete((await creating).id)

    def release(self, lease: Lease) -> asyncio.Task[None]:
        """Delete the machine. The task goes on whether or not it is waited for, and never fails."""
        lease.is_lost = True
        self._leases.pop(lease.key, None)
        return self._spawn(self._delete(lease.machine.id))

    async def _delete(self, machine_id: str) -> None:
        try:
            await retrying(self._settings.provider_retry_seconds, lambda: self._provider.delete(machine_id))
        except ProviderFailure as failure:
            _log.warning("The machine %s is left to the sweep or its lifetime. %s", machine_id, failure)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def keep_alive(self) -> None:
        """Renew each lease when it is due, until cancelled."""
        interval = self._settings.provider_lease_seconds / _RENEWALS_IN_A_LEASE
        while True:
            await asyncio.sleep(interval / 4)
            for lease in filter(None, self._leases.values()):
                if time.monotonic() - lease.renewed >= interval:
                    lease.renewed = time.monotonic()
                    self._spawn(self._renew(lease, interval))

    async def _renew(self, lease: Lease, patience: float) -> None:
        try:
            await retrying(patience, lambda: lease.machine.renew(self._settings.provider_lease_seconds))
        except ProviderFailure as failure:
            if failure.trouble is Trouble.GONE:
                lease.is_lost = True
                self._leases.pop(lease.key, None)
            else:
                _log.warning("The machine %s wasn't renewed. %s", lease.machine.id, failure)

    async def sweep(self) -> None:
        """Delete this runner's machines that it doesn't hold, and those whose runner has died."""
        try:
            found = await self._provider.find(OUR_LABELS)
        except ProviderFailure as failure:
            raise failure.for_caller() from None
        for listed in found:
            with contextlib.suppress(ProviderFailure):
                if await self._is_abandoned(listed):
                    await self._provider.delete(listed.id)

    async def _is_abandoned(self, listed: ListedMachine) -> bool:
        if listed.labels.get(_RUNNER) == self._runner_id:
            return listed.labels.get(_KEY) not in self._leases
        if not _is_lapsing(listed, listed.ends_at):
            return False
        # A listing can lag behind a renewal, so the machine's own record decides.
        return _is_lapsing(listed, await self._provider.ends_at(listed.id))

    async def close(self) -> None:
        for lease in list(filter(None, self._leases.values())):
            self.release(lease)
        if self._tasks:
            _, late = await asyncio.wait(self._tasks, timeout=_CLOSE_SECONDS)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)
