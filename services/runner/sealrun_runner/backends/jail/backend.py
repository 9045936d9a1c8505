"""The local backend."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from sealrun_base.errors import FailedPrecondition
from sealrun_base.settings import GIB
from sealrun_base.tasks import in_background
from sealrun_runner.backends.isolate.pool import Isolates, worker_kind
from sealrun_runner.backends.isolate.unjailed import UnjailedIsolates
from sealrun_runner.backends.jail.cell import Cell, CellKind
from sealrun_runner.backends.jail.checks import prove_isolation, prove_unjailed
from sealrun_runner.backends.jail.metering import RunningSteps
from sealrun_runner.backends.jail.nursery import Nursery
from sealrun_runner.backends.jail.running import Running
from sealrun_runner.backends.jail.scratch import ScratchFolders
from sealrun_runner.backends.jail.template import JailHost, SandboxExtras, TemplateKind
from sealrun_runner.buffers.spool import full_disk_explained
from sealrun_runner.model.job import Check, ExitReport, InputFile, Job, Limits, Runtime, Sink
from sealrun_sandbox.images.layout import DEFAULT_IMAGE, ImageLayout
from sealrun_sandbox.jail.cgroups import CgroupTree
from sealrun_sandbox.jail.trees import remove_tree
from sealrun_sandbox.jail.user import JailSettings, host_user

_PLAIN = TemplateKind()
_DEFAULT_KEY = (DEFAULT_IMAGE.key, _PLAIN)
# CommonJS packages whose loading has no effect and reads no setting, so it can come before the step.
_NODE_PRELOAD = ("dayjs", "lodash", "moment", "papaparse")


class LocalSettings(JailSettings):
    pool_idle_seconds: PositiveFloat = Field(
        default=120, description="How long ready sandboxes and an image's template outlast their last use."
    )
    max_templates: PositiveInt = Field(default=16, description="The most idle templates that are kept.")
    min_free_disk_bytes: NonNegativeInt = Field(
        default=GIB, description="What steps must leave free on the data disk; at most a quarter of it."
    )
    unjailed_isolates: bool = Field(
        default=False,
        description="With no jail, run import-free JavaScript in plain processes, walled only by V8.",
    )


def _template_kind(job: Job, usual_memory_bytes: int) -> TemplateKind:
    # In a session, a package that an earlier step installed must win over the image's.
    imports = () if job.session else job.imports
    if job.runtime is Runtime.NODE:
        named = {specifier.partition("@")[0] for specifier in imports}
        preload = tuple(name for name in _NODE_PRELOAD if name in named)
        return TemplateKind(Runtime.NODE, preload, memory_bytes=usual_memory_bytes)
    preload = tuple(name for name in job.image.preload if name in imports)
    return TemplateKind(preload=preload, cpus=job.limits.cpus) if preload else _PLAIN


def _cell_kind(
    runtime: Runtime,
    limits: Limits,
    *,
    workspace: str | None = None,
    has_files: bool = False,
    disk_room: int = 0,
) -> CellKind:
    return CellKind(
        runtime=runtime,
        memory_bytes=limits.memory_bytes,
        cpus=limits.cpus,
        processes=limits.processes,
        disk_bytes=limits.disk_bytes,
        workspace=workspace,
        has_files=has_files,
        disk_room=disk_room,
    )


async def _place(file: InputFile, folder: Path) -> None:
    path = folder / file.name
    with full_disk_explained():
        for parent in reversed(Path(file.name).parents[:-1]):
            (folder / parent).mkdir(exist_ok=True)
            (folder / parent).chmod(0o755)
        with path.open("xb") as target:
            os.fchmod(target.fileno(), 0o444)
            if isinstance(file.content, bytes):
                target.write(file.content)
            else:
                async for chunk in file.content():
                    await asyncio.to_thread(target.write, chunk)


class LocalBackend:
    name = "local"

    def __init__(self, host: JailHost, settings: LocalSettings, folder: Path) -> None:
        self._host, self._settings = host, settings
        self._scratch = ScratchFolders(folder, settings, settings.min_free_disk_bytes)
        self.steps = RunningSteps(self._scratch.disk_space)
        self._nurseries: dict[tuple[str, TemplateKind], Nursery] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._workspaces: dict[str, tuple[str, Path]] = {}  # Each session's image key and folder.
        isolates_folder = self._scratch.hold("isolates")
        self._workers = Nursery(host, DEFAULT_IMAGE, TemplateKind(Runtime.ISOLATE), isolates_folder)
        self._isolates = Isolates(self._workers, self.steps)
        self._usual_memory_bytes = 0
        self._always_ready: frozenset[CellKind] = frozenset()
        self._unjailed: UnjailedIsolates | None = None
        self.checks: Sequence[Check] = ()

    def _nursery(self, image: ImageLayout, kind: TemplateKind) -> Nursery:
        if (key := (image.key, kind)) not in self._nurseries:
            self._nurseries[key] = Nursery(self._host, image, kind, self._scratch.hold(image.key))
        return self._nurseries[key]

    def _retire_idle_templates(self, idle_seconds: float) -> None:
        """Those that are past the cap, or that have been idle for that long."""
        idle = [key for key, nursery in self._nurseries.items() if key != _DEFAULT_KEY and not nursery.users]
        idle.sort(key=lambda key: self._nurseries[key].last_use, reverse=True)
        stale = time.monotonic() - idle_seconds
        for rank, key in enumerate(idle):
            if rank >= self._settings.max_templates or self._nurseries[key].last_use < stale:
                task = asyncio.create_task(self._close_nursery(key[0], self._nurseries.pop(key)))
                self._closing.add(task)
                task.add_done_callback(self._closing.discard)

    async def _close_nursery(self, image_key: str, nursery: Nursery) -> None:
        await nursery.close()
        self._scratch.release(image_key)

    async def start(self, process_limits: Limits, isolate_limits: Limits) -> None:
        self._usual_memory_bytes = process_limits.memory_bytes
        kinds = (_cell_kind(runtime, process_limits) for runtime in (Runtime.PYTHON, Runtime.SHELL))
        self._always_ready = frozenset((*kinds, worker_kind(isolate_limits.memory_bytes)))
        self.checks = await prove_isolation(self.run, self._host, process_limits, isolate_limits)
        if self._settings.unjailed_isolates and not self.checks[0].passed:
            self._unjailed = UnjailedIsolates()
            others = [check for check in self.checks if check.name != "isolate"]
            self.checks = [*others, await prove_unjailed(self._unjailed.run, isolate_limits)]

    def admit(self, job: Job) -> None:
        if self._unjailed and job.runtime is Runtime.ISOLATE:
            return
        for check in self.checks:
            if check.required and not check.passed:
                message = f"This server can't isolate steps. {check.detail} {check.remedy}"
                raise FailedPrecondition("ISOLATION_UNAVAILABLE", message)

    async def run(self, job: Job, sink: Sink) -> ExitReport:
        self.admit(job)
        if job.runtime is Runtime.ISOLATE:
            return await (self._unjailed or self._isolates).run(job, sink)
        kind = _cell_kind(
            job.runtime,
            job.limits,
            workspace=self._workspace(job),
            has_files=bool(job.files),
            disk_room=self._scratch.room_below(job.limits.disk_bytes),
        )
        nursery = self._nursery(job.image, _template_kind(job, self._usual_memory_bytes))
        cell = await nursery.take(kind)
        try:
            return await self._run_in(cell, job, sink)
        except BaseException:
            await cell.killed()
            raise
        finally:
            nursery.release(cell)
            if len(self._nurseries) > self._settings.max_templates:
                self._retire_idle_templates(self._settings.pool_idle_seconds)

    async def _run_in(self, cell: Cell, job: Job, sink: Sink) -> ExitReport:
        for file in job.files:
            await _place(file, cell.inputs)
        async with job.network.serve(cell.network) if job.network else contextlib.nullcontext():
            running = Running(cell, job, sink)
            with self.steps.tracking(job.run_id, running):
                return await running.run()

    def _workspace(self, job: Job) -> str | None:
        if job.session is None:
            return None
        if job.session not in self._workspaces:
            folder = self._scratch.hold(job.image.key) / f"session-{job.session}"
            self._workspaces[job.session] = (job.image.key, folder)
        _, folder = self._workspaces[job.session]
        return host_user(self._settings).make_folder(folder).name

    async def end_session(self, session: str) -> None:
        if workspace := self._workspaces.pop(session, None):
            image_key, folder = workspace
            await asyncio.to_thread(remove_tree, folder)
            self._scratch.release(image_key)

    async def tend(self) -> None:
        """Shrink the pools to what is being used, until cancelled."""
        idle_seconds = self._settings.pool_idle_seconds
        while True:
            await asyncio.sleep(idle_seconds / 4)
            self._isolates.trim(idle_seconds)
            self._workers.trim(self._always_ready)
            self._retire_idle_templates(idle_seconds)
            for key, nursery in self._nurseries.items():
                nursery.trim(self._always_ready if key == _DEFAULT_KEY else frozenset())

    async def close(self) -> None:
        self._isolates.trim(0)
        if self._unjailed:
            await self._unjailed.close()
        nurseries = (self._workers, *self._nurseries.values())
        await asyncio.gather(*self._closing, *(each.close() for each in nurseries))


@contextlib.asynccontextmanager
async def open_local_backend(
    settings: LocalSettings,
    folder: Path,
    process_limits: Limits,
    isolate_limits: Limits,
    furnishing: SandboxExtras | None = None,
) -> AsyncIterator[LocalBackend]:
    """`folder` is for the sandboxes' files. Sandboxes with the given limits are always kept ready."""
    async with contextlib.AsyncExitStack() as stack:
        cgroups = CgroupTree(settings.cgroups)
        stack.callback(cgroups.close)
        backend = LocalBackend(JailHost(settings, cgroups, furnishing or SandboxExtras()), settings, folder)
        stack.push_async_callback(backend.close)
        await backend.start(process_limits, isolate_limits)
        await stack.enter_async_context(in_background(backend.tend()))
        yield backend
