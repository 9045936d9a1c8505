"""How the server bears secrets, long logs, long code, a restart and many steps."""

import itertools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from bench.server import checked_call, family, fresh_server, memory_figure, pss, server_pid
from bench.speed import CALLERS, PAUSE_SECONDS
from bench.timing import Calls
from sealrun_base.secret import Secret
from sealrun_runner.masking.masker import MaskedValue, Masker, MaskingStream
from tests.support.server import Server, start_server, step

MB = 1_000_000
SOAK_STEPS = 20_000


class Figure(NamedTuple):
    what: str
    measured: str
    target: str


def _medians(calls: list[Callable[[], None]], rounds: int = 10) -> list[float]:
    """Paced and taking turns; in milliseconds."""
    seconds: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, each in zip(calls, seconds, strict=True):
            each += Calls(call).latencies(15, PAUSE_SECONDS)
    return [statistics.median(each) * 1000 for each in seconds]


def secrets_cost(server: Server) -> Iterator[Figure]:
    values = {name: os.urandom(20).hex() for name in "ABC"}
    code = "return ({{A}} + {{B}} + {{C}}).length"
    plain = checked_call(server, step(code, inputs=values, secret_access={}), "120")
    with server.secrets(**values):
        without, bound = _medians([plain, checked_call(server, step(code), "120")])
    yield Figure("Three secrets, over three inputs", f"+{bound - without:.1f} ms", "at most 2 ms")


def masked_logs() -> Iterator[Figure]:
    code = """
import sys
line = b"2026-01-01T00:00:00Z INFO order 48213 was sent to the warehouse, 3 items, 59.90 EUR\\n"
block = line * 11_900 + environmentVariables["KEY_7"].encode() + b"\\n"
for _ in range(300):
    sys.stdout.buffer.write(block)"""
    with fresh_server(max_log_bytes=10**9) as server:
        for number in range(100):
            server.call("PutSecret", name=f"KEY_{number}", value=f"sk/{os.urandom(20).hex()}")
        rates = []
        for _ in range(3):
            began, size, masks = time.perf_counter(), 0, 0
            for event in server.stream(code, "python"):
                text = event.stdout
                size, masks = size + len(text), masks + text.count("{{KEY_7}}")
            assert masks == 300
            rates.append(size / MB / (time.perf_counter() - began))
    yield Figure("Masked logs, 100 secrets", f"{statistics.median(rates):.0f} MB/s", "100 MB/s")


def masker_alone() -> Iterator[Figure]:
    """By CPU time, so that it says the same on a busy machine."""
    keys = [MaskedValue(f"K{n}", "***", Secret(f"sk/{os.urandom(20).hex()}")) for n in range(100)]
    line = "2026-01-01T00:00:00Z INFO order 48213 was sent to the warehouse, 3 items, 59.90 EUR\n"
    escaped = json.dumps({"message": line, "path": "/orders/new%20items"}) + "\n"
    floods = (
        ("100 secrets, plain logs", keys, line * 200_000, "100 MB/s"),
        ("100 secrets, escapes on every line", keys, escaped * 150_000, ""),
        ("a match at every byte", [MaskedValue("PIN", "***", Secret("000000"))], "0" * 2_000_000, "linear"),
    )
    for name, hidden, text, goal in floods:
        stream, data, began = MaskingStream(Masker(hidden)), text.encode(), time.process_time()
        for start in range(0, len(data), 65536):
            stream.feed(data[start : start + 65536])
        yield Figure(
            f"Masking alone: {name}", f"{len(data) / MB / (time.process_time() - began):.0f} MB/s", goal
        )
    for count in (3, 100):
        began = time.process_time()
        for _ in range(20):
            Masker(keys[:count]).prepare()
        yield Figure(f"Preparing to mask {count} secrets", f"{(time.process_time() - began) * 50:.1f} ms", "")


