"""Lets admission measure and stop the steps that run in cells."""

import contextlib
from collections.abc import Callable, Iterator

from sealrun_runner.backends.local.cell_run import CellRun
from sealrun_runner.backends.usage import DiskSpace, Shortage, Usage


class RunningSteps:
    def __init__(self, disk_space: Callable[[], DiskSpace]) -> None:
        self._disk_space = disk_space
        self._by_run_id: dict[str, CellRun] = {}

    @contextlib.contextmanager
    def tracking(self, run_id: str, running: CellRun) -> Iterator[None]:
        self._by_run_id[run_id] = running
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
