"""A serving process: how it is tuned before anything starts, and the files by which others find it."""

import contextlib
import fcntl
import gc
import os
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

from sealrun_base.copies import reuse_freed_memory
from sealrun_base.errors import StartupError
from sealrun_server.settings import ServerSettings

_MAX_DESCRIPTORS = 65_536
_OBJECTS_BETWEEN_COLLECTIONS = 5000


@contextlib.contextmanager
def published(path: Path, text: str) -> Iterator[None]:
    """Keep a file for the length of the block. Its lock tells it from one that a killed server left."""
    partial = path.with_suffix(f".{os.getpid()}")
    with partial.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(text, file=file, flush=True)
        partial.rename(path)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def prepare_process(settings: ServerSettings) -> None:
    # uvloop starts a program with a plain fork, in whose child gRPC's fork handlers can crash or hang.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    reuse_freed_memory()
    # Beside a busy thread, the event loop waits this long after each system call.
    sys.setswitchinterval(0.0002)
    # A step makes hundreds of objects. By default, a burst of steps has them all walked again and again.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StartupError(f"Can't make the data folder {settings.data_dir}: {error.strerror}.") from None
    if not os.access(settings.data_dir, os.W_OK):
        raise StartupError(f"Can't write to the data folder {settings.data_dir}. Try --data-dir.")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):  # Each ready sandbox holds a few descriptors.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MAX_DESCRIPTORS)), hard))
