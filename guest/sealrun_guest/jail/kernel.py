"""The system calls that Python's `os` lacks."""

import ctypes
import os
import signal
import struct

MS_RDONLY = 1
MS_NOSUID = 2
MS_NODEV = 4
MS_NOEXEC = 8
MS_REMOUNT = 0x20
MS_BIND = 0x1000
_MS_RELATIME = 0x200000

_CLONE = {"x86_64": 56, "aarch64": 220}[os.uname().machine]
_NEW_MOUNT = 0x20000
_NEW_UTS = 0x4000000
_NEW_IPC = 0x8000000
_NEW_USER = 0x10000000
_NEW_PID = 0x20000000
_NEW_NET = 0x40000000
_PR_SET_SECCOMP = 22
_SECCOMP_MODE_FILTER = 2
_CAPABILITY_VERSION = 0x20080522

_libc = ctypes.PyDLL(None, use_errno=True)  # It keeps the GIL, which a bare clone must not find released.
_libc.syscall.argtypes = [ctypes.c_long] * 6
_libc.mount.argtypes = [*[ctypes.c_char_p] * 3, ctypes.c_ulong, ctypes.c_char_p]
_libc.prctl.argtypes = [ctypes.c_int, ctypes.c_ulong, ctypes.c_char_p, ctypes.c_ulong, ctypes.c_ulong]
_libc.capset.argtypes = [ctypes.c_char_p] * 2


def _checked(result: int, action: str) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{action}: {os.strerror(ctypes.get_errno())}")
    return result


def fork_into_namespaces() -> int:
    """The child is pid 1 of namespaces of its own. `unshare` would cost a further copy of this process."""
    flags = _NEW_USER | _NEW_MOUNT | _NEW_PID | _NEW_NET | _NEW_IPC | _NEW_UTS
    return _checked(_libc.syscall(_CLONE, flags | signal.SIGCHLD, 0, 0, 0, 0), "making namespaces")


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    result = _libc.mount(source.encode(), target.encode(), kind.encode(), flags, options.encode() or None)
    _checked(result, f"mounting {target}")


def make_read_only(target: str) -> None:
    present = os.statvfs(target).f_flag  # A nested namespace may not clear any of these.
    kept = present & (MS_NOSUID | MS_NODEV | MS_NOEXEC | os.ST_NOATIME | os.ST_NODIRATIME)
    relative = _MS_RELATIME if present & os.ST_RELATIME else 0
    mount("", target, flags=MS_REMOUNT | MS_BIND | MS_RDONLY | kept | relative)


def release_free_memory() -> None:
    """A fork copies the page table of freed memory too, and each page of it that it then uses."""
    if trim := getattr(_libc, "malloc_trim", None):  # Only glibc has it.
        trim(0)


def drop_capabilities() -> None:
    _checked(_libc.capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24)), "dropping capabilities")


class Filter:
    def __init__(self, program: bytes) -> None:
        self._program = ctypes.create_string_buffer(program)
        self._header = struct.pack("HP", len(program) // 8, ctypes.addressof(self._program))

    def load(self) -> None:
        _checked(_libc.prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, self._header, 0, 0), "loading seccomp")
