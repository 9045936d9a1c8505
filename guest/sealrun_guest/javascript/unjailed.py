"""An isolate's worker as a plain process, for a host with no jail."""

import os
import resource
import signal
import sys

from . import worker


def _end_with_the_runner(channel: int) -> None:
    """Fork a watcher that kills us once stdin closes. V8 holds the GIL, so a thread couldn't do that."""
    parent = os.getpid()
    if os.fork() == 0:
        os.close(channel)
        os.read(0, 1)
        if os.getppid() == parent:
            os.kill(parent, signal.SIGKILL)
        os._exit(0)


def main(channel: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold the step's secrets.
    _end_with_the_runner(channel)
    worker.warm()
    os.write(channel, b".")  # This tells the runner that V8 has started.
    with open(channel, "rb") as jobs:
        worker.serve(jobs, channel)


if __name__ == "__main__":
    main(int(sys.argv[1]))
