"""The step's side of its channel to the runner."""

import _thread
import os
from collections.abc import Mapping
from json import JSONEncoder

from .. import wire
from .failures import cut

_encode_record = JSONEncoder(ensure_ascii=False).encode


class Channel:
    """Any thread may send. A child of `os.fork` shares the descriptor, and must send nothing."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._pid = os.getpid()
        self._lock = _thread.allocate_lock()

    @property
    def is_own(self) -> bool:
        return os.getpid() == self._pid

    def error(self, fault: Mapping[str, object], wait_seconds: float = -1) -> None:
        if self._lock.acquire(timeout=wait_seconds):
            try:
                self._record(wire.ERROR, fault)
            finally:
                self._lock.release()

    def warn(self, reason: str, message: str) -> None:
        with self._lock:
            self._record(wire.WARNING, {"reason": reason, "message": cut(message)})

    def result(self, text: bytearray, *, is_bytes: bool) -> None:
        with self._lock:
            if is_bytes:
                wire.send(self._fd, wire.RESULT_IS_BYTES, b"")
            wire.send(self._fd, wire.RESULT, text)  # type: ignore[arg-type]

    def display(self, formats: Mapping[str, bytes]) -> None:
        with self._lock:
            for number, (media_type, content) in enumerate(formats.items()):
                wire.send(self._fd, wire.PART, content)
                self._record(wire.DISPLAY, {"media_type": media_type[:200], "starts_display": number == 0})

    def done(self, payload: bytes) -> None:
        with self._lock:
            wire.send(self._fd, wire.DONE, payload)

    def _record(self, kind: bytes, fields: Mapping[str, object]) -> None:
        wire.send(self._fd, kind, _encode_record(fields).encode(errors="backslashreplace"))
