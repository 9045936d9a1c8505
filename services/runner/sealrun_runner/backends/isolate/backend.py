"""The backend for JavaScript that imports nothing."""

import contextlib
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager

from sealrun_runner.backends.interface import ImageSource
from sealrun_runner.backends.jail.checks import require_isolation
from sealrun_runner.backends.trial import Run
from sealrun_runner.model.job import PLAIN_IMAGE, Check, ExitReport, Image, Job, Sink


class IsolateBackend:
    name = "local"  # To users, isolates and jails are one backend.
    uses_runner_memory = True

    def __init__(self, run_in_worker: Run, checks: Sequence[Check], *, needs_jail: bool = True) -> None:
        self._run_in_worker = run_in_worker
        self._needs_jail = needs_jail
        self.checks = checks

    def open_image(self, source: ImageSource) -> AbstractAsyncContextManager[Image]:
        """An isolate can load no package, so the builder is never asked."""
        return contextlib.nullcontext(PLAIN_IMAGE)

    def admit(self, job: Job) -> None:
        if self._needs_jail:
            require_isolation(self.checks)

    async def run(self, job: Job, sink: Sink) -> ExitReport:
        self.admit(job)
        return await self._run_in_worker(job, sink)

    async def end_session(self, session: str) -> None:
        """An isolate leaves nothing behind."""
