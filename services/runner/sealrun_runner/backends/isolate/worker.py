"""A jailed process that runs isolates. It has no supervisor, so the runner measures it from outside."""

import os

from sealrun_guest import syscalls
from sealrun_runner.backends.jail.jail import Jail
from sealrun_runner.backends.usage import Usage

_PAGE = os.sysconf("SC_PAGE_SIZE")


def _read(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.read(fd, 1024)
    finally:
        os.close(fd)


class Worker:
    def __init__(self, jail: Jail) -> None:
        assert jail.pidfd is not None
        self.jail = jail
        self.steps = 0
        self.idle_since = 0.0
        self._pidfd = jail.pidfd
        self._pid = 0
        self._status = b""
        self._usage = Usage()

    def usage(self) -> Usage:
        """A worker is one thread, so this takes only a small read or two."""
        try:
            syscalls.pidfd_send_signal(self._pidfd, 0)  # Once the worker has gone, its pid may be another's.
            if not self._pid:
                self._pid = int(_read(f"/proc/self/fdinfo/{self._pidfd}").partition(b"Pid:")[2].split()[0])
            # This line holds the state and the resident size, so a waiting worker needs no further read.
            if (status := _read(f"/proc/{self._pid}/stat")) != self._status:
                self._status = status
                self._usage = self._measure(status)
        except ProcessLookupError:
            return Usage(has_ended=True)
        except FileNotFoundError:  # It has just ended, which the next sample will tell.
            return Usage()
        return self._usage

    def _measure(self, status: bytes) -> Usage:
        state = status.rpartition(b")")[2].split(maxsplit=1)[0]
        _, resident, of_files, *_ = _read(f"/proc/{self._pid}/statm").split()
        memory_bytes = (int(resident) - int(of_files)) * _PAGE - self.jail.shared_bytes
        return Usage(memory_bytes=max(0, memory_bytes), is_busy=state != b"S")
