"""Opens the two backends that run steps on the runner's own host: jails and isolates."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sealrun_base.tasks import in_background
from sealrun_runner.backends.interface import Backend
from sealrun_runner.backends.isolate.backend import IsolateBackend
from sealrun_runner.backends.isolate.pool import WorkerPool
from sealrun_runner.backends.isolate.unjailed import UnjailedIsolates
from sealrun_runner.backends.jail.backend import JailBackend, LocalSettings
from sealrun_runner.backends.jail.checks import prove_isolation, prove_unjailed
from sealrun_runner.backends.jail.metering import RunningSteps
from sealrun_runner.backends.jail.pool import JailPool
from sealrun_runner.backends.jail.scratch import ScratchFolders
from sealrun_runner.backends.jail.zygote import JailHost, ZygoteKind
from sealrun_runner.backends.usage import Sandboxes
from sealrun_runner.model.job import Check, Limits, SandboxExtras
from sealrun_runner.model.runtimes import RUNTIMES, Runtime
from sealrun_sandbox.images.cache import ImageCache
from sealrun_sandbox.images.layout import DEFAULT_IMAGE
from sealrun_sandbox.jail.cgroups import CgroupTree

_TRIMS_IN_AN_IDLE_PERIOD = 4


@dataclass(frozen=True, slots=True)
class LocalBackends:
    jails: Backend
    isolates: Backend
    steps: Sandboxes  # The running steps of both, for admission.
    checks: Sequence[Check]

    def for_runtime(self, runtime: Runtime) -> Backend:
        return self.isolates if RUNTIMES[runtime].in_isolate else self.jails


async def _keep_trimming(jails: JailBackend, workers: WorkerPool, idle_seconds: float) -> None:
    while True:
        await asyncio.sleep(idle_seconds / _TRIMS_IN_AN_IDLE_PERIOD)
        workers.trim(idle_seconds)
        jails.trim()


@contextlib.asynccontextmanager
async def open_local_backends(
    settings: LocalSettings,
    folder: Path,
    process_limits: Limits,
    isolate_limits: Limits,
    extras: SandboxExtras | None = None,
    images: ImageCache | None = None,
) -> AsyncIterator[LocalBackends]:
    """`folder` is for the sandboxes' files. Sandboxes with the given limits are always kept ready.

    Without `images`, only jobs with the default image can run.
    """
    async with contextlib.AsyncExitStack() as stack:
        cgroups = CgroupTree(settings.cgroups)
        stack.callback(cgroups.close)
        host = JailHost(settings, cgroups, extras or SandboxExtras())
        scratch = ScratchFolders(folder, settings, settings.min_free_disk_bytes)
        steps = RunningSteps(scratch.disk_space)

        jails = JailBackend(host, settings, scratch, steps, images, process_limits)
        stack.push_async_callback(jails.close)
        worker_jails = JailPool(host, DEFAULT_IMAGE, ZygoteKind(Runtime.ISOLATE), scratch.hold("isolates"))
        workers = WorkerPool(worker_jails, steps, isolate_limits.memory_bytes)
        stack.push_async_callback(workers.close)

        checks = await prove_isolation(jails.run, workers.run, host, process_limits, isolate_limits)
        has_jail = all(check.passed for check in checks if check.name == "jail")
        if settings.unjailed_isolates and not has_jail:
            unjailed = UnjailedIsolates()
            stack.push_async_callback(unjailed.close)
            checks = [check for check in checks if check.name != "isolate"]
            checks.append(await prove_unjailed(unjailed.run, isolate_limits))
            isolates = IsolateBackend(unjailed.run, checks, needs_jail=False)
        else:
            isolates = IsolateBackend(workers.run, checks)
        jails.checks = checks

        await stack.enter_async_context(
            in_background(_keep_trimming(jails, workers, settings.pool_idle_seconds))
        )
        yield LocalBackends(jails, isolates, steps, checks)
