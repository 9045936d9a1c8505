"""Runs a command as `nobody`, for tests that run as root: `python ordinary_user.py COMMAND...`.

Python and the checkout may lie under a folder that only root can enter. In a mount namespace of its own,
each such folder is replaced by one that holds only those two.
"""

import ctypes
import os
import shlex
import sys
from pathlib import Path

NOBODY = 65534
_CLONE_NEWNS, _MS_BIND, _MS_REC, _MS_PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000


def wrap(command, folder):
    """A program that runs `command` as nobody, and a home for it. Others must be able to enter `folder`."""
    home, program = Path(folder, "home"), Path(folder, "as-nobody")
    home.mkdir()
    os.chown(home, NOBODY, NOBODY)
    words = ["env", f"HOME={home}", sys.executable, __file__, command]
    program.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    program.chmod(0o755)
    return str(program), home


def _open_ways_to(needed):
    libc = ctypes.CDLL(None, use_errno=True)

    def mount(source, target, kind, flags):
        assert libc.mount(source.encode(), bytes(target), kind, ctypes.c_ulong(flags), None) == 0, target

    assert libc.unshare(_CLONE_NEWNS) == 0
    mount("none", Path("/"), None, _MS_REC | _MS_PRIVATE)
    opened = {path: os.open(path, os.O_PATH) for path in sorted(needed)}
    for path, fd in opened.items():
        closed = [each for each in path.parents if each.exists() and not each.stat().st_mode & 0o001]
        if closed:
            mount("tmpfs", closed[-1], b"tmpfs", 0)
        if not path.exists():
            path.mkdir(parents=True)
            mount(f"/proc/self/fd/{fd}", path, None, _MS_BIND | _MS_REC)


if __name__ == "__main__":
    os.umask(0o022)
    _open_ways_to(
        {Path(sys.base_prefix).resolve(), Path(sys.prefix).resolve(), Path(__file__).resolve().parents[2]}
    )
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    os.execv(sys.argv[1], sys.argv[1:])
