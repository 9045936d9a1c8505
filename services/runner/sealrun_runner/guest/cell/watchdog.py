"""Holds a cell to its disk limit, and to its memory limit where no cgroup does."""

import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence

from . import walls
from .orders import CellOrder

_MEMORY_PAUSE, _DISK_PAUSE = 0.02, 0.1  # Seconds.
_REST_FOR_WORK = 5  # Looking takes at most a fifth of the time.
_SMALLEST_FILE = 4096  # An empty file costs an inode, which is no less scarce.
_PAGE = os.sysconf("SC_PAGE_SIZE")


def _read(path: str) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY)
    except OSError:  # The process has ended.
        return b""
    try:
        return os.read(fd, 4096)
    except OSError:
        return b""
    finally:
        os.close(fd)


def _processes() -> list[str]:
    return [name for name in os.listdir("/proc") if name.isdigit() and name != "1"]


def _resident(pid: object) -> int:
    """Without mapped files, which the host can always take back."""
    fields = _read(f"/proc/{pid}/statm").split()
    return (int(fields[1]) - int(fields[2])) * _PAGE if fields else 0


def _rollup(pids: list[str], *names: bytes) -> list[int]:
    lines = [line.split() for pid in pids for line in _read(f"/proc/{pid}/smaps_rollup").splitlines()]
    return [sum(int(line[1]) * 1024 for line in lines if line[0] == name) for name in names]


def _files(top: str) -> Iterator[os.stat_result]:
    waiting = [top]
    while waiting:
        try:
            with os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    try:
                        yield entry.stat(follow_symlinks=False)
                    except FileNotFoundError:
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue


def _deleted_files(pids: list[str]) -> Iterator[os.stat_result]:
    for pid in pids:
        try:
            for name in os.listdir(f"/proc/{pid}/fd"):
                found = os.stat(f"/proc/{pid}/fd/{name}")
                if stat.S_ISREG(found.st_mode) and not found.st_nlink:
                    yield found
        except OSError:
            continue


class Watchdog:
    def __init__(
        self,
        order: CellOrder,
        processes: Callable[[], list[str]] = _processes,
        in_memory: Sequence[str] = walls.IN_MEMORY,
    ) -> None:
        self._order, self._processes, self._in_memory = order, processes, in_memory
        self._has_disk = order["runtime"] != "isolate"
        self._baseline = _resident("self")  # What the step's process shares with the template.
        self._disk_due = self._memory_due = 0.0
        self._peak = 0

    def pause(self) -> float:
        if self._order["watch_memory"]:
            return _MEMORY_PAUSE if self._has_disk else 5 * _MEMORY_PAUSE  # A worker is mostly idle.
        return _DISK_PAUSE if self._has_disk else 3600

    def breach(self, now: float) -> str:
        """ "memory", "disk" or nothing."""
        if self._order["watch_memory"] and now >= self._memory_due:
            if self._over_memory():
                return "memory"
            self._memory_due = now + _REST_FOR_WORK * (time.monotonic() - now)
        if self._has_disk and now >= self._disk_due:
            if self._over_disk(running=True):
                return "disk"
            self._disk_due = now + max(_DISK_PAUSE, _REST_FOR_WORK * (time.monotonic() - now))
        return ""

    def final_breach(self) -> str:
        return "disk" if self._has_disk and self._over_disk(running=False) else ""

    def peak(self, largest_process: int) -> int:
        return max(self._peak, largest_process - self._baseline, 0)

    def _over_memory(self) -> bool:
        pids, limit = self._processes(), self._order["memory_bytes"]
        sizes = map(os.statvfs, self._in_memory if self._has_disk else ())
        files = sum((each.f_blocks - each.f_bfree) * each.f_frsize for each in sizes)
        # Each process's own share costs a walk of its pages; the plain sum is quick, and never less.
        if (
            files + sum(int(b"".join(_read(f"/proc/{p}/statm").split()[1:2]) or 0) for p in pids) * _PAGE
            <= limit
        ):
            return False
        anonymous, shared = _rollup(pids, b"Pss_Anon:", b"Pss_Shmem:")
        used = anonymous - self._baseline + max(files, shared)
        self._peak = max(self._peak, used)
        return used > limit

    def _over_disk(self, *, running: bool) -> bool:
        left, seen = self._order["disk_bytes"], set()
        try:
            for files in (*map(_files, walls.ON_DISK), _deleted_files(self._processes()) if running else ()):
                for found in files:
                    if found.st_ino not in seen:
                        seen.add(found.st_ino)
                        left -= max(found.st_blocks * 512, _SMALLEST_FILE)
                        if left < 0:
                            return True
        except OSError:  # Such as a tree too deep to have a path, in which anything could hide.
            return True
        return False
