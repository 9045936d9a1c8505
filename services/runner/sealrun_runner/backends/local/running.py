"""One job in one cell, from its first byte to its ending."""

import asyncio
import contextlib
import os
import select
import signal
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any

from sealrun_common.settings import MIB
from sealrun_runner.backends.conversation import Conversation, fault_from, job_parts
from sealrun_runner.backends.local.cell import Cell
from sealrun_runner.backends.local.descriptors import readable, send_all, send_now
from sealrun_runner.backends.usage import Shortage, Usage
from sealrun_runner.guest.cell import orders
from sealrun_runner.job import Content, Ending, Fault, Job, Runtime, Sink, Stop

_READ_BYTES = 256 * 1024
_STOP_SECONDS = 2  # For a cell's first process to report, before it is killed as well.
_LOOK_SECONDS = 0.25
_SHORT_SECONDS = 0.1
_READS_BETWEEN_YIELDS = 8


async def _file_chunks(fd: int, size: int) -> AsyncIterator[bytes]:
    for offset in range(0, size, MIB):
        yield await asyncio.to_thread(os.pread, fd, min(MIB, size - offset), offset)


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"


def _figure(done: dict[str, Any], name: str, most: float) -> float:
    return value if isinstance(value := done.get(name), int | float) and 0 <= value < most else 0.0


