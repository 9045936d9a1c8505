"""Measures an isolate's worker from outside. It is one thread, so that takes two small reads.

Other cells are measured by their first process, which would cost a worker more than its step does.
"""

import os

from sealrun_runner.backends.usage import Usage

_PAGE = os.sysconf("SC_PAGE_SIZE")


def _read(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.read(fd, 1024)
    finally:
        os.close(fd)


def _anonymous_bytes(pid: int) -> int:
    _, resident, shared, *_ = _read(f"/proc/{pid}/statm").split()
    return (int(resident) - int(shared)) * _PAGE


class WorkerMeter:
    def __init__(self, first_process: int) -> None:
        """`first_process` is the pidfd of the worker's parent."""
        self._first_process = first_process
        self._pid = self._shared_with_template = 0

    def _find_worker(self) -> None:
        parent = int(_read(f"/proc/self/fdinfo/{self._first_process}").partition(b"Pid:")[2].split()[0])
        self._shared_with_template = _anonymous_bytes(parent)
        self._pid = int(_read(f"/proc/{parent}/task/{parent}/children").split()[0])

    def usage(self) -> Usage | None:
        """None before the worker has been forked, and after it has gone."""
        try:
            if not self._pid:
                self._find_worker()
            state = _read(f"/proc/{self._pid}/stat").rpartition(b")")[2].split(maxsplit=1)[0]
            memory_bytes = _anonymous_bytes(self._pid) - self._shared_with_template
        except (OSError, IndexError):
            return None
        return Usage(memory_bytes=max(0, memory_bytes), is_busy=state != b"S")
