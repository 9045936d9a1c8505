"""One Python, Bash or Node job in its cell, from its first byte to its ending."""

import asyncio
import contextlib
import os
import select
import signal
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from sealrun_base.settings import MIB
from sealrun_guest.cell import orders
from sealrun_runner.backends.conversation import fault_from
from sealrun_runner.backends.jail.cell import Cell
from sealrun_runner.backends.jail.cell_run import CellRun, figure
from sealrun_runner.backends.jail.descriptors import readable
from sealrun_runner.backends.usage import Shortage, Usage
from sealrun_runner.model.job import Diagnostic, ExitReport, Job, Sink, Stop

_STOP_SECONDS = 2  # For a cell's first process to report, before it is killed as well.
_LOOK_SECONDS = 0.25
_SHORT_SECONDS = 0.1


async def _file_chunks(fd: int, size: int) -> AsyncIterator[bytes]:
    for offset in range(0, size, MIB):
        yield await asyncio.to_thread(os.pread, fd, min(MIB, size - offset), offset)


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"


class Running(CellRun):
    def __init__(self, cell: Cell, job: Job, sink: Sink) -> None:
        super().__init__(cell, job, sink)
        self._report: dict[str, Any] | None = None  # The first process's last packet; empty if it died.
        self._files: list[tuple[dict[str, Any], int]] = []
        self._reported = Usage()
        self._seconds = 0.0

    async def run(self) -> ExitReport:
        try:
            return await super().run()
        finally:
            for _, fd in self._files:
                os.close(fd)

    def _measure(self) -> Usage:
        """This reads the first process's packets too, since `run` doesn't while the client is behind."""
        self._hear()
        if self._report is not None:
            return Usage(has_ended=True)
        if self._cell.cgroup.controls("memory"):
            return replace(self._reported, memory_bytes=self._cell.cgroup.held_memory_bytes())
        return self._reported

    def _begin_watch(self) -> None:
        watch: orders.WatchOrder = {
            "output_files": self._job.limits.output_files,
            "output_bytes": self._job.limits.output_bytes,
            "collect_path": self._job.collect_path,
        }
        with contextlib.suppress(ConnectionError):  # Its ending says why.
            orders.send(self._cell.control, watch)
        self._set_timer(min(_LOOK_SECONDS, self._job.limits.timeout), self._look)

    def _look(self) -> None:
        """Under cgroup v1 the kernel kills only one process for want of memory, and the rest may wait on."""
        seconds_left = self._started + self._job.limits.timeout - time.monotonic()
        if seconds_left <= 0:
            self._timed_out = True
            self._cell.time_out()
            self._set_timer(_STOP_SECONDS, self._cell.kill)
        elif self._cell.cgroup.out_of_memory():
            self._stop()
        else:
            self._set_timer(min(_LOOK_SECONDS, seconds_left), self._look)

    def _stop(self) -> None:
        self._cell.stop()
        self._set_timer(_STOP_SECONDS, self._cell.kill)

    async def _listen(self) -> None:
        cell, conversation, sink = self._cell, self._conversation, self._sink
        readers = {
            cell.channel.fileno(): conversation.feed,
            cell.stdout: sink.stdout,
            cell.stderr: sink.stderr,
        }
        control = cell.control.fileno()
        with select.epoll() as events:
            for fd in (*readers, control):
                events.register(fd, select.EPOLLIN)
            while True:
                if not (ready := events.poll(0)):
                    if self._report is not None or self._take_its_word():  # Nothing more can come.
                        return
                    await readable(events.fileno())
                for fd, _ in ready:
                    if fd == control:
                        self._hear()
                        if self._report is not None:
                            events.unregister(fd)
                    elif data := self._read(fd):
                        await readers[fd](data)
                    else:
                        events.unregister(fd)
                await self._give_way()

    def _take_its_word(self) -> bool:
        """Freeing a process's memory can take longer than a short step did, so don't wait if it left nothing.

        One that says so falsely is killed at once, and can only misstate its own brief usage.
        """
        done, job, seconds = self._conversation.done, self._job, time.monotonic() - self._started
        if (
            done is None
            or job.session
            or job.collect_path
            or seconds > _SHORT_SECONDS
            or self._cell.was_written_to()
        ):
            return False
        self._seconds = seconds
        self._report = {
            "status": 0,
            "cpu_seconds": figure(done, "cpu_seconds", 1e6),
            "peak_memory_bytes": int(figure(done, "peak_memory_bytes", job.limits.memory_bytes)),
        }
        return True

    def _hear(self) -> None:
        """Take the packets that the first process has sent so far."""
        while self._report is None:
            try:
                fields, fds = orders.receive(self._cell.control)
            except BlockingIOError:
                return
            if fields and "usage" in fields:
                self._reported = Usage(**fields["usage"])
            elif fields and "file" in fields:
                self._files += [(fields, fd) for fd in fds]
            else:
                self._report, self._seconds = fields or {}, time.monotonic() - self._started
                self._cancel_timer()

    async def _ending(self) -> ExitReport:
        report, cell, error = self._report or {}, self._cell, self._conversation.error
        if "status" not in report:
            await cell.killed()
        code = os.waitstatus_to_exitcode(report.get("status", signal.SIGKILL))
        ending = ExitReport(
            exit_code=code if code >= 0 else 128 - code,
            signal=_signal_name(-code) if code < 0 else "",
            error=error,
            place=fault_from(report.get("place", {})),
            wall_seconds=self._seconds,
            cpu_seconds=report.get("cpu_seconds", 0.0),
            peak_memory_bytes=cell.cgroup.peak_memory_bytes() or report.get("peak_memory_bytes", 0),
        )
        if report.get("breach") == "memory" or cell.cgroup.out_of_memory():
            return replace(ending, stop=Stop.OUT_OF_MEMORY, error=None)
        if self._timed_out:
            return ending.timed_out(error)
        if self._shortage is Shortage.MEMORY:
            return replace(ending, error=Shortage.MEMORY.fault)
        if self._shortage is Shortage.DISK or report.get("breach") == "disk_room":
            return replace(ending, error=Shortage.DISK.fault)
        if report.get("breach") == "disk":
            message = f"The step's files are over its disk limit of {self._job.limits.disk_bytes:,} bytes."
            return replace(ending, error=Diagnostic("DISK_LIMIT", message))
        if "status" not in report:
            return replace(
                ending, error=Diagnostic("SANDBOX_LOST", "The step's sandbox was killed from outside.")
            )
        if "refusal" in report and error is None and not code:
            return replace(ending, error=fault_from(report["refusal"]))
        await self._hand_over_files(report)
        return ending

    async def _hand_over_files(self, report: dict[str, Any]) -> None:
        for warning in report.get("warnings", ()):
            self._sink.warn(fault_from(warning))
        for fields, fd in self._files:
            chunks = _file_chunks(fd, fields["size"])
            if fields["is_result"]:
                await self._sink.result_file(chunks)
            else:
                await self._sink.file(fields["file"], fields["size"], chunks)
