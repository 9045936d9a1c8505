"""What the kernels do alike at the start and the end of a step."""

import contextlib
import json
import os

from .. import inputs, paths, wire
from ..messages import Place


def write_step_input(content: bytes) -> str:
    """Write the file for `$STEP_INPUT` in place of an earlier step's, and return its path."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(f"{paths.PRIVATE}/input.json")
    return inputs.write_step_input(content)


def send_done(channel: int, exit_code: int, place: Place | None = None) -> None:
    """`place` is where a Bash step failed."""
    done = {"cpu_seconds": 0, "exit_code": exit_code, "place": place or {}}
    wire.send(channel, wire.DONE, json.dumps(done).encode())
