"""The launcher's side of `protocol`."""

import contextlib
import json
import os
import time
from collections import deque

from .. import wire
from . import protocol

_GAP_SECONDS = 0.1  # Between files of output; it grows while the runner is behind.
_WAIT_SECONDS = 0.02


class Mailbox:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._frames: deque[tuple[bytes, bytes]] = deque()
        self._taken = 0
        self._sent = 0
        self._pending = bytearray()
        self._unread: deque[int] = deque()  # The sizes of the last files sent.
        self._last_sent = 0.0
        self.stopped = False
        os.set_blocking(1, False)

    def peek(self) -> tuple[bytes, bytes] | None:
        """The runner's next frame, if it has come."""
        if not self._frames:
            self._open_next()
        return self._frames[0] if self._frames else None

    def take(self) -> tuple[bytes, bytes] | None:
        if self.peek() is None:
            return None
        return self._frames.popleft()

    def _open_next(self) -> None:
        path = f"{self._folder}/{protocol.TO_LAUNCHER.format(self._taken)}"
        try:
            with open(path, "rb") as file:
                data = file.read()
        except FileNotFoundError:
            return
        at = protocol.LENGTH.size
        if len(data) < at or protocol.LENGTH.unpack_from(data)[0] != len(data) - at:
            return  # The upload hasn't finished.
        os.unlink(path)
        self._taken += 1
        while at < len(data):
            kind, size = wire.HEADER.unpack_from(data, at)
            at += wire.HEADER.size + size
            self._frames.append((kind, data[at - size : at]))

    @property
    def has_room(self) -> bool:
        return len(self._pending) < protocol.BATCH_BYTES

    def put(self, kind: bytes, payload: bytes) -> None:
        self._pending += wire.frame(kind, payload)

    def put_json(self, kind: bytes, message: protocol.Report | protocol.Unfit) -> None:
        self.put(kind, json.dumps(message).encode())

    def sync(self) -> None:
        """Note what the runner has said, and send what is due."""
        for name in os.listdir(self._folder):
            if name == protocol.STOP:
                self.stopped = True
            elif name.startswith(protocol.RECEIPT) and name.removeprefix(protocol.RECEIPT).isdigit():
                self._remove(name)
                while self._sent - len(self._unread) < int(name.removeprefix(protocol.RECEIPT)):
                    self._remove(protocol.FROM_LAUNCHER.format(self._sent - len(self._unread)))
                    self._unread.popleft()
        gap = _GAP_SECONDS * (1 + len(self._unread) // protocol.RECEIPT_EVERY)
        due = time.monotonic() - self._last_sent >= (gap if self._pending else protocol.HEARTBEAT_SECONDS)
        if (due or not self.has_room) and sum(self._unread) < protocol.WINDOW_BYTES:
            self.flush()

    def wait_for_room(self) -> None:
        while not self.has_room:
            self.sync()
            if not self.has_room:
                time.sleep(_WAIT_SECONDS)

    def flush(self) -> None:
        draft = f"{self._folder}/draft"
        with open(draft, "wb") as file:
            file.write(self._pending)
        os.rename(draft, f"{self._folder}/{protocol.FROM_LAUNCHER.format(self._sent)}")
        self._unread.append(len(self._pending))
        self._pending = bytearray()
        self._sent = self._sent + 1
        self._last_sent = time.monotonic()
        with contextlib.suppress(OSError):  # If the stream is cut, the runner looks by itself.
            os.write(1, b".\n")

    def remove_incoming(self) -> None:
        """What the step never read, and any upload that was repeated after it had been read."""
        for name in os.listdir(self._folder):
            if name.startswith(protocol.TO_LAUNCHER.format("")):
                self._remove(name)

    def _remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{self._folder}/{name}")
