"""One job in an isolate's worker."""

import time

from sealrun_guest.deadline import ANSWER_SECONDS, SIGNALS
from sealrun_runner.backends.jail.cell_run import CellRun, figure
from sealrun_runner.backends.jail.descriptors import readable
from sealrun_runner.backends.usage import Usage
from sealrun_runner.model.job import Diagnostic, ExitReport, Stop


class WorkerRun(CellRun):
    _is_over_memory = False  # By the runner's own measure, which matters only where there is no cgroup.
    _ended_well = False

    @property
    def reusable(self) -> bool:
        """Whether the worker may be given another job, once `run` has returned."""
        return self._ended_well and self._is_sent and self._conversation.is_tidy

    def _measure(self) -> Usage:
        assert self._cell.worker_meter
        usage = self._cell.worker_meter.usage()
        if usage.memory_bytes > self._cell.kind.memory_bytes:
            self._is_over_memory = True
            self._stop()
        return usage

    def _begin_watch(self) -> None:
        self._set_timer(self._job.limits.timeout, self._time_out)

    def _time_out(self) -> None:
        """The step is first asked where its code was. See `guest.deadline`."""
        self._timed_out = True
        self._cell.send_signal(SIGNALS[self._job.runtime])
        self._set_timer(ANSWER_SECONDS, self._stop)

    def _stop(self) -> None:
        self._cancel_timer()
        self._cell.kill()

    async def _listen(self) -> None:
        channel = self._cell.channel.fileno()
        await readable(channel)
        while self._conversation.done is None:
            try:
                data = self._read(channel)
            except BlockingIOError:
                await readable(channel)
                continue
            if not data:
                return
            await self._conversation.feed(data)
            await self._give_way()

    async def _ending(self) -> ExitReport:
        done, error = self._conversation.done, self._conversation.error
        seconds = time.monotonic() - self._started
        if done is not None and not self._timed_out:
            stop = Stop.OUT_OF_MEMORY if done.get("out_of_memory") else None
            breached = stop or self._is_over_memory or (error and error.reason == "OUT_OF_MEMORY")
            self._ended_well = not (breached or self._shortage)
            cpu_seconds = figure(done, "cpu_seconds", 1e6)
            return ExitReport(stop=stop, error=error, wall_seconds=seconds, cpu_seconds=cpu_seconds)
        await self._cell.killed()
        if self._is_over_memory or self._cell.cgroup.out_of_memory():
            return ExitReport(stop=Stop.OUT_OF_MEMORY, wall_seconds=seconds)
        if self._timed_out:
            return ExitReport(wall_seconds=seconds).timed_out(error)
        if self._shortage:
            return ExitReport(error=self._shortage.fault, wall_seconds=seconds)
        return ExitReport(
            error=Diagnostic("WORKER_CRASHED", "The JavaScript engine crashed."), wall_seconds=seconds
        )
