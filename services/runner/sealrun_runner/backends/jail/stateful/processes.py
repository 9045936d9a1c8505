"""The programs that callers start in a stateful session, and the output that is kept for their watchers."""

import asyncio
import contextlib
import os
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from typing import Any, Literal, NamedTuple

from sealrun_base.errors import FailedPrecondition, NotFound, ResourceExhausted, invalid_field
from sealrun_base.settings import KIB, MIB
from sealrun_guest import wire
from sealrun_guest.jail.stateful import orders
from sealrun_runner.backends.jail.descriptors import readable, writable
from sealrun_runner.backends.jail.stateful.errands import Errand
from sealrun_runner.backends.jail.stateful.keeper import Child, Keeper
from sealrun_runner.backends.jail.stateful.pipes import unread_bytes

Stream = Literal["stdout", "stderr"]

_MAX_RUNNING = 64
_MAX_ENDED = 16
_KEPT_BYTES = MIB
_KEPT_PIECES = 4096
_READ_BYTES = 64 * KIB
# For this long a new process's output waits for its first watcher, who needs a second call to come.
_FIRST_WATCH_SECONDS = 5
_REST_SECONDS = 0.002  # Between two reads, so that a flood leaves the event loop to others.


class Piece(NamedTuple):
    stream: Stream
    data: bytes
    start: int  # How many bytes the process printed before it, on both streams.


