"""The PostgreSQL supervisor. It runs one program for as long as its own standard input stays open.

The kernel closes that pipe however the server ends, so the database never outlives it. This file
runs as a script, with only the standard library.
"""

import ctypes
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from typing import Any

_PR_SET_PDEATHSIG = 1
_STOP_SECONDS = 10
_RESTART_SECONDS = 1


def _die_with_supervisor() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGQUIT), 0, 0, 0)


def _stop(child: "subprocess.Popen[bytes]") -> None:
    # These ask for PostgreSQL's fast shutdown, then for its immediate one, and then kill it.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGKILL):
        child.send_signal(number)
        try:
            child.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            continue
        return


def supervise(plan: dict[str, Any]) -> int:
    """A byte on standard input says that the program came up, and is to be restarted if it dies."""
    wakeups, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    # A service manager signals every process at once, but the server needs its database to drain.
    signal.signal(signal.SIGTERM, lambda *_: None)
    restart = False
    while True:
        child = subprocess.Popen(
            plan["argv"], stdin=subprocess.DEVNULL, preexec_fn=_die_with_supervisor, **plan["options"]
        )
        while child.poll() is None or select.select([0], [], [], 0)[0]:
            ready = select.select([0, wakeups], [], [])[0][0]
            data = os.read(ready, 64)
            if not data:
                _stop(child)
                return 0
            restart = restart or ready == 0
        if not restart:
            return child.returncode
        time.sleep(_RESTART_SECONDS)


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    try:
        sys.exit(supervise(given))
    finally:
        for folder in given["remove"]:
            shutil.rmtree(folder, ignore_errors=True)