class Running:
    def __init__(self, cell: Cell, job: Job, sink: Sink) -> None:
        self._cell, self._job, self._sink = cell, job, sink
        self._conversation = Conversation(job, sink, lambda data: send_all(cell.channel, data))
        self._report: dict[str, Any] | None = None  # The first process's last packet; empty if it died.
        self._files: list[tuple[dict[str, Any], int]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._timed_out = False
        self._over_memory = False  # As the runner measured it.
        self._shortage: Shortage | None = None
        self._reported = Usage()
        self._started = time.monotonic()
        self._seconds = 0.0
        self.reusable = False  # Only an isolate's worker ever is.

    async def run(self) -> Ending:
        sending = None
        try:
            self._look_later(self._started + self._job.limits.timeout)
            sending = self._send_job()
            await self._listen()
            if sending is not None and sending.done():
                sending.result()
            return await self._ending()
        finally:
            if self._timer is not None:
                self._timer.cancel()
            for _, fd in self._files:
                os.close(fd)
            if sending is not None and not sending.done():
                self.reusable = False
                sending.cancel()
                await asyncio.wait([sending])
            await self._conversation.close()
            self.reusable &= self._conversation.is_tidy

    def usage(self) -> Usage | None:
        """This reads the first process's packets too, since `run` doesn't while the client is behind."""
        cell = self._cell
        if cell.worker_meter and self._report is None and (usage := cell.worker_meter.usage()):
            if usage.memory_bytes > cell.kind.memory_bytes:  # Only where no cgroup prevents it.
                self._over_memory = True
                self._stop(cell.stop)
            return usage
        self._hear()
        if self._report is not None:
            return Usage(has_ended=True)
        if cell.worker_meter:
            return None
        if cell.cgroup.controls("memory"):
            return replace(self._reported, memory_bytes=cell.cgroup.held_memory_bytes())
        return self._reported

    def evict(self, shortage: Shortage) -> None:
        if self._report is None and not self._timed_out:
            self._shortage = shortage
            self._stop(self._cell.stop)

    def _stop(self, ask_first_process: Callable[[], None]) -> None:
        if self._timer is not None:
            self._timer.cancel()
        ask_first_process()
        self._timer = asyncio.get_running_loop().call_later(_STOP_SECONDS, self._cell.kill)

    def _look_later(self, deadline: float) -> None:
        pause = deadline - time.monotonic()
        if self._job.runtime is not Runtime.ISOLATE:  # A worker is one process, whose death is reported.
            pause = min(_LOOK_SECONDS, pause)
        self._timer = asyncio.get_running_loop().call_later(pause, self._look, deadline)

    def _look(self, deadline: float) -> None:
        """Under cgroup v1 the kernel kills only one process for want of memory, and the rest may wait on."""
        self._timed_out = time.monotonic() >= deadline
        if self._timed_out:
            self._stop(self._cell.time_out)
        elif self._cell.cgroup.out_of_memory():
            self._stop(self._cell.stop)
        else:
            self._look_later(deadline)

    def _send_job(self) -> asyncio.Task[None] | None:
        """Returns the task that sends the rest, unless one write took it all."""
        cell, limits = self._cell, self._job.limits
        first, *others = job_parts(self._job)
        assert isinstance(first, bytes)
        watch: orders.WatchOrder = {
            "output_files": limits.output_files,
            "output_bytes": limits.output_bytes,
            "collect_path": self._job.collect_path,
        }
        cell.steps += 1
        rest = memoryview(b"")
        with contextlib.suppress(ConnectionError):  # Its ending says why.
            rest = send_now(cell.channel, first)
        if cell.steps == 1:
            with contextlib.suppress(ConnectionError):
                orders.send(cell.control, watch)
        return asyncio.create_task(self._send_rest([rest, *others])) if rest or others else None

    async def _send_rest(self, parts: list[Content | memoryview]) -> None:
        try:
            for part in parts:
                await send_all(self._cell.channel, part)
        except ConnectionError:
            pass
        except Exception:  # A value couldn't be read.
            self._cell.stop()
            raise

    async def _listen(self) -> None:
        cell, conversation, sink = self._cell, self._conversation, self._sink
        readers = {cell.channel.fileno(): conversation.feed}
        if self._job.runtime is not Runtime.ISOLATE:
            readers |= {cell.stdout: sink.stdout, cell.stderr: sink.stderr}
        control, reads = cell.control.fileno(), 0
        with select.epoll() as events:
            for fd in (*readers, control):
                events.register(fd, select.EPOLLIN)
            while not self._worker_is_done():
                if not (ready := events.poll(0)):
                    if self._report is not None or self._take_its_word():  # Nothing more can come.
                        return
                    await readable(events.fileno())
                for fd, _ in ready:
                    if fd == control:
                        self._hear()
                        if self._report is not None:
                            events.unregister(fd)
                    elif data := _read(fd):
                        await readers[fd](data)
                    else:
                        events.unregister(fd)
                if (reads := reads + 1) % _READS_BETWEEN_YIELDS == 0:
                    await asyncio.sleep(0)
        self._seconds = time.monotonic() - self._started

    def _worker_is_done(self) -> bool:
        is_done = self._conversation.done is not None and not self._timed_out
        return is_done and self._job.runtime is Runtime.ISOLATE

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
            "cpu_seconds": _figure(done, "cpu_seconds", 1e6),
            "peak_memory_bytes": int(_figure(done, "peak_memory_bytes", job.limits.memory_bytes)),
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
                if self._timer is not None:
                    self._timer.cancel()

    async def _ending(self) -> Ending:
        if self._worker_is_done():
            return self._worker_ending()
        report, cell, error = self._report or {}, self._cell, self._conversation.error
        if "status" not in report:
            await cell.killed()
        code = os.waitstatus_to_exitcode(report.get("status", signal.SIGKILL))
        ending = Ending(
            exit_code=code if code >= 0 else 128 - code,
            signal=_signal_name(-code) if code < 0 else "",
            error=error,
            place=fault_from(report.get("place", {})),
            wall_seconds=self._seconds,
            cpu_seconds=report.get("cpu_seconds", 0.0),
            peak_memory_bytes=cell.cgroup.peak_memory_bytes() or report.get("peak_memory_bytes", 0),
        )
        if self._job.runtime is Runtime.ISOLATE:  # The worker's figures cover its earlier steps too.
            lost = Fault("WORKER_CRASHED", f"The JavaScript engine crashed ({ending.signal or code}).")
            ending = Ending(error=lost, wall_seconds=self._seconds)
        if report.get("breach") == "memory" or self._over_memory or cell.cgroup.out_of_memory():
            return replace(ending, stop=Stop.OUT_OF_MEMORY, error=None)
        if self._timed_out:
            return ending.timed_out(error)
        if self._shortage is Shortage.MEMORY:
            return replace(ending, error=Shortage.MEMORY.fault)
        if self._shortage is Shortage.DISK or report.get("breach") == "disk_room":
            return replace(ending, error=Shortage.DISK.fault)
        if report.get("breach") == "disk":
            message = f"The step's files are over its disk limit of {self._job.limits.disk_bytes:,} bytes."
            return replace(ending, error=Fault("DISK_LIMIT", message))
        if "status" not in report:
            return replace(ending, error=Fault("SANDBOX_LOST", "The step's sandbox was killed from outside."))
        if "refusal" in report and error is None and not code:
            return replace(ending, error=fault_from(report["refusal"]))
        await self._hand_over_files(report)
        return ending

    def _worker_ending(self) -> Ending:
        done = self._conversation.done or {}
        ending = Ending(
            stop=Stop.OUT_OF_MEMORY if done.get("out_of_memory") else None,
            error=self._conversation.error,
            wall_seconds=self._seconds,
            cpu_seconds=_figure(done, "cpu_seconds", 1e6),
        )
        breached = ending.stop or (ending.error and ending.error.reason == "OUT_OF_MEMORY")
        self.reusable = not (breached or self._shortage or self._over_memory)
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


def _read(fd: int) -> bytes:
    try:
        return os.read(fd, _READ_BYTES)
    except ConnectionError:  # The guest ended with some of its job unread.
        return b""
