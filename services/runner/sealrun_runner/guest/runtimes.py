"""Turns a sandbox's process into the one that runs a step."""

import os
import signal
import sys
import time
from pathlib import Path
from typing import NoReturn

from . import wire
from .python import main as python
from .shell import main as shell

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
    "PYTHON_CPU_COUNT",
    "GOMAXPROCS",
)
_NODE_MAIN = os.path.join(os.path.dirname(__file__), "javascript", "node", "main.js")


def warm() -> None:
    python.warm()
    shell.warm()


def warm_isolates(v8: Path) -> None:
    from .javascript import worker  # Only the template of isolates pays for it.

    worker.warm(v8)


def _become_node(channel: int, memory_bytes: int) -> NoReturn:
    """Node starts ahead of the step, and reads the job itself."""
    os.set_inheritable(channel, True)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # Told of the limit, V8 collects garbage before it gets there.
    heap = f"--max-old-space-size={max(16, memory_bytes >> 20)}"
    try:
        os.execvp("node", ["node", heap, "--no-warnings", _NODE_MAIN, str(channel)])
    except OSError as error:
        message = f"Node.js couldn't be started: {error.strerror}. Install Node.js 20 or later on the runner."
        wire.send_json(channel, wire.ERROR, {"reason": "START_FAILED", "message": message})
    os._exit(1)


def serve(runtime: str, channel: int, memory_bytes: int, cpus: int) -> NoReturn:
    """Wait for the job on `channel`, run it, and report on the same channel."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(cpus)))
    if runtime == "node":
        _become_node(channel, memory_bytes)
    stream = open(channel, "rb", closefd=False)  # noqa: SIM115
    if runtime == "isolate":
        from .javascript import worker

        worker.serve(stream, channel)
        os._exit(0)
    if numpy_random := sys.modules.get("numpy.random"):  # `random` reseeds itself on a fork; this doesn't.
        numpy_random.seed()
    try:
        job = wire.read_job(stream)
    except (EOFError, ConnectionError):
        os._exit(0)
    os.environ.update(job.header["environment"])
    time.tzset()
    (python if runtime == "python" else shell).run(job, stream, channel)
    os._exit(1)
