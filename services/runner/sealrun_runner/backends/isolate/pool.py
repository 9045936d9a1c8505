"""Workers for import-free JavaScript. Each serves one tenant, one step at a time, in new isolates."""

import time
from collections import deque

from sealrun_base.settings import MIB
from sealrun_runner.backends.isolate.worker_run import WorkerRun
from sealrun_runner.backends.jail.cell import Cell, CellKind
from sealrun_runner.backends.jail.metering import RunningSteps
from sealrun_runner.backends.jail.nursery import Nursery
from sealrun_runner.model.job import ExitReport, Job, Sink
from sealrun_runner.model.runtimes import Runtime

_STEPS_FOR_A_WORKER = 2000
_MAX_IDLE_WORKERS = 32  # Or as many as are at work, since steps that began together also end together.
_ENGINE_BYTES = 64 * MIB
_LARGE_STEP_SECONDS = 0.5  # After one, a worker may hold much memory that it will never hand back.


def worker_kind(memory_bytes: int) -> CellKind:
    # V8 holds the step to its limit. This one is for what V8 doesn't count, such as the job on its way in.
    limit = memory_bytes * 3 // 2 + _ENGINE_BYTES
    return CellKind(Runtime.ISOLATE, limit, cpus=1, processes=0, disk_bytes=0)  # The worker is pid 1.


class WorkerPool:
    def __init__(self, nursery: Nursery, steps: RunningSteps, usual_memory_bytes: int) -> None:
        self._nursery = nursery
        self._steps = steps
        self._always_ready = frozenset([worker_kind(usual_memory_bytes)])
        self._idle: dict[tuple[str, int], deque[tuple[Cell, float]]] = {}
        self._working = 0

    async def run(self, job: Job, sink: Sink) -> ExitReport:
        key = (job.tenant, job.limits.memory_bytes)
        worker = self._idle_worker(key) or await self._nursery.take(worker_kind(job.limits.memory_bytes))
        running, keep = WorkerRun(worker, job, sink), False
        self._working += 1
        try:
            with self._steps.tracking(job.run_id, running):
                ending = await running.run()
            keep = running.reusable and ending.cpu_seconds < _LARGE_STEP_SECONDS
            return ending
        finally:
            self._working -= 1
            if keep and worker.steps < _STEPS_FOR_A_WORKER:
                self._keep(key, worker)
            else:
                self._nursery.release(worker)
            self._retire_surplus()

    def _idle_worker(self, key: tuple[str, int]) -> Cell | None:
        idle = self._idle.get(key)
        while idle:
            # The one that has had longest to make its next isolate.
            if (worker := idle.popleft()[0]).alive:
                return worker
            self._nursery.release(worker)
        return None

    def _keep(self, key: tuple[str, int], worker: Cell) -> None:
        self._idle.setdefault(key, deque()).append((worker, time.monotonic()))

    def _retire_surplus(self) -> None:
        while sum(map(len, self._idle.values())) > max(_MAX_IDLE_WORKERS, self._working):
            oldest = min(filter(None, self._idle.values()), key=lambda idle: idle[0][1])
            self._nursery.release(oldest.popleft()[0])

    def trim(self, idle_seconds: float) -> None:
        """Retire the workers that are long idle, and half of those that a tenant has to spare."""
        before = time.monotonic() - idle_seconds
        for key, idle in list(self._idle.items()):
            kept = max(2, len(idle) // 2)
            while idle and (idle[0][1] <= before or len(idle) > kept):
                self._nursery.release(idle.popleft()[0])
            if not idle:
                del self._idle[key]
        self._nursery.trim(self._always_ready)

    async def close(self) -> None:
        self.trim(0)
        await self._nursery.close()
