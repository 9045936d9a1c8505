"""A run's events, kept so that any number of callers can read them from the start."""

import asyncio
import struct
from collections.abc import AsyncIterable

from sealrun.runner.v1.runner_pb2 import ExecuteResponse
from sealrun_runner.buffers.spool import Spool
from sealrun_runner.model.events import Emit

_SIZE = struct.Struct("!I")


def frame_size(event: ExecuteResponse) -> int:
    return _SIZE.size + event.ByteSize()


async def play_frames(chunks: AsyncIterable[bytes], emit: Emit) -> None:
    unread = bytearray()
    async for chunk in chunks:
        unread += chunk
        while len(unread) >= _SIZE.size and len(unread) >= (end := _SIZE.size + _SIZE.unpack_from(unread)[0]):
            event = ExecuteResponse.FromString(bytes(unread[_SIZE.size : end]))
            del unread[:end]
            await emit(event)


class EventLog:
    """Its spool is freed when the run and its last reader have both let go."""

    def __init__(self, spool: Spool) -> None:
        self.spool = spool
        self._shown = 0
        self._holders = 1
        self.is_freed = asyncio.Event()
        self._ended = False
        self._error: Exception | None = None
        self._news = asyncio.Event()

    def append(self, event: ExecuteResponse) -> None:
        data = event.SerializeToString()
        self.spool.write(_SIZE.pack(len(data)) + data)

    def show(self) -> None:
        """Let readers have all that was appended."""
        self._shown = self.spool.size
        self._news.set()
        self._news = asyncio.Event()

    def end(self, error: Exception | None) -> None:
        self._ended, self._error = True, error
        self.show()
        self._let_go()

    def _let_go(self) -> None:
        self._holders -= 1
        if not self._holders:
            self.spool.clear()
            self.is_freed.set()

    async def _chunks(self) -> AsyncIterable[bytes]:
        read = 0
        while read < self._shown or not self._ended:
            if read == self._shown:
                await self._news.wait()
            start, read = read, self._shown
            for chunk in self.spool.chunks(start, read):
                yield chunk

    async def play(self, emit: Emit) -> None:
        self._holders += 1
        try:
            await play_frames(self._chunks(), emit)
        finally:
            self._let_go()
        if self._error is not None:
            raise self._error