class Process:
    def __init__(
        self, keeper: Keeper, child: Child, order: orders.Execute, tag: str, stdin: int | None
    ) -> None:
        self._keeper = keeper
        self.child = child
        self.command = order["command"]
        self.directory = order["directory"]
        self.tag = tag
        self._stdin = stdin
        self._feeding = asyncio.Lock()
        self._pieces: deque[Piece] = deque()
        self._pieces_dropped = 0
        self.printed_bytes = 0
        self._kept_bytes = 0
        self._open_streams = 2
        self._next_pieces: dict[object, int] = {}  # For each watcher, the number of the piece that it needs.
        self._changed = asyncio.Event()
        self._next_pieces[self] = 0  # This holds the place of the first watcher.
        asyncio.get_running_loop().call_later(_FIRST_WATCH_SECONDS, self._leave, self)
        child.status.add_done_callback(lambda _: self._announce())

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _leave(self, watcher: object) -> None:
        if self._next_pieces.pop(watcher, None) is not None:
            self._announce()

    def _drop_piece(self) -> None:
        size = len(self._pieces.popleft().data)
        self._pieces_dropped += 1
        self._kept_bytes -= size
        self._keeper.held_bytes -= size

    async def _keep(self, stream: Stream, data: bytes) -> None:
        """This waits while a watcher is behind, and so in the end does the process."""
        self._pieces.append(Piece(stream, data, self.printed_bytes))
        self.printed_bytes += len(data)
        self._kept_bytes += len(data)
        self._keeper.held_bytes += len(data)
        self._announce()
        while self._kept_bytes > _KEPT_BYTES or len(self._pieces) > _KEPT_PIECES:
            if self._pieces_dropped in self._next_pieces.values():
                await self._changed.wait()
            else:
                self._drop_piece()

    async def _until_ended(self, ready: Coroutine[Any, Any, None]) -> None:
        waiting: asyncio.Future[Any] = asyncio.ensure_future(ready)
        try:
            await asyncio.wait([waiting, self.child.status], return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()
            await asyncio.wait([waiting])

    async def read(self, stream: Stream, fd: int) -> None:
        """Read one of its pipes, until the last process that has it closes it."""
        try:
            while not self.child.status.done():
                await self._until_ended(readable(fd))
                with contextlib.suppress(BlockingIOError):
                    if not (data := os.read(fd, _READ_BYTES)):
                        return
                    await self._keep(stream, data)
                    await asyncio.sleep(_REST_SECONDS)
            if left := unread_bytes(fd):
                await self._keep(stream, os.read(fd, left))
        finally:
            self._open_streams -= 1
            self._announce()
        # What it left running in the background would die of SIGPIPE if nobody read.
        while True:
            await readable(fd)
            with contextlib.suppress(BlockingIOError):
                if not os.read(fd, _READ_BYTES):
                    return
            await asyncio.sleep(_REST_SECONDS)

    async def watch(self, quiet_seconds: float) -> AsyncGenerator[Piece | None, None]:
        """What was kept and what follows, until the process has ended.

        None comes first, and after each quiet while.
        """
        watcher = object()
        self._next_pieces[watcher] = self._pieces_dropped
        self._leave(self)
        try:
            yield None
            while True:
                index = self._next_pieces[watcher] - self._pieces_dropped
                if index < len(self._pieces):
                    piece = self._pieces[index]
                    self._next_pieces[watcher] += 1
                    self._announce()
                    yield piece
                elif self.child.status.done() and not self._open_streams:
                    return
                else:
                    try:
                        async with asyncio.timeout(quiet_seconds):
                            await self._changed.wait()
                    except TimeoutError:
                        yield None
        finally:
            self._leave(watcher)

    async def feed(self, data: bytes, *, close: bool) -> None:
        closed = FailedPrecondition("STDIN_CLOSED", "The process's standard input isn't open.")
        async with self._feeding:
            rest = memoryview(data)
            while self._stdin is not None and rest and not self.child.status.done():
                try:
                    rest = rest[os.write(self._stdin, rest) :]
                except BlockingIOError:
                    await self._until_ended(writable(self._stdin))
                except BrokenPipeError:
                    break
            if rest:
                raise closed
            if close:
                self._close_stdin()

    def _close_stdin(self) -> None:
        if self._stdin is not None:
            os.close(self._stdin)
            self._stdin = None

    async def close_stdin_at_the_end(self) -> None:
        await self.child.ended()
        async with self._feeding:
            self._close_stdin()

    def stop_counting(self) -> None:
        """It is no longer listed. A watcher may still read its output to the end."""
        self._keeper.held_bytes -= self._kept_bytes
        self._kept_bytes = 0


class Processes:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._by_pid: dict[int, Process] = {}
        self._starting = 0
        self._reading: set[asyncio.Task[None]] = set()
        self._closing: set[asyncio.Task[None]] = set()

    def __iter__(self) -> Iterator[Process]:
        """Those that are running."""
        return (each for each in self._by_pid.values() if not each.child.status.done())

    def get(self, pid: int, *, running: bool = False) -> Process:
        process = self._by_pid.get(pid)
        if process is None or (running and process.child.status.done()):
            raise NotFound("PROCESS_NOT_FOUND", "The session has no such process.")
        return process

    def signal(self, pid: int, number: int) -> None:
        self._keeper.signal(self.get(pid, running=True).child, number, "group")

    async def start(self, order: orders.Execute, tag: str, *, has_stdin: bool) -> Process:
        # An ended process's pipes are read for as long as a child of it has them, so those count too.
        if max(len(list(self)), len(self._reading) // 4) + self._starting >= _MAX_RUNNING:
            message = f"A session can have {_MAX_RUNNING} started processes at once. Kill one first."
            raise ResourceExhausted("TOO_MANY_PROCESSES", message)
        self._starting += 1
        try:
            process = await self._start(order, tag, has_stdin)
        finally:
            self._starting -= 1
        ended = [pid for pid, each in self._by_pid.items() if each.child.status.done()]
        for pid in ended[:-_MAX_ENDED]:
            self._by_pid.pop(pid).stop_counting()
        self._by_pid[process.child.pid] = process
        return process

    async def _start(self, order: orders.Execute, tag: str, has_stdin: bool) -> Process:
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as on_failure:

            def pipe(*, we_read: bool) -> tuple[int, int]:
                reading, writing = self._keeper.pipe()
                our_end, their_end = (reading, writing) if we_read else (writing, reading)
                on_failure.callback(os.close, our_end)
                theirs.callback(os.close, their_end)
                os.set_blocking(our_end, False)
                return our_end, their_end

            stdin, their_stdin = pipe(we_read=False) if has_stdin else (None, None)
            stdout, their_stdout = pipe(we_read=True)
            stderr, their_stderr = pipe(we_read=True)
            child, channel = await self._keeper.spawn(
                order, stdin=their_stdin, stdout=their_stdout, stderr=their_stderr
            )
            on_failure.callback(self._keeper.kill_tree, child)
            with channel:
                errand = Errand(child, channel)
                kind, payload = await errand.frame()
            if kind == wire.ERROR:
                why = os.strerror(errand.fields(payload, errno=int)["errno"] & 0xFFF)
                raise invalid_field(
                    "command", f"its program or its working directory can't be used: {why}", "START_FAILED"
                )
            on_failure.pop_all()
        process = Process(self._keeper, child, order, tag, stdin)
        _own(self._reading, process.read("stdout", stdout), lambda: os.close(stdout))
        _own(self._reading, process.read("stderr", stderr), lambda: os.close(stderr))
        _own(self._closing, process.close_stdin_at_the_end())
        return process

    async def close(self) -> None:
        """Call this once the jail's processes are gone."""
        for task in self._reading:
            task.cancel()
        await asyncio.gather(*self._reading, *self._closing, return_exceptions=True)


def _own(
    tasks: set[asyncio.Task[None]], work: Coroutine[Any, Any, None], then: Callable[[], None] = lambda: None
) -> None:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    task.add_done_callback(lambda _: then())
