"""Starts Node for a step."""

import os
import signal
from collections.abc import Sequence
from typing import NoReturn

from .. import syscalls, wire
from ..messages import Diagnostic

_START = os.path.join(os.path.dirname(__file__), "node", "start.js")
# The deadline's signal starts the inspector (see `node/main.js`): on any free port, and printing nothing.
_QUIET_INSPECTOR = ("--inspect-port=127.0.0.1:0", "--inspect-publish-uid=http")

_cache = -1  # The descriptor of V8's code cache, once `warm` has made one.
_packages: list[str] = []


def _command(memory_bytes: int, channel: object, cache: int) -> list[str]:
    # Told of the limit, V8 collects garbage before it gets there.
    heap = f"--max-old-space-size={max(16, memory_bytes >> 20)}"
    return ["node", heap, "--no-warnings", *_QUIET_INSPECTOR, _START, str(channel), str(cache), *_packages]


def warm(packages: Sequence[str], memory_bytes: int) -> None:
    """In a zygote: compile our runtime and these packages once, under the flags that steps have."""
    global _cache
    _packages[:] = packages
    cache = syscalls.memfd_create("code", syscalls.MFD_ALLOW_SEALING)
    try:
        _, status = os.waitpid(os.posix_spawnp("node", _command(memory_bytes, "make", cache), os.environ), 0)
    except OSError:  # Node is missing, which `become_node` reports to each step.
        return
    if not status:
        syscalls.seal(cache)  # Every step inherits it, so none may change it.
        _cache = cache


def become_node(channel: int, memory_bytes: int) -> NoReturn:
    """Node starts ahead of the step, and reads the job itself."""
    os.set_inheritable(channel, True)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp("node", _command(memory_bytes, channel, _cache))
    except OSError as error:
        message = f"Node.js couldn't be started: {error.strerror}. Install Node.js 20 or later on the runner."
        wire.send_error(channel, Diagnostic(reason="START_FAILED", message=message))
    os._exit(1)
