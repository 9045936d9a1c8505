"""The local backend."""

import asyncio
import contextlib
import hashlib
import os
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from pydantic import Field, PositiveFloat, PositiveInt

from sealrun_common.errors import FailedPrecondition
from sealrun_common.images.layout import DEFAULT_IMAGE, ImageLayout
from sealrun_common.jail.cgroups import CgroupTree
from sealrun_common.jail.trees import remove_tree
from sealrun_common.jail.user import JailSettings, host_user
from sealrun_common.tasks import in_background
from sealrun_runner.backends.local.cell import Cell, CellKind
from sealrun_runner.backends.local.checks import prove_isolation, prove_unjailed
from sealrun_runner.backends.local.isolates import Isolates, worker_kind
from sealrun_runner.backends.local.nursery import Nursery
from sealrun_runner.backends.local.running import Running
from sealrun_runner.backends.local.template import Furnishing, JailHost, TemplateKind
from sealrun_runner.backends.local.unjailed import UnjailedIsolates
from sealrun_runner.job import Check, Ending, InputFile, Job, Limits, Runtime, Sink
from sealrun_runner.spool import full_disk_explained

_PLAIN = TemplateKind()
# CommonJS packages whose loading has no effect and reads no setting, so it can come before the step.
_NODE_PRELOAD = ("dayjs", "lodash", "moment", "papaparse")


class LocalSettings(JailSettings):
    pool_idle_seconds: PositiveFloat = Field(
        default=120, description="How long ready sandboxes and an image's template outlast their last use."
    )
    max_templates: PositiveInt = Field(default=16, description="The most idle templates that are kept.")
    unjailed_isolates: bool = Field(
        default=False,
        description="With no jail, run import-free JavaScript in plain processes, walled only by V8.",
    )


def _template_kind(job: Job) -> TemplateKind:
    # In a session, a package that an earlier step installed must win over the image's.
    imports = () if job.session else job.imports
    if job.runtime is Runtime.NODE:
        named = {specifier.partition("@")[0] for specifier in imports}
        preload = tuple(name for name in _NODE_PRELOAD if name in named)
        return TemplateKind(Runtime.NODE, preload, memory_bytes=job.limits.memory_bytes)
    preload = tuple(name for name in job.image.preload if name in imports)
    return TemplateKind(preload=preload, cpus=job.limits.cpus) if preload else _PLAIN


def _cell_kind(
    runtime: Runtime, limits: Limits, workspace: str | None = None, has_files: bool = False
) -> CellKind:
    return CellKind(
        runtime, limits.memory_bytes, limits.cpus, limits.processes, limits.disk_bytes, workspace, has_files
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
        self._host, self._settings, self._folder = host, settings, folder
        self._nurseries: dict[tuple[str, TemplateKind], Nursery] = {}
        self._workspaces: dict[str, Path] = {}
        self._workers = Nursery(host, DEFAULT_IMAGE, TemplateKind(Runtime.ISOLATE), self._scratch("isolates"))
        self._isolates = Isolates(self._workers)
        self._always_ready: frozenset[CellKind] = frozenset()
        self._unjailed: UnjailedIsolates | None = None
        self.checks: Sequence[Check] = ()

    def _scratch(self, owner: str) -> Path:
        """A template may load its image's packages, so it sees only the folders of that image's steps."""
        name = hashlib.sha256(owner.encode()).hexdigest()[:16]
        return host_user(self._settings).make_folder(self._folder / name)

    def _nursery(self, image: ImageLayout, kind: TemplateKind) -> Nursery:
        if (key := (image.key, kind)) not in self._nurseries:
            self._nurseries[key] = Nursery(self._host, image, kind, self._scratch(image.key))
        return self._nurseries[key]

    async def start(self, process_limits: Limits, isolate_limits: Limits) -> None:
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

    async def run(self, job: Job, sink: Sink) -> Ending:
        self.admit(job)
        if job.runtime is Runtime.ISOLATE:
            return await (self._unjailed or self._isolates).run(job, sink)
        nursery = self._nursery(job.image, _template_kind(job))
        cell = await nursery.take(_cell_kind(job.runtime, job.limits, self._workspace(job), bool(job.files)))
        try:
            return await self._run_in(cell, job, sink)
        except BaseException:
            await cell.killed()
            raise
        finally:
            nursery.release(cell)

    async def _run_in(self, cell: Cell, job: Job, sink: Sink) -> Ending:
        for file in job.files:
            await _place(file, cell.inputs)
        async with job.network.serve(cell.network) if job.network else contextlib.nullcontext():
            return await Running(cell, job, sink).run()

    def _workspace(self, job: Job) -> str | None:
        if job.session is None:
            return None
        if job.session not in self._workspaces:
            folder = self._scratch(job.image.key) / f"session-{job.session}"
            self._workspaces[job.session] = host_user(self._settings).make_folder(folder)
        return self._workspaces[job.session].name

    async def end_session(self, session: str) -> None:
        if folder := self._workspaces.pop(session, None):
            await asyncio.to_thread(remove_tree, folder)

    async def tend(self) -> None:
        """Shrink the pools to what is being used, until cancelled."""
        idle_seconds = self._settings.pool_idle_seconds
        while True:
            await asyncio.sleep(idle_seconds / 4)
            self._isolates.trim(idle_seconds)
            self._workers.trim(self._always_ready)
            newest_first = sorted(self._nurseries.items(), key=lambda each: -each[1].last_use)
            for rank, (key, nursery) in enumerate(newest_first):
                is_default = key == (DEFAULT_IMAGE.key, _PLAIN)
                stale = nursery.last_use < time.monotonic() - idle_seconds
                if not (is_default or nursery.users) and (stale or rank >= self._settings.max_templates):
                    if self._nurseries.pop(key, None):
                        await asyncio.shield(nursery.close())
                else:
                    nursery.trim(self._always_ready if is_default else frozenset())

    async def close(self) -> None:
        self._isolates.trim(0)
        if self._unjailed:
            await self._unjailed.close()
        await asyncio.gather(*(each.close() for each in (self._workers, *self._nurseries.values())))


@contextlib.asynccontextmanager
async def open_local_backend(
    settings: LocalSettings,
    folder: Path,
    process_limits: Limits,
    isolate_limits: Limits,
    furnishing: Furnishing | None = None,
) -> AsyncIterator[LocalBackend]:
    """`folder` is for the sandboxes' files. Sandboxes with the given limits are always kept ready."""
    async with contextlib.AsyncExitStack() as stack:
        cgroups = CgroupTree(settings.cgroups)
        stack.callback(cgroups.close)
        backend = LocalBackend(JailHost(settings, cgroups, furnishing or Furnishing()), settings, folder)
        stack.push_async_callback(backend.close)
        await backend.start(process_limits, isolate_limits)
        await stack.enter_async_context(in_background(backend.tend()))
        yield backend
