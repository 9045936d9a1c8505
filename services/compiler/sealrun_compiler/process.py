"""The service's handle on one worker process, which holds it to its time and memory limits."""

import asyncio
import contextlib
import json
import os
import resource
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun_base.settings import CodeLimits
from sealrun_compiler.settings import CompilerSettings
from sealrun_compiler.worker import LENGTH

_START_SECONDS = 60
_WATCH_SECONDS = 0.05
_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from sealrun_compiler.worker import main; main(sys.argv[1])"


class WorkerLost(Exception):
    """The process crashed or broke a limit, and is of no more use."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message


class WorkerProcess:
    def __init__(self, process: asyncio.subprocess.Process, settings: CompilerSettings) -> None:
        assert process.stdin and process.stdout
        self._process = process
        self._settings = settings
        self._requests = process.stdin
        self._replies = process.stdout

    @property
    def bloated(self) -> bool:
        """Whether it has too little room left for a big compilation. Parsers seldom hand memory back."""
        return self._resident_bytes() > self._settings.compiler_memory_bytes // 2

    @property
    def alive(self) -> bool:
        return not self._replies.at_eof()

    def _resident_bytes(self) -> int:
        # Memory is polled and not limited, since V8 reserves more address space than an rlimit could allow.
        try:
            return (
                int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[1]) * resource.getpagesize()
            )
        except OSError:
            return 0

    async def receive(self) -> bytes:
        try:
            (size,) = LENGTH.unpack(await self._replies.readexactly(LENGTH.size))
            return await self._replies.readexactly(size)
        except (asyncio.IncompleteReadError, ConnectionError):
            raise WorkerLost("COMPILER_CRASHED", "The compiler crashed on this code.") from None

    async def compile(self, request: pb.CompileRequest) -> pb.CompileResponse:
        loop = asyncio.get_running_loop()
        settings = self._settings
        deadline = loop.time() + settings.compiler_timeout_seconds
        breach: WorkerLost | None = None
        timer: asyncio.TimerHandle

        def watch() -> None:
            nonlocal breach, timer
            if loop.time() >= deadline:
                message = f"Compiling this code took more than {settings.compiler_timeout_seconds:g} s."
                breach = WorkerLost("COMPILER_TIMED_OUT", message)
            elif self._resident_bytes() > settings.compiler_memory_bytes:
                message = (
                    f"Compiling this code took more than {settings.compiler_memory_bytes:,} bytes of memory."
                )
                breach = WorkerLost("COMPILER_OUT_OF_MEMORY", message)
            if breach:
                self.kill()
            else:
                timer = loop.call_later(_WATCH_SECONDS, watch)

        timer = loop.call_later(_WATCH_SECONDS, watch)
        message = request.SerializeToString()
        try:
            self._requests.write(LENGTH.pack(len(message)) + message)
            reply = await self.receive()
        except WorkerLost as crash:
            raise breach or crash from None
        finally:
            timer.cancel()
        if breach:
            raise breach
        return pb.CompileResponse.FromString(reply)

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()


@contextlib.asynccontextmanager
async def started_worker(settings: CompilerSettings) -> AsyncIterator[WorkerProcess]:
    """A process that is ready to compile; killed and reaped on the way out."""
    limits = settings.model_dump(include=set(CodeLimits.model_fields) - {"data_dir"})
    options = json.dumps({"parent": os.getpid(), "limits": limits})
    command = [sys.executable, "-I", "-c", _BOOT, options, *map(os.path.abspath, sys.path)]
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        # Nothing but what some builds of Python need to find their own library.
        env={name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ},
        cwd="/",
        start_new_session=True,  # Ctrl-C is for the server, which drains first.
    )
    worker = WorkerProcess(process, settings)
    try:
        async with asyncio.timeout(_START_SECONDS):
            await worker.receive()
        yield worker
    finally:
        worker.kill()
        await process.communicate()
