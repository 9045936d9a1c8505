"""A child that does one piece of work in a stateful jail, and answers in frames that aren't trusted."""

import asyncio
import contextlib
import json
import socket
from collections.abc import AsyncIterator
from typing import Any

from sealrun_base.errors import Aborted, ServiceError
from sealrun_guest import wire
from sealrun_guest.jail.stateful import orders
from sealrun_runner.backends.jail.descriptors import send_all
from sealrun_runner.backends.jail.stateful.keeper import Child, Keeper

_ANSWER_SECONDS = 60  # The session's code can stop the child, which would then never answer.
_FRAMES_BETWEEN_YIELDS = 32


class Errand:
    def __init__(self, child: Child, channel: socket.socket) -> None:
        self.child = child
        self._channel = channel
        self._unread = bytearray()
        self._frames = 0

    def broken(self) -> ServiceError:
        why = self.child.cause.message if self.child.cause else "Its process was stopped."
        return Aborted("SESSION_OPERATION_ABORTED", f"The operation didn't finish. {why}")

    async def send(self, data: bytes) -> None:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await send_all(self._channel, wire.frame(wire.LAST, data))
        except OSError:  # TimeoutError is an OSError too.
            raise self.broken() from None

    async def _fill(self, size: int) -> bool:
        """Returns False if the child closes its channel first."""
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                while len(self._unread) < size:
                    if not (data := await loop.sock_recv(self._channel, 256 * 1024)):
                        return False
                    self._unread += data
        except OSError:
            raise self.broken() from None
        return True

    async def frame(self) -> tuple[bytes, bytes]:
        """The next frame's kind and payload. The kind is empty once the child has closed its channel."""
        self._frames += 1
        if self._frames % _FRAMES_BETWEEN_YIELDS == 0:
            await asyncio.sleep(0)
        if not await self._fill(wire.HEADER.size):
            return b"", b""
        kind, size = wire.HEADER.unpack_from(self._unread)
        end = wire.HEADER.size + size
        if size > wire.MAX_REPORT_PAYLOAD or not await self._fill(end):
            raise self.broken()
        payload = bytes(self._unread[wire.HEADER.size : end])
        del self._unread[:end]
        return kind, payload

    def fields(self, payload: bytes, **types: type) -> dict[str, Any]:
        """A JSON object that has these fields, of these types."""
        try:
            found = json.loads(payload)
        except (ValueError, RecursionError):
            raise self.broken() from None
        if not isinstance(found, dict) or any(type(found.get(name)) is not types[name] for name in types):
            raise self.broken()
        return found


@contextlib.asynccontextmanager
async def run_errand(keeper: Keeper, order: orders.Order) -> AsyncIterator[Errand]:
    child, channel = await keeper.spawn(order)
    try:
        yield Errand(child, channel)
    except BaseException:
        if child.is_alive:
            keeper.kill_tree(child)
        raise
    finally:
        channel.close()