def compile_time(server: Server) -> Iterator[Figure]:
    lines = {
        "JAVASCRIPT": 'total += compute("Bearer {{K}}", [1, 2, 3], { name: "a short value" }); // %s\n',
        "PYTHON": 'total += compute("Bearer {{K}}", [1, 2, 3], {"name": "a value of some length"})  # %s\n',
        "SHELL": 'curl -s -H "Bearer {{K}}" "$base/orders?page=$page" | jq -r .name >> "$out.txt" # %s\n',
    }
    for language, line in lines.items():
        seconds = []
        for count in (1000, 10_000):
            code = (line % ("-" * (104 - len(line) + 2))) * count

            def call() -> None:
                reply = server.call("Compile", language=f"LANGUAGE_{language}", code=code, secret_names=["K"])  # noqa: B023
                assert reply.HasField("program")

            seconds.append(min(Calls(call).latencies(3, 0)))
        measured = f"{seconds[1]:.2f} s, {seconds[1] / seconds[0]:.1f} times a tenth of it"
        name = {"JAVASCRIPT": "JavaScript", "PYTHON": "Python", "SHELL": "Bash"}[language]
        yield Figure(f"Compiling 1 MiB of {name} with 10,000 placeholders", measured, "linear")


def restart_and_idle() -> Iterator[Figure]:
    with fresh_server() as first:
        first.processes["runner"].stop()
        seconds = []
        for attempt in range(5):
            began = time.perf_counter()
            with start_server(first.data_dir) as server:
                seconds.append(time.perf_counter() - began)
                if attempt == 4:
                    for language in ("javascript", "python", "shell"):
                        assert server.run("", language).status == "succeeded"
                    time.sleep(5)
                    idle = pss(server)
    yield Figure("A warm `sealrun serve` is ready", f"{statistics.median(seconds):.1f} s", "3 s")
    yield Figure("An idle server with its database (PSS)", f"{idle / MB:.0f} MB", "under 500 MB")


def _holdings(server: Server) -> list[float]:
    time.sleep(2)
    pid, scratch = server_pid(server), server.data_dir / "scratch"
    return [
        memory_figure(pid, "smaps_rollup", "Pss") / MB,
        pss(server) / MB,
        len(os.listdir(f"/proc/{pid}/fd")),
        len(family(server)),
        sum(len(folders) + len(files) for _, folders, files in os.walk(scratch)),
    ]


def soak(server: Server) -> Iterator[Figure]:
    def failing() -> None:
        assert server.run("open('left', 'w').write('x' * 100_000); 1 / 0", "python").status == "failed"

    def cancelled() -> None:
        stream = server.stream("echo began; sleep 60", "shell")
        next(event for event in stream if event.stdout)
        stream.cancel()

    calls = [
        *[checked_call(server, step("console.log({{K}}); return 1"), "1", "Execute")] * 5,
        *[checked_call(server, step("return 1", "python"), "1")] * 2,
        checked_call(server, step("echo hi | tee /tmp/x", "shell"), "hi\n"),
        failing,
        cancelled,
    ]
    marks = []
    with server.secrets(K="a-long-enough-value"), ThreadPoolExecutor(CALLERS) as pool:
        for count in (SOAK_STEPS // 10, SOAK_STEPS):
            for _ in pool.map(lambda call: call(), itertools.islice(itertools.cycle(calls), count)):
                pass
            marks.append(_holdings(server))
    names = (
        "The server's MB",
        "MB with its sandboxes and database",
        "Descriptors",
        "Processes",
        "Scratch files",
    )
    for name, before, after in zip(names, *marks, strict=True):
        yield Figure(
            f"{name}, before and after {SOAK_STEPS:,} mixed steps", f"{before:.0f}, {after:.0f}", "level"
        )


def measure(only: str = "") -> Iterator[Figure]:
    for alone in (restart_and_idle, masker_alone, masked_logs):
        if only in alone.__name__:
            yield from alone()
    with fresh_server() as server:
        for part in (secrets_cost, compile_time, soak):
            if only in part.__name__:
                yield from part(server)


if __name__ == "__main__":
    for figure in measure(*sys.argv[1:2]):
        print(*figure, sep=" | ", flush=True)
