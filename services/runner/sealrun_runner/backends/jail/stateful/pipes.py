"""The pipes that carry a long-lived process's output."""

import asyncio
import fcntl
import os
import struct
import termios

from sealrun_base.settings import KIB, MIB
from sealrun_runner.backends.jail.stateful.keeper import Keeper

_READ_BYTES = 64 * KIB
_BACKLOG_BYTES = MIB
_REST_SECONDS = 0.005  # Between two reads of output that nobody awaits, so that a flood costs little.


def unread_bytes(fd: int) -> int:
    (size,) = struct.unpack("i", fcntl.ioctl(fd, termios.FIONREAD, bytes(4)))
    return int(size)


class BackgroundPipe:
    """A context's stdout or stderr. Between steps it keeps the latest output, so that no writer blocks."""

    def __init__(self, keeper: Keeper, fd: int) -> None:
        self._keeper = keeper
        self.fd = fd
        os.set_blocking(fd, False)
        self._loop = asyncio.get_running_loop()
        self._backlog = bytearray()
        self._skipped_bytes = 0
        self._rest: asyncio.TimerHandle | None = None

    def keep(self) -> None:
        """Read in the background, until `take` or `close`."""
        self._loop.add_reader(self.fd, self._read)

    def _stop_reading(self) -> None:
        self._loop.remove_reader(self.fd)
        if self._rest is not None:
            self._rest.cancel()

    def _read(self) -> None:
        try:
            data = os.read(self.fd, _READ_BYTES)
        except BlockingIOError:
            return
        self._stop_reading()
        if not data:
            return
        self._rest = self._loop.call_later(_REST_SECONDS, self.keep)
        self._backlog += data
        excess = len(self._backlog) - _BACKLOG_BYTES
        if excess > 0:
            # The cut falls between lines where it can, since half a secret can't be recognized.
            excess = self._backlog.find(b"\n", excess) + 1 or excess
            del self._backlog[:excess]
            self._skipped_bytes += excess
        self._keeper.held_bytes += len(data) - max(0, excess)

    def take(self) -> tuple[bytes, int]:
        """Stop reading. Returns what was kept, and how many bytes before it weren't."""
        self._stop_reading()
        taken = bytes(self._backlog), self._skipped_bytes
        self._keeper.held_bytes -= len(self._backlog)
        self._backlog.clear()
        self._skipped_bytes = 0
        return taken

    def close(self) -> None:
        self.take()
        os.close(self.fd)
