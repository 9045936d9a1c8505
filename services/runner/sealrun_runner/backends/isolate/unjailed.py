"""Isolates in plain worker processes, for a host with no jail. V8 is then the only wall.

Nothing here needs Linux. Each worker runs one step, and the next is started ahead of time.
"""

import asyncio
import contextlib
import os
import socket
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE

from sealrun_base.errors import Unavailable
from sealrun_base.settings import KIB, MIB
from sealrun_guest.deadline import ANSWER_SECONDS, SIGNALS
from sealrun_runner.backends.guest_channel import GuestChannel, job_parts
from sealrun_runner.backends.jail.descriptors import send_all
from sealrun_runner.model.job import Diagnostic, ExitReport, Job, Sink, Stop

_WORKER = "sealrun_guest.javascript.unjailed"
_ENGINE_BYTES = 128 * MIB  # Python, V8's code and the job on its way in.
_WATCH_SECONDS = 0.1
_READ_BYTES = 256 * KIB


@dataclass(frozen=True, slots=True)
class _Worker:
    process: asyncio.subprocess.Process
    channel: socket.socket

    @classmethod
    async def start(cls) -> "_Worker":
        ours, theirs = socket.socketpair()
        with theirs:
            ours.setblocking(False)
            process = await asyncio.create_subprocess_exec(
                sys.executable,
                "-P",
                "-m",
                _WORKER,
                str(theirs.fileno()),
                stdin=PIPE,  # Its end tells the worker that the runner has gone.
                stdout=DEVNULL,
                stderr=DEVNULL,
                pass_fds=[theirs.fileno()],
                env={
                    name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONPATH") if name in os.environ
                },
                cwd="/",
                start_new_session=True,
            )
        return cls(process, ours)

    async def is_ready(self) -> bool:
        return bool(await asyncio.get_running_loop().sock_recv(self.channel, 1))

    async def resident_bytes(self) -> int:
        with contextlib.suppress(OSError):
            pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
            return pages * os.sysconf("SC_PAGE_SIZE")
        if sys.platform == "linux":  # It has ended.
            return 0
        ps = await asyncio.create_subprocess_exec(
            "/bin/ps", "-o", "rss=", "-p", str(self.process.pid), stdout=PIPE
        )
        return int((await ps.communicate())[0].strip() or 0) * KIB

    async def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self.process.kill()
        self.channel.close()
        if self.process.stdin is not None:
            self.process.stdin.close()
        await self.process.wait()


async def _send_job(worker: _Worker, job: Job) -> None:
    with contextlib.suppress(ConnectionError):  # The exit report will say why.
        for part in job_parts(job):
            await send_all(worker.channel, part)


async def _talk(worker: _Worker, job: Job, guest: GuestChannel) -> None:
    await _send_job(worker, job)
    loop = asyncio.get_running_loop()
    with contextlib.suppress(ConnectionError):
        while guest.done is None and (data := await loop.sock_recv(worker.channel, _READ_BYTES)):
            await guest.feed(data)


async def _watch(worker: _Worker, job: Job) -> Stop:
    """Returns once the step is past a limit. V8 doesn't count all of its own memory."""
    deadline = time.monotonic() + job.limits.timeout
    while (left := deadline - time.monotonic()) > 0:
        await asyncio.sleep(min(left, _WATCH_SECONDS))
        if await worker.resident_bytes() > job.limits.memory_bytes * 3 // 2 + _ENGINE_BYTES:
            return Stop.OUT_OF_MEMORY
    return Stop.TIMED_OUT


async def _run(worker: _Worker, job: Job, sink: Sink) -> ExitReport:
    guest = GuestChannel(job, sink, lambda data: send_all(worker.channel, data))
    started = time.monotonic()
    talking = asyncio.create_task(_talk(worker, job, guest))
    watching = asyncio.create_task(_watch(worker, job))
    try:
        await asyncio.wait([talking, watching], return_when=asyncio.FIRST_COMPLETED)
        stop = watching.result() if watching.done() else None
        seconds = time.monotonic() - started
        with contextlib.suppress(ProcessLookupError):
            if stop is Stop.TIMED_OUT:
                worker.process.send_signal(SIGNALS[job.runtime])
                await asyncio.wait([talking], timeout=ANSWER_SECONDS)
            worker.process.kill()
        await talking  # What it wrote before it was killed.
    finally:
        talking.cancel()
        watching.cancel()
        await asyncio.wait([talking, watching])
        await guest.close()
    if stop is Stop.TIMED_OUT:
        return ExitReport(wall_seconds=seconds).timed_out(guest.error)
    if (done := guest.done) is not None:
        stop = Stop.OUT_OF_MEMORY if done.get("out_of_memory") else None
        return ExitReport(stop=stop, error=guest.error, wall_seconds=seconds)
    error = None if stop else Diagnostic("WORKER_CRASHED", "The JavaScript engine crashed.")
    return ExitReport(stop=stop, error=error, wall_seconds=seconds)


class UnjailedIsolates:
    def __init__(self) -> None:
        self._spare: asyncio.Task[_Worker] | None = None

    async def run(self, job: Job, sink: Sink) -> ExitReport:
        spare = self._spare
        self._spare = asyncio.create_task(_Worker.start())
        worker = await (spare or _Worker.start())
        try:
            if not await worker.is_ready():
                raise Unavailable("SANDBOX_UNAVAILABLE", "A JavaScript worker didn't start.", retry_after=1)
            return await _run(worker, job, sink)
        finally:
            await worker.kill()

    async def close(self) -> None:
        if self._spare is not None:
            with contextlib.suppress(OSError):
                await (await self._spare).kill()
