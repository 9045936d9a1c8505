"""Linux calls that some builds of Python lack, for the guest and the server alike.

conda-forge's and uv's Pythons are compiled against the headers of an old kernel, so their `os`, `signal` and
`fcntl` have none of these, whatever kernel they run on.
"""

import ctypes
import fcntl
import os

MFD_CLOEXEC = 1
MFD_ALLOW_SEALING = 2

# Calls that are this recent have the same number on every processor.
_PIDFD_SEND_SIGNAL = 424
_PIDFD_OPEN = 434
_F_ADD_SEALS = 1033
_EVERY_SEAL = 0b1111  # Against further seals, shrinking, growing and writing.

_libc = ctypes.PyDLL(None, use_errno=True)
_libc.syscall.argtypes = [ctypes.c_long] * 5


def _checked(result: int) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def memfd_create(name: str, flags: int = MFD_CLOEXEC) -> int:
    return _checked(_libc.memfd_create(name.encode(), flags))


def seal(memfd: int) -> None:
    """Forbid every change to a file that was made with `MFD_ALLOW_SEALING`."""
    fcntl.fcntl(memfd, _F_ADD_SEALS, _EVERY_SEAL)


def pidfd_open(pid: int) -> int:
    return _checked(_libc.syscall(_PIDFD_OPEN, pid, 0, 0, 0))


def pidfd_send_signal(pidfd: int, number: int) -> None:
    _checked(_libc.syscall(_PIDFD_SEND_SIGNAL, pidfd, number, 0, 0))
