"""The reading end of an isolate worker's channel."""

import os
import select
from typing import BinaryIO, cast

_READ_BYTES = 64 * 1024


class Inbox:
    """The runner's frames. Unlike a buffered file, it can tell whether more has come."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._buffer = b""
        self._offset = 0
        self._poll = select.poll()
        self._poll.register(self._fd, select.POLLIN)

    @property
    def stream(self) -> BinaryIO:
        return cast(BinaryIO, self)  # `wire` only reads.

    def wait(self, seconds: float) -> bool:
        return self._offset < len(self._buffer) or bool(self._poll.poll(seconds * 1000))

    def read(self, size: int) -> bytes:
        parts = []
        while size:
            if self._offset == len(self._buffer):
                self._buffer = os.read(self._fd, _READ_BYTES)
                self._offset = 0
                if not self._buffer:
                    raise EOFError("the runner has gone")
            parts.append(self._buffer[self._offset : self._offset + size])
            self._offset += len(parts[-1])
            size -= len(parts[-1])
        return b"".join(parts)
