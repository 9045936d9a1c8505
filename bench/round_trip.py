"""Uploads and downloads 200 MB with this build and another: `python -m bench.round_trip PATH/TO/sealrun`."""

import contextlib
import os
import statistics
import sys
import time
from pathlib import Path
from unittest import mock

from bench.server import family, fresh_server
from tests.support import server as servers

_ROUNDS = 5
_BYTES = 200_000_000


def _cpu_seconds(server: servers.Server) -> float:
    ticks = 0
    for pid in family(server):
        with contextlib.suppress(OSError):
            user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
            ticks += int(user) + int(system)
    return ticks / os.sysconf("SC_CLK_TCK")


def _round_trip(server: servers.Server, content: bytes) -> tuple[float, float]:
    """Seconds on the clock, and of the server's CPU."""
    started, cpu = time.monotonic(), _cpu_seconds(server)
    value = server.upload(content, "large.bin")
    returned = server.download(value)
    spent = time.monotonic() - started, _cpu_seconds(server) - cpu
    if returned != content:
        raise AssertionError("the download differs from the upload")
    server.call("DeleteValue", id=value.file.id)
    return spent


def main(other_command: str) -> None:
    content = os.urandom(_BYTES)
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(fresh_server())
        with mock.patch.object(servers, "COMMAND", other_command):
            theirs = stack.enter_context(fresh_server())
        # In turns, so that whatever else the machine does weighs on both. The first round warms up.
        rounds = [(_round_trip(ours, content), _round_trip(theirs, content)) for _ in range(_ROUNDS + 1)][1:]
    for index, measure in enumerate(("Time", "The server's CPU")):
        this = statistics.median(each[index] for each, _ in rounds)
        other = statistics.median(each[index] for _, each in rounds)
        print(f"{measure}: {this:.2f} s against {other:.2f} s, {this / other:.2f} times")


if __name__ == "__main__":
    main(*sys.argv[1:])
