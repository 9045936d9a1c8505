"""One tenant's small step while another tenant floods the runner, against the same step in quiet.

By itself: .venv/bin/python -m bench.floods [CALLS] [PART OF A FLOOD'S NAME]
"""

import multiprocessing
import sys
from collections.abc import Callable, Iterator
from multiprocessing.synchronize import Event
from typing import Any

import grpc

from bench.server import checked_call, fresh_server
from bench.speed import PAUSE_SECONDS
from bench.timing import Calls, percentile
from tests.support.server import Caller, Server, step

CALLS = 300
HEADINGS = ("Beside", "Median, ms", "p99, ms", "Times the quiet p99 (target 3)")


def _deep_json() -> dict[str, Any]:
    item = "[" * 189 + "1" + "]" * 189
    nested = step("return params.deep.length")
    nested["inputs"] = {"deep": {"json": f"[{','.join([item] * (7_000_000 // len(item)))}]"}}
    return nested


# Each flood's step, and the status that it must end with.
_FLOODS: dict[str, tuple[Callable[[], dict[str, Any]], str]] = {
    "8 MB of zeros, with the secret `000000`": (lambda: step("printf %08000000d 0", "shell"), "SUCCEEDED"),
    "`yes __SIM_RESULT__=1`": (
        lambda: step("yes __SIM_RESULT__=1", "shell", secret_access={}, limits={"timeout": {"seconds": 3}}),
        "TIMED_OUT",
    ),
    "7 MB of JSON nested 190 deep": (_deep_json, "SUCCEEDED"),
    "14 MB in and out": (
        lambda: step('return params["rows"]', "python", inputs={"rows": [{"id": n} for n in range(900_000)]}),
        "SUCCEEDED",
    ),
    "A step that spins": (
        lambda: step("const end = Date.now() + 1000; while (Date.now() < end);"),
        "SUCCEEDED",
    ),
}


def _flood(address: str, token: str, name: str, began: Event, stop: Event) -> None:
    """In a process of its own, so that its large messages don't hold up the caller that is timed."""
    make_step, expected = _FLOODS[name]
    caller = Caller({"runner": grpc.insecure_channel(address)}, token)
    execute, request_class = caller.stub("Execute")
    request = request_class(step=make_step())
    while not stop.is_set():
        began.set()
        for event in execute(request, metadata=caller.metadata):
            outcome = event.outcome
        status = outcome.DESCRIPTOR.fields_by_name["status"].enum_type.values_by_number[outcome.status].name
        if status != f"STATUS_{expected}":
            raise AssertionError(f"{name}: {status}: {outcome.error.message}")


def _latencies_beside(server: Server, flooder: Caller, name: str, small: Calls, calls: int) -> list[float]:
    context = multiprocessing.get_context("spawn")
    began, stop = context.Event(), context.Event()
    process = context.Process(target=_flood, args=(server.address, flooder.token, name, began, stop))
    process.start()
    try:
        began.wait(60)
        seconds = small.latencies(calls, PAUSE_SECONDS)
    finally:
        stop.set()
        process.join()
    if process.exitcode:
        raise AssertionError(f"the flood failed: {name}")
    return seconds


def measure(calls: int = CALLS, only: str = "") -> Iterator[tuple[str, str, str, str]]:
    with fresh_server() as server:
        flooder = server.new_tenant()
        flooder.call("PutSecret", name="PIN", value="000000")
        small = Calls(checked_call(server, step("return 1"), "1"))
        small.latencies(20, 0)
        quiet = small.latencies(calls, PAUSE_SECONDS)

        def row(name: str, seconds: list[float]) -> tuple[str, str, str, str]:
            median, p99 = percentile(seconds, 0.5), percentile(seconds, 0.99)
            return name, f"{median * 1000:.1f}", f"{p99 * 1000:.1f}", f"{p99 / percentile(quiet, 0.99):.1f}"

        yield row("Nothing", quiet)
        for name in _FLOODS:
            if only in name:
                yield row(name, _latencies_beside(server, flooder, name, small, calls))


if __name__ == "__main__":
    for cells in measure(int(sys.argv[1]) if sys.argv[1:] else CALLS, *sys.argv[2:3]):
        print(*cells, sep=" | ", flush=True)
