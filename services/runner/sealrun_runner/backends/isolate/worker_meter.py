"""Measures an isolate's worker from outside. It is one thread, so that takes a small read or two."""

import os
import signal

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
        self._pid = 0
        self._status, self._usage = b"", Usage()

    def usage(self) -> Usage:
        try:
            signal.pidfd_send_signal(self._pidfd, 0)  # Once the worker has gone, its pid may be another's.
            if not self._pid:
                self._pid = int(_read(f"/proc/self/fdinfo/{self._pidfd}").partition(b"Pid:")[2].split()[0])
            # This line holds the state and the resident size, so a waiting worker needs no further read.
            if (status := _read(f"/proc/{self._pid}/stat")) != self._status:
                self._status, self._usage = status, self._measure(status)
        except ProcessLookupError:
            return Usage(has_ended=True)
        except FileNotFoundError:  # It has just ended, which the next sample will tell.
            return Usage()
        return self._usage

    def _measure(self, status: bytes) -> Usage:
        state = status.rpartition(b")")[2].split(maxsplit=1)[0]
        _, resident, of_files, *_ = _read(f"/proc/{self._pid}/statm").split()
        memory_bytes = (int(resident) - int(of_files)) * _PAGE - self._shared_bytes
        return Usage(memory_bytes=max(0, memory_bytes), is_busy=state != b"S")
