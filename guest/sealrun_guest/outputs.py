"""Finds the files that a step returns, once all its processes have ended."""

import os
import re
import stat
from typing import NamedTuple

from . import paths
from .messages import Diagnostic

_MAX_NAME_BYTES = 1024
_MAX_ENTRIES = 10_000
_MAX_WARNINGS = 5
# What could steer a terminal, disguise an extension or split a path. Other spaces and joiners are spelling.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\\\u2028-\u202e\u2066-\u2069]")


class Refused(Exception):
    def __init__(self, reason: str, message: str) -> None:
        self.fault = Diagnostic(reason=reason, message=message)


class Output(NamedTuple):
    name: str
    fd: int
    size: int
    is_result: bool


def _printable(name: str) -> str:
    return _UNSAFE.sub("_", os.fsencode(name).decode(errors="replace"))


class Outputs:
    def __init__(self, max_files: int, max_bytes: int) -> None:
        self._max_files = max_files
        self._max_bytes = max_bytes
        self.files: list[Output] = []
        self.warnings: list[Diagnostic] = []

    def gather(self) -> None:
        """The regular files under `$STEP_OUT`, by name. No link is followed."""
        waiting = [""]
        seen = 0
        while waiting:
            folder = waiting.pop()
            for entry in os.scandir(f"{paths.OUT}/{folder}"):
                name = folder + entry.name
                seen += 1
                if seen > _MAX_ENTRIES:
                    raise self._too_many()
                if len(_printable(name).encode()) > _MAX_NAME_BYTES:
                    message = f"A path under $STEP_OUT is longer than {_MAX_NAME_BYTES} bytes."
                    raise Refused("OUTPUT_NAME_TOO_LONG", message)
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{name}/")
                elif entry.is_file(follow_symlinks=False):
                    fd = os.open(entry.path, os.O_RDONLY | os.O_NOFOLLOW)
                    self._add(name, fd, is_result=name == paths.RESULT_FILE)
                elif len(self.warnings) < _MAX_WARNINGS:
                    message = f"$STEP_OUT/{_printable(name)} isn't a regular file, so it wasn't returned."
                    self.warnings.append(Diagnostic(reason="OUTPUT_SKIPPED", message=message))
        self.files.sort()

    def add_path(self, path: str) -> None:
        shown = _printable(path)[:_MAX_NAME_BYTES]
        try:
            real = os.path.realpath(os.path.join(paths.WORK, path))
            if real.startswith("/proc/") or not stat.S_ISREG(os.stat(real).st_mode):
                raise Refused("OUTPUT_NOT_FOUND", f"The output {shown} isn't a regular file.")
            fd = os.open(real, os.O_RDONLY)
        except OSError as error:
            raise Refused(
                "OUTPUT_NOT_FOUND", f"The output {shown} can't be read: {error.strerror}."
            ) from None
        if not any(os.path.sameopenfile(fd, each.fd) and not each.is_result for each in self.files):
            self._add(os.path.basename(os.path.normpath(path)), fd, is_result=False)

    def _add(self, name: str, fd: int, is_result: bool) -> None:
        self.files.append(Output(_printable(name), fd, os.fstat(fd).st_size, is_result))
        sizes = [each.size for each in self.files if not each.is_result]
        if len(sizes) > self._max_files:
            raise self._too_many()
        if sum(sizes) > self._max_bytes:
            message = f"The step's output files are over the limit of {self._max_bytes:,} bytes together."
            raise Refused("OUTPUT_TOO_LARGE", message)

    def _too_many(self) -> Refused:
        message = f"The step left more than {self._max_files} output files. Put them in one archive."
        return Refused("TOO_MANY_OUTPUT_FILES", message)
