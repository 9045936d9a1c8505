"""For a kernel whose interpreter is its child process."""

import contextlib
import os
import signal
from typing import NoReturn


class Sigints:
    """SIGINT as a descriptor that can be waited for."""

    def __init__(self) -> None:
        self.fd, sink = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGINT, lambda number, frame: None)
        signal.set_wakeup_fd(sink, warn_on_full_buffer=False)

    def take(self) -> bool:
        """Whether any has come since the last call."""
        with contextlib.suppress(BlockingIOError):
            return bool(os.read(self.fd, 65536))
        return False


def end_as(exit_code: int) -> NoReturn:
    """End as the interpreter did. A negative code is a signal's number."""
    if exit_code < 0:
        if -exit_code != signal.SIGKILL:
            signal.signal(-exit_code, signal.SIG_DFL)
        os.kill(os.getpid(), -exit_code)
    os._exit(exit_code)
