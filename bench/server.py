"""A server to measure, with its default settings: auth, limits, seccomp, masking and run records are on."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sealrun.runner.v1.outcome_pb2 import STATUS_SUCCEEDED
from tests.support.processes import descendants
from tests.support.server import Server, start_server


@contextlib.contextmanager
def fresh_server(*arguments: str, **settings: object) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="sealrun-bench-") as folder:
        Path(folder).chmod(0o711)
        with start_server(Path(folder, "data"), *arguments, **settings) as server:
            yield server


def checked_call(server: Server, step: dict[str, Any], expected: str, rpc: str = "Run") -> Callable[[], None]:
    """One call over gRPC, whose result, or else stdout, must be `expected`."""
    stub, request_class = server.stub(rpc)
    request, metadata = request_class(step=step), server.metadata

    def call() -> None:
        reply = stub(request, metadata=metadata)
        if rpc == "Execute":
            *_, reply = reply
        outcome = reply.outcome
        if outcome.status != STATUS_SUCCEEDED or expected not in (outcome.result.json, reply.stdout):
            raise AssertionError(f"wrong result: {str(reply)[:500]}")

    return call


def server_pid(server: Server) -> int:
    return int(server.processes["runner"].process.pid)


def family(server: Server) -> list[int]:
    """The server and all that it started, PostgreSQL included."""
    return [server_pid(server), *descendants(server_pid(server))]


def memory_figure(pid: int, file: str, name: str) -> int:
    """In bytes, from a file in /proc such as `status`; 0 if the process has ended."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/{file}").read_text().splitlines():
            if line.startswith(f"{name}:"):
                return int(line.split()[1]) * 1024
    return 0


def pss(server: Server) -> int:
    return sum(memory_figure(pid, "smaps_rollup", "Pss") for pid in family(server))
