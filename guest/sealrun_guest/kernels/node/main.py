"""Starts the Node of a stateful session, and stays beside it to pass on interruptions.

Node reads each job itself, with blocking calls. So the two take turns on a socket: Node says that it is idle,
and goes on with its background work until it is told that a job has come.
"""

import contextlib
import itertools
import os
import select
import signal
import socket
from typing import NoReturn

from ... import wire
from ...messages import Diagnostic
from ..children import StepChildren
from ..signals import Sigints, end_as

_KERNEL = os.path.join(os.path.dirname(__file__), "kernel.js")
_ANSWER_SECONDS = 0.4


def _command(memory_bytes: int, channel: int, turns: int) -> list[str]:
    return [
        "node",
        f"--max-old-space-size={max(16, memory_bytes >> 20)}",
        "--no-warnings",
        "--inspect-port=127.0.0.1:0",
        "--inspect-publish-uid=http",
        # Code that is stopped half way leaves Node's record of nested callbacks unbalanced.
        "--no-force-async-hooks-checks",
        _KERNEL,
        str(channel),
        str(turns),
    ]


def serve(channel: int, memory_bytes: int) -> NoReturn:
    sigints = Sigints()
    turns, theirs = socket.socketpair()
    os.set_inheritable(channel, True)
    theirs.set_inheritable(True)
    try:
        command = _command(memory_bytes, channel, theirs.fileno())
        node = os.posix_spawnp("node", command, os.environ, setsigdef=(signal.SIGPIPE,))
    except OSError as error:
        message = f"Node.js couldn't be started: {error.strerror}. Install Node.js 20 or later on the runner."
        wire.send_error(channel, Diagnostic(reason="START_FAILED", message=message))
        os._exit(1)
    theirs.close()
    with contextlib.suppress(ConnectionError):
        while turns.recv(1) and not _ends_turn_before(channel, turns):
            sigints.take()
            children = StepChildren(node)
            turns.send(b"j")
            if not _ends_turn_before(sigints.fd, turns):
                _interrupt(node, children, turns)
    end_as(os.waitstatus_to_exitcode(os.waitpid(node, 0)[1]))


def _ends_turn_before(fd: int, turns: socket.socket) -> bool:
    """Wait until Node has become idle or has gone, or else until `fd` can be read."""
    return turns.fileno() in select.select([fd, turns.fileno()], [], [])[0]


def _interrupt(node: int, children: StepChildren, turns: socket.socket) -> None:
    """Node lets the signal pass while it writes a frame, and can't answer while it is in `execSync`."""
    for number in itertools.chain([signal.SIGINT], itertools.repeat(signal.SIGKILL)):
        os.kill(node, signal.SIGUSR1)
        children.signal(number)
        if any(select.select([turns], [], [], _ANSWER_SECONDS)):
            return
