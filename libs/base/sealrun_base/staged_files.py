"""Files that appear whole or not at all. A lock tells one that is being written from a dead writer's."""

import contextlib
import fcntl
import os
import secrets
import time
from pathlib import Path
from typing import BinaryIO

from sealrun_base.files import sync_folder

_LOCKING_SECONDS = 60  # An empty file may be so new that its writer has yet to lock it.


class StagedFile:
    """Written as `NAME#DIGITS`, which the blob store's listings leave out. Every method blocks."""

    def __init__(self, path: Path) -> None:
        self.size = 0
        self._path = path
        self._staged = path.with_name(f"{path.name}#{secrets.randbits(60)}")
        self._file: BinaryIO | None = None

    def _opened(self) -> BinaryIO:
        if self._file is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._staged.open("xb")
            fcntl.flock(self._file, fcntl.LOCK_EX)
        return self._file

    def write(self, data: bytes) -> None:
        self.size += self._opened().write(data)

    def commit(self, *, durable: bool) -> None:
        with self._opened() as file:
            file.flush()
            if durable:
                os.fsync(file)
            self._staged.replace(self._path)
        if durable:
            for folder in self._path.parents[:3]:  # The folders that lead to it may be new too.
                sync_folder(folder)

    def discard(self) -> None:
        if self._file is not None:
            self._staged.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # Closing retries the write that a full disk refused.
                self._file.close()


def remove_abandoned_files(folder: Path) -> None:
    for path in folder.rglob("*#*"):
        with contextlib.suppress(OSError), path.open("r+b") as file:
            status = os.fstat(file.fileno())
            if status.st_size or status.st_mtime < time.time() - _LOCKING_SECONDS:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
