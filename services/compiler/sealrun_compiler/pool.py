"""A small pool of worker processes.

Parsers are native code that reads untrusted text, and a big compilation takes seconds. In a process of
its own, neither a crash nor a long wait reaches the event loop that the other services may share.
"""

import asyncio
import logging
from dataclasses import dataclass

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun_base.errors import ResourceExhausted, Unavailable
from sealrun_compiler.process import WorkerLost, WorkerProcess, started_worker
from sealrun_compiler.settings import CompilerSettings

# Most compilations take a millisecond, so a shorter wait is no reason to start a process.
_GROW_AFTER_SECONDS = 0.1
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Job:
    request: pb.CompileRequest
    reply: asyncio.Future[pb.CompileResponse]  # Cancelled if the caller has gone.


class WorkerPool:
    """Starts with one process, adds others while requests wait, and ends those that are idle."""

    def __init__(self, settings: CompilerSettings) -> None:
        self._settings = settings
        self._jobs: asyncio.Queue[_Job] = asyncio.Queue()
        self._workers: set[asyncio.Task[None]] = set()
        self._starting = 0
        self._ready = 0
        self._closed = False

    async def __aenter__(self) -> "WorkerPool":
        self._add_worker()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closed = True
        for task in self._workers:
            task.cancel()
        await asyncio.gather(*self._workers, return_exceptions=True)
        self._refuse_waiting("The compiler is shutting down.")

    async def compile(self, request: pb.CompileRequest) -> pb.CompileResponse:
        if self._closed:
            raise Unavailable("COMPILER_UNAVAILABLE", "The compiler is shutting down.")
        if self._jobs.qsize() >= self._settings.compiler_queue_size:
            raise ResourceExhausted(
                "COMPILER_BUSY", "Too much code is waiting to be compiled.", retry_after=1
            )
        loop = asyncio.get_running_loop()
        job = _Job(request, loop.create_future())
        self._jobs.put_nowait(job)
        if not self._workers:
            self._add_worker()
        timer = loop.call_later(_GROW_AFTER_SECONDS, self._grow)
        try:
            return await job.reply
        finally:
            timer.cancel()

    def _grow(self) -> None:
        if not self._jobs.empty() and not self._starting:
            self._add_worker()

    def _add_worker(self) -> None:
        if not self._closed and len(self._workers) < self._settings.compiler_workers:
            self._starting += 1
            self._workers.add(asyncio.create_task(self._run_worker(), name="compiler worker"))

    def _refuse_waiting(self, message: str) -> None:
        while not self._jobs.empty():
            if not (reply := self._jobs.get_nowait().reply).done():
                reply.set_exception(Unavailable("COMPILER_UNAVAILABLE", message))

    async def _run_worker(self) -> None:
        """One process's whole life. When it ends, another is started if one is needed."""
        started = False
        try:
            async with started_worker(self._settings) as worker:
                started = True
                self._starting -= 1
                self._ready += 1
                asyncio.get_running_loop().call_later(_GROW_AFTER_SECONDS, self._grow)
                try:
                    await self._serve(worker)
                finally:
                    self._ready -= 1
        except (OSError, WorkerLost) as error:
            _log.error("A compiler process failed: %r", error)
        finally:
            self._workers.discard(asyncio.current_task())
            if not started:
                self._starting -= 1
                if not self._workers:  # The next request tries again.
                    self._refuse_waiting("The compiler can't start its process; the server's log says why.")
            elif not self._workers or not self._jobs.empty():
                self._add_worker()

    async def _serve(self, worker: WorkerProcess) -> None:
        """Returns when the process should end."""
        while True:
            try:
                async with asyncio.timeout(self._settings.compiler_idle_seconds):
                    job = await self._jobs.get()
            except TimeoutError:
                if self._ready > 1:
                    return
                continue
            if job.reply.done():
                continue
            if not worker.alive:  # It died while idle, which is no fault of this code.
                self._jobs.put_nowait(job)
                return
            if not await self._answer(worker, job) or worker.bloated:
                return

    async def _answer(self, worker: WorkerProcess, job: _Job) -> bool:
        """Compile one job and answer its caller. Returns whether the process survived."""
        response = None
        try:
            response = await worker.compile(job.request)
        except WorkerLost as lost:
            _log.warning("%s", lost.message)
            fault = pb.Diagnostic(severity=pb.SEVERITY_ERROR, reason=lost.reason, message=lost.message)
            response = pb.CompileResponse(diagnostics=[fault])
            return False
        finally:
            if not job.reply.done():
                if response is None:
                    job.reply.set_exception(Unavailable("COMPILER_UNAVAILABLE", "The compiler stopped."))
                else:
                    job.reply.set_result(response)
        return True
