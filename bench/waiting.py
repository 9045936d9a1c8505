"""Many JavaScript steps that each wait for a server on loopback: how long they take, and what they hold.

By itself: .venv/bin/python -m bench.waiting [STEPS]
"""

import asyncio
import sys
import time
from collections.abc import Iterator

import grpc

from bench.scale import Figure
from bench.server import fresh_server, pss
from sealrun.runner.v1.runner_pb2 import RunRequest, RunResponse
from tests.support.server import Server, step

STEPS = 1000
WAIT_SECONDS = 2
_MIB = 1 << 20
_CODE = "return await (await fetch(params.url)).json()"


class SlowApi:
    """Answers `/slow` after two seconds, and `/held` only once it is released."""

    def __init__(self) -> None:
        self.holding = 0
        self.released = asyncio.Event()

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = await reader.readuntil(b"\r\n\r\n")
        if head.startswith(b"GET /slow"):
            await asyncio.sleep(WAIT_SECONDS)
        elif head.startswith(b"GET /held"):
            self.holding += 1
            await self.released.wait()
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\n42")
        writer.close()


async def _run_steps(server: Server, url: str, count: int) -> None:
    """All at once, on one connection."""
    request = RunRequest(step=step(_CODE, inputs={"url": url}))
    async with grpc.aio.insecure_channel(server.address) as channel:
        run = channel.unary_unary(
            "/sealrun.runner.v1.RunnerService/Run", RunRequest.SerializeToString, RunResponse.FromString
        )
        metadata = tuple(server.metadata)
        for reply in await asyncio.gather(*(run(request, metadata=metadata) for _ in range(count))):
            if reply.outcome.result.json != "42":
                raise AssertionError(f"wrong result: {str(reply)[:500]}")


async def _measure(server: Server, count: int) -> list[Figure]:
    api = SlowApi()
    async with await asyncio.start_server(api.answer, "127.0.0.1", 0, backlog=count) as listener:
        origin = f"http://api.test:{listener.sockets[0].getsockname()[1]}"
        await _run_steps(server, f"{origin}/at-once", 1)
        idle = pss(server)

        began = time.perf_counter()
        await _run_steps(server, f"{origin}/slow", count)
        seconds = time.perf_counter() - began

        # The first steps of that run ended before the last began, so memory gets a run of its own.
        held = asyncio.create_task(_run_steps(server, f"{origin}/held", count))
        while api.holding < count and not held.done():
            await asyncio.sleep(0.1)
        each = (await asyncio.to_thread(pss, server) - idle) / count / _MIB
        api.released.set()
        await held
    return [
        Figure(f"{count:,} JavaScript steps that each wait 2 s for `fetch`", f"{seconds:.1f} s", "10 s"),
        Figure("Each of them, while all wait (PSS, with the runner's share)", f"{each:.1f} MiB", "5 MiB"),
    ]


def measure(count: int = STEPS) -> Iterator[Figure]:
    with fresh_server("--egress-host=api.test=127.0.0.1") as server:
        yield from asyncio.run(_measure(server, count))


if __name__ == "__main__":
    for figure in measure(*map(int, sys.argv[1:2])):
        print(*figure, sep=" | ", flush=True)
