"""The step's processes. Whoever watches them adopts orphans, so they are exactly its descendants."""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Iterable

_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 4, 36, 38
_libc = ctypes.CDLL(None, use_errno=True)


def _turn_on(option: int) -> None:
    if _libc.prctl(option, *map(ctypes.c_ulong, (1, 0, 0, 0))) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def adopt_orphans() -> None:
    _turn_on(_PR_SET_CHILD_SUBREAPER)


def become(uid: int) -> None:
    """Change to this user, with no way to gain privileges again: images often give their users `sudo`."""
    if os.geteuid() != uid:
        os.setgroups([])
        os.setresgid(uid, uid, uid)
        os.setresuid(uid, uid, uid)
        _turn_on(_PR_SET_DUMPABLE)  # Otherwise /proc/self, and so /dev/stdout, would stay root's.
    _turn_on(_PR_SET_NO_NEW_PRIVS)


def children_by_parent() -> dict[str, list[str]]:
    children: dict[str, list[str]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            children.setdefault(file.read().rpartition(b")")[2].split()[1].decode(), []).append(pid)
    return children


def trees(roots: Iterable[str], children: dict[str, list[str]]) -> list[str]:
    """These processes and their descendants, parents first. It takes them out of `children`."""
    found = list(roots)
    for pid in found:
        found += children.pop(pid, ())
    return found


def descendants() -> list[str]:
    return trees([str(os.getpid())], children_by_parent())[1:]


def reap(step: int) -> tuple[int | None, bool]:
    """Collect ended children. Returns the step's wait status if it was one, and whether any is left."""
    status = None
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == step:
                status = ended[1]
    except ChildProcessError:
        return status, False
    return status, True


def kill_all(step: int) -> int | None:
    """Returns the step's wait status, unless it had been collected."""
    status, any_left = reap(step)
    while any_left:
        # None is collected until no new one appears, so the process limit ends any race with a fork.
        killed: set[str] = set()
        while fresh := set(descendants()) - killed:
            for pid in fresh:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            killed |= fresh
        time.sleep(0.002)
        found, any_left = reap(step)
        if found is not None:
            status = found
    return status
