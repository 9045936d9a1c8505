"""Hands Bash the variables that aren't exported, through a pipe: no argument, file or code holds them."""

import contextlib
import fcntl
import os
from collections.abc import Mapping

_PIPE_BYTES = 1024 * 1024
_USUAL_PIPE_BYTES = 64 * 1024


def reader(fd: int, variables: Mapping[str, bytes]) -> str:
    """Bash code that sets the variables from the pipe and closes it. It holds only names and sizes."""
    # In the C locale `read` counts bytes, and leaves text that isn't valid UTF-8 as it is.
    reads = "".join(
        f"read -r -u {fd} -N {len(value)} {name} || exit 125\n" if value else f"{name}=\n"
        for name, value in variables.items()
    )
    return f"__sr_read() {{ local LC_ALL=C\n{reads}}}\n__sr_read\nunset -f __sr_read\nexec {fd}<&-\n"


def start(variables: Mapping[str, bytes]) -> int:
    """The pipe's reading end. What doesn't fit in it is written by a child, which then ends."""
    source, sink = os.pipe()
    pending = [memoryview(value) for value in reversed(list(variables.values())) if value]
    if sum(map(len, pending)) > _USUAL_PIPE_BYTES:
        with contextlib.suppress(OSError):  # A smaller pipe is only slower.
            fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    os.set_blocking(sink, False)
    try:
        _write(sink, pending)
    except BlockingIOError:
        if os.fork() == 0:
            try:
                os.close(source)
                os.set_blocking(sink, True)
                _write(sink, pending)
            finally:
                os._exit(0)
    os.close(sink)
    os.set_inheritable(source, True)
    return source


def _write(fd: int, pending: list[memoryview]) -> None:
    """Last item first. On an error, `pending` holds what is left."""
    while pending:
        pending[-1] = pending[-1][os.write(fd, pending[-1]) :]
        if not pending[-1]:
            pending.pop()
