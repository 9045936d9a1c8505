"""A bounded buffer between the task that writes a body and the one that reads it."""

import asyncio

from sealrun_net.errors import NetworkError

_FULL_BYTES = 128 * 1024


class Pipe:
    def __init__(self) -> None:
        self._buffer = bytearray()
        self._is_closed = False
        self._error: NetworkError | None = None
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()

    @property
    def is_closed(self) -> bool:
        return self._is_closed

    @property
    def is_finished(self) -> bool:
        """Whether the whole body has been taken."""
        return self._is_closed and not self._buffer and self._error is None

    async def write(self, data: bytes) -> None:
        """Waits while the pipe is full. What is written to a closed pipe is dropped."""
        while len(self._buffer) >= _FULL_BYTES and not self._is_closed:
            self._writable.clear()
            await self._writable.wait()
        if data and not self._is_closed:
            self._buffer += data
            self._readable.set()

    def close(self, error: NetworkError | None = None) -> None:
        """The reader gets what is in the pipe, and then the end or this error."""
        if not self._is_closed:
            self._is_closed = True
            self._error = error
            self._readable.set()
            self._writable.set()

    def take(self) -> bytes:
        """What is in the pipe now, which may be nothing."""
        data = bytes(self._buffer)
        self._buffer = bytearray()
        self._writable.set()
        return data

    async def read(self) -> bytes:
        """Empty at the end."""
        while not self._buffer and not self._is_closed:
            self._readable.clear()
            await self._readable.wait()
        if self._error and not self._buffer:
            raise self._error
        return self.take()

    def __aiter__(self) -> "Pipe":
        return self

    async def __anext__(self) -> bytes:
        if data := await self.read():
            return data
        raise StopAsyncIteration
