"""Measures an isolate's worker from outside. It is one thread, so that takes a few small reads."""

import os

from sealrun_runner.backends.usage import Usage

_PAGE = os.sysconf("SC_PAGE_SIZE")


def _read(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.read(fd, 1024)
    finally:
        os.close(fd)


class WorkerMeter:
    def __init__(self, pidfd: int, shared_bytes: int) -> None:
        """`shared_bytes` is the memory that the worker began with, which is its template's."""
        self._pidfd, self._shared_bytes = pidfd, shared_bytes

    def usage(self) -> Usage:
        # The pid is looked up each time, because it is -1 once the worker has gone and could be reused.
        pid = int(_read(f"/proc/self/fdinfo/{self._pidfd}").partition(b"Pid:")[2].split()[0])
        try:
            state = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split(maxsplit=1)[0]
            _, resident, of_files, *_ = _read(f"/proc/{pid}/statm").split()
        except (FileNotFoundError, ProcessLookupError):
            return Usage(has_ended=pid < 0)
        memory_bytes = (int(resident) - int(of_files)) * _PAGE - self._shared_bytes
        return Usage(memory_bytes=max(0, memory_bytes), is_busy=state != b"S")
