"""Large files and results: how long they take, and how much the runner's memory grows meanwhile."""

import contextlib
import hashlib
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.scale import MB, Figure
from bench.server import fresh_server, memory_figure, server_pid
from tests.support.server import Server

_MIB = 2**20
_ROW_BYTES = 100


@dataclass
class Cost:
    seconds: float = 0
    growth: int = 0


@contextlib.contextmanager
def _watched(server: Server) -> Iterator[Cost]:
    """The growth is the kernel's own peak of resident memory, over what was resident before."""
    pid, cost = server_pid(server), Cost()
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
    before, began = memory_figure(pid, "status", "VmRSS"), time.perf_counter()
    yield cost
    cost.seconds, cost.growth = time.perf_counter() - began, memory_figure(pid, "status", "VmHWM") - before


def _through_a_step(server: Server, size: int) -> Cost:
    block, sent, received = random.randbytes(_MIB), hashlib.sha256(), hashlib.sha256()

    def messages() -> Iterator[dict[str, Any]]:
        yield {"start": {"file": {"name": "big.bin"}}}
        for start in range(0, size, _MIB):
            sent.update(chunk := block[: size - start])
            yield {"chunk": chunk}
        yield {"finish": {}}

    with _watched(server) as cost:
        file = server.send("UploadValue", messages())
        ran = server.run('cp "$INPUT_BIG" "$STEP_OUT/"', "shell", "script", inputs={"big": file})
        for reply in server.call("DownloadValue", id=ran.outcome.files[0].value.file.id):
            received.update(reply.chunk)
    assert received.digest() == sent.digest()
    for value in (file, ran.outcome.files[0].value):
        server.call("DeleteValue", id=value.file.id)
    return cost


def _streamed_result(server: Server, size: int) -> Cost:
    """With a secret bound, so that the result is searched for it."""
    code = "assert {{K}}\nreturn [{'id': 10**8 + n, 'note': 'x' * 73} for n in range(params['count'])]"
    with _watched(server) as cost:
        limits = {"memory_bytes": 4 * 2**30}
        stream = server.stream(code, "python", inputs={"count": size // _ROW_BYTES}, limits=limits)
        received = sum(len(event.result_chunk) for event in stream)
    assert received == size + 1, received
    return cost


def measure() -> Iterator[Figure]:
    with fresh_server(max_output_bytes=2**31) as server, server.secrets(K="a-long-enough-value"):
        _through_a_step(server, MB)
        huge = _through_a_step(server, 2**30)
        measured = f"{huge.seconds:.1f} s; the runner grew {huge.growth / MB:.0f} MB"
        yield Figure("A 1 GiB file up, through a step and down", measured, "under 150 MB")
        for name, work in (
            ("file, the same way", _through_a_step),
            ("JSON result, streamed", _streamed_result),
        ):
            costs = [[work(server, size * MB) for _ in range(3)] for size in (20, 200)]
            small, large = (min(each.seconds for each in group) for group in costs)
            growth = max(each.growth for each in costs[1]) / MB
            measured = f"{large:.1f} s, {large / small:.1f} times 20 MB's; the runner grew {growth:.0f} MB"
            yield Figure(f"A 200 MB {name}", measured, "linear; under 150 MB")


if __name__ == "__main__":
    for figure in measure():
        print(*figure, sep=" | ", flush=True)
