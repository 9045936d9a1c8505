"""What a JavaScript step's time is made of: gRPC, V8, and the binding that sealrun does without."""

import multiprocessing
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

from grpc_health.v1 import health_pb2, health_pb2_grpc

from bench.server import fresh_server
from bench.speed import PAUSE_SECONDS
from bench.timing import Calls


def _medians(call: Callable[[], object]) -> tuple[str, str]:
    paced, hot = (statistics.median(Calls(call).latencies(100, pause)) for pause in (PAUSE_SECONDS, 0))
    return f"{paced * 1000:.1f}", f"{hot * 1000:.1f}"


def _v8_alone() -> tuple[str, str]:
    from sealrun_guest.javascript.worker import warm

    factory = warm()

    def call() -> None:
        context = factory.open(128 << 20)
        assert context.evaluate(context.text(b"2 + 40"), b"step.js")
        factory.close(context)

    return _medians(call)


def _mini_racer() -> tuple[str, str]:
    from py_mini_racer import MiniRacer

    def call() -> None:
        with MiniRacer() as context:
            assert context.eval("2 + 40") == 42

    return _medians(call)


def measure() -> Iterator[tuple[str, str, str]]:
    with fresh_server() as server:
        check, request = (
            health_pb2_grpc.HealthStub(server.channels["runner"]).Check,
            health_pb2.HealthCheckRequest(),
        )
        yield "A gRPC health check, which does nothing", *_medians(lambda: check(request))
    for name, work in (
        ("V8 alone, as sealrun calls it", _v8_alone),
        ("mini-racer's own interface", _mini_racer),
    ):
        # V8 can be started only once in a process.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield f"Making, using and closing an isolate: {name}", *pool.submit(work).result()
