"""A stateful Python session beside a local Jupyter kernel.

By itself: .venv/bin/python -m bench.notebook
"""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator

from jupyter_client.manager import start_new_kernel

from bench.server import checked_call, family, fresh_server, memory_figure
from bench.speed import PAUSE_SECONDS
from bench.timing import Calls
from tests.support.server import Server, step

HEADINGS = ("What", "sealrun", "Jupyter", "Target")
_STARTS = 5
_LATER_CALLS = 100
_IDLE_SESSIONS = 4
_FIRST = "x = 41; x"
_MIB = 1 << 20

# Takes code and the text of its value, and gives a call that runs the code and checks that.
Prepare = Callable[[str, str], Callable[[], None]]


@contextlib.contextmanager
def _session(server: Server) -> Iterator[Prepare]:
    session = server.call("OpenSession", stateful=True).session
    try:
        yield lambda code, expected: checked_call(server, step(code, "python", session=session), expected)
    finally:
        server.call("CloseSession", session=session)


@contextlib.contextmanager
def _jupyter(pids: list[int]) -> Iterator[Prepare]:
    manager, client = start_new_kernel()
    pids.append(manager.provisioner.pid)

    def run(code: str, expected: str) -> None:
        messages = []
        client.execute_interactive(code, output_hook=messages.append, timeout=60)
        values = [each["content"]["data"] for each in messages if each["msg_type"] == "execute_result"]
        if values != [{"text/plain": expected}]:
            raise AssertionError(f"wrong result: {values}")

    try:
        yield lambda code, expected: lambda: run(code, expected)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def _milliseconds(start: Callable[[], contextlib.AbstractContextManager[Prepare]]) -> tuple[float, float]:
    """The medians from nothing to the first result, and of a later `x + 1`."""
    with start() as prepare:  # This also leaves the files and the zygote warm.
        prepare(_FIRST, "41")()
        later = Calls(prepare("x + 1", "42")).latencies(_LATER_CALLS, PAUSE_SECONDS)
    first = []
    for _ in range(_STARTS):
        time.sleep(PAUSE_SECONDS)
        began = time.perf_counter()
        with start() as prepare:
            prepare(_FIRST, "41")()
            first.append(time.perf_counter() - began)
    return statistics.median(first) * 1000, statistics.median(later) * 1000


def _private_mib(pid: int) -> float:
    return sum(memory_figure(pid, "smaps_rollup", name) for name in ("Private_Clean", "Private_Dirty")) / _MIB


def _idle_mib(server: Server) -> float:
    before = set(family(server))
    with contextlib.ExitStack() as sessions:
        for _ in range(_IDLE_SESSIONS):
            sessions.enter_context(_session(server))(_FIRST, "41")()
        return sum(map(_private_mib, set(family(server)) - before)) / _IDLE_SESSIONS


def measure() -> Iterator[tuple[str, str, str, str]]:
    with fresh_server() as server:
        first, later = _milliseconds(lambda: _session(server))
        memory = _idle_mib(server)
    pids: list[int] = []
    their_first, their_later = _milliseconds(lambda: _jupyter(pids))
    with _jupyter(pids) as prepare:
        prepare(_FIRST, "41")()
        their_memory = _private_mib(pids[-1])
    yield "From nothing to the first result", f"{first:.0f} ms", f"{their_first:.0f} ms", "10 times as fast"
    yield "A later `x + 1`", f"{later:.1f} ms", f"{their_later:.1f} ms", "No slower"
    yield "An idle session's own memory", f"{memory:.1f} MiB", f"{their_memory:.1f} MiB", "30 MiB"


if __name__ == "__main__":
    for row in measure():
        print(*row, sep=" | ", flush=True)
