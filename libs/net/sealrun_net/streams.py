"""Byte streams over a socket, and over TLS on any other stream. Their failures are OSErrors."""

import asyncio
import contextlib
import os
import socket
import ssl
import struct
from collections.abc import Awaitable, Callable
from typing import Protocol

_READ_BYTES = 256 * 1024
_READS_BETWEEN_YIELDS = 8
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Stream(Protocol):
    async def receive(self) -> bytes:
        """Return the next bytes, or none once the stream has ended. Cancelling this loses nothing."""

    async def send(self, data: bytes) -> None: ...

    async def send_end(self) -> None:
        """Say that no more will be sent."""

    def put_back(self, data: bytes) -> None:
        """Have the next `receive` give this."""

    def is_quiet(self) -> bool:
        """Whether the peer has neither sent anything that is unread nor hung up."""

    def close(self, *, reset: bool = False) -> None:
        """Call this only while no task is waiting on the stream."""


async def _ready(fd: int, watch: Callable[..., object], unwatch: Callable[[int], object]) -> None:
    future = asyncio.get_running_loop().create_future()
    watch(fd, lambda: None if future.done() else future.set_result(None))
    try:
        await future
    finally:
        unwatch(fd)


class SocketStream:
    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(False)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connected
        self._loop = asyncio.get_running_loop()
        self._unread = b""
        self._reads = 0
        self.exhausted = asyncio.Event()  # All that the peer sent has been taken, or never will be.

    @classmethod
    async def connect(cls, address: str, port: int) -> "SocketStream":
        stream = cls(socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET))
        try:
            stream._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            stream._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
            with contextlib.suppress(BlockingIOError):
                stream._socket.connect((address, port))
            await stream._writable()
            if code := stream._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(code, os.strerror(code))
        except BaseException:
            stream.close()
            raise
        return stream

    async def _writable(self) -> None:
        await _ready(self._socket.fileno(), self._loop.add_writer, self._loop.remove_writer)

    async def receive(self) -> bytes:
        if data := self._unread:
            self._unread = b""
            return data
        self._reads += 1
        if self._reads % _READS_BETWEEN_YIELDS == 0:  # A fast peer must not keep the event loop to itself.
            await asyncio.sleep(0)
        while True:
            try:
                data = self._socket.recv(_READ_BYTES)
            except BlockingIOError:
                await _ready(self._socket.fileno(), self._loop.add_reader, self._loop.remove_reader)
                continue
            if not data:
                self.exhausted.set()
            return data

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self._socket.send(rest, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                await self._writable()

    async def send_end(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def put_back(self, data: bytes) -> None:
        self._unread = data + self._unread

    def is_quiet(self) -> bool:
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError) and not self._unread
        return False

    def close(self, *, reset: bool = False) -> None:
        if reset and self._socket.fileno() >= 0:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self._socket.close()
        self.exhausted.set()


class TlsStream:
    def __init__(self, inner: Stream, context: ssl.SSLContext, server_name: str | None = None) -> None:
        """With a `server_name` to verify, this is the client's side. Call `handshake` first."""
        self._inner = inner
        self._unread = b""
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)
        self._sending = asyncio.Lock()

    async def handshake(self) -> None:
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                await self._flush()
                if not (data := await self._inner.receive()):
                    raise ConnectionResetError from None
                self._incoming.write(data)
            else:
                return await self._flush()

    async def _flush(self) -> None:
        async with self._sending:
            await self._inner.send(self._outgoing.read())

    async def receive(self) -> bytes:
        parts = [self._unread] if self._unread else []
        self._unread = b""
        while True:
            try:
                while part := self._tls.read(16 * 1024):  # One record.
                    parts.append(part)
            except ssl.SSLZeroReturnError:
                pass
            except ssl.SSLWantReadError:
                # Many peers hang up without TLS's close_notify. HTTP's own framing shows if a body was cut.
                if not parts and (data := await self._inner.receive()):
                    self._incoming.write(data)
                    continue
            return b"".join(parts)

    async def send(self, data: bytes) -> None:
        self._tls.write(data)
        await self._flush()

    async def send_end(self) -> None:
        with contextlib.suppress(ssl.SSLWantReadError):
            self._tls.unwrap()
        await self._flush()
        await self._inner.send_end()

    def put_back(self, data: bytes) -> None:
        self._unread = data + self._unread

    def is_quiet(self) -> bool:
        return not (self._unread or self._incoming.pending) and self._inner.is_quiet()

    def close(self, *, reset: bool = False) -> None:
        self._inner.close(reset=reset)


Transform = Callable[[bytes], Awaitable[bytes]]


async def _copy(source: Stream, target: Stream, transform: Transform | None = None) -> None:
    while data := await source.receive():
        if transform:
            data = await transform(data)
        try:
            await target.send(data)
        except OSError:
            # The target has gone, but the copy in the other direction must still deliver what it sent.
            return
    with contextlib.suppress(OSError):
        await target.send_end()


async def join(client: Stream, server: Stream, transform_replies: Transform | None = None) -> None:
    """Copy both ways until both have ended. A reset is passed on as one, so a cut never looks whole."""
    try:
        async with asyncio.TaskGroup() as copies:
            copies.create_task(_copy(client, server))
            copies.create_task(_copy(server, client, transform_replies))
    except* OSError:
        client.close(reset=True)
        server.close(reset=True)
