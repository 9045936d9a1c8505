"""The rest of the one contract on every backend."""

import asyncio
import secrets

import pytest

from sealrun_base.settings import MIB
from sealrun_runner.model.job import InputFile, Stop
from tests.runner.backends.steps import NODE, PYTHON, SHELL, Seen, run

HOLD_50_MIB = "python3 -c 'import time; held = bytes([1]) * (50 << 20); time.sleep(99)'"


async def test_steps_share_nothing(backend):
    source = "ls -A /work ~ | grep mark; ls /tmp/mark 2>/dev/null; touch mark ~/mark /tmp/mark; echo end"
    together = await asyncio.gather(*(run(backend, SHELL, source) for _ in range(3)))
    assert [seen.out for seen in (*together, await run(backend, SHELL, source))] == [b"end\n"] * 4


async def test_an_error_has_its_line(backend):
    error = (await run(backend, PYTHON, "x = 1\nraise KeyError('k')")).ending.error
    assert (error.type, error.line) == ("KeyError", 2)


@pytest.mark.parametrize(("name", "code"), [("TERM", 143), ("KILL", 137), ("SEGV", 139), ("HUP", 129)])
async def test_a_signal_is_named(backend, name, code):
    ending = (await run(backend, SHELL, f"kill -{name} $$; sleep 5")).ending
    assert (ending.exit_code, ending.signal, ending.stop) == (code, f"SIG{name}", None)


async def test_the_step_ends_with_its_main_program(backend):
    seen = await run(backend, SHELL, "sleep 600 & (setsid yes >&2 &); echo done")
    assert (seen.succeeded, seen.out) == (True, b"done\n")


async def test_a_quiet_step_outlasts_several_heartbeats(backend):
    assert (await run(backend, SHELL, "exec >&- 2>&-; sleep 11; exit 4")).ending.exit_code == 4


async def test_a_slow_client_loses_no_output(backend):
    class Slow(Seen):
        async def stdout(self, data):
            await asyncio.sleep(0 if self.out else 3)
            await super().stdout(data)

    seen = await run(backend, SHELL, "seq 1 9000000", {"timeout": 150}, seen=Slow())
    assert seen.out == "".join(f"{n}\n" for n in range(1, 9_000_001)).encode()


async def test_a_large_file_goes_in_and_comes_out(backend):
    data = secrets.token_bytes(45_000_000)
    seen = await run(backend, SHELL, "cp /step/in/big $STEP_OUT/", files=[InputFile("big", data)])
    assert seen.files == {"big": data}


async def test_many_small_writes_keep_their_order(backend):
    source = "import time\nfor n in range(400): print(n); time.sleep(0.01)"
    assert (await run(backend, PYTHON, source)).out.split() == [b"%d" % n for n in range(400)]


@pytest.mark.parametrize(
    ("source", "fields", "reason"),
    [
        ("cd $STEP_OUT; touch {1..6}", {}, "TOO_MANY_OUTPUT_FILES"),
        ("head -c 2000 /dev/zero >$STEP_OUT/a", {"limits": {"output_bytes": 1000}}, "OUTPUT_TOO_LARGE"),
        ("true", {"collect_path": "/no/such"}, "OUTPUT_NOT_FOUND"),
        (
            "for n in {1..99}; do head -c 1M /dev/zero >$n; done",
            {"limits": {"disk_bytes": 16 * MIB}},
            "DISK_LIMIT",
        ),
    ],
)
async def test_a_broken_rule_fails_the_step(backend, source, fields, reason):
    seen = await run(backend, SHELL, source, **fields)
    assert (seen.ending.error.reason, seen.files) == (reason, {})


async def test_the_process_limit_holds(backend):
    source = """
import subprocess
children = []
try:
    while len(children) < 100:
        children.append(subprocess.Popen(["sleep", "600"]))
except BlockingIOError:
    pass
__sim_result__ = len(children)
"""
    assert 10 <= (await run(backend, PYTHON, source, {"processes": 20})).value <= 20


@pytest.mark.parametrize(
    ("runtime", "source"),
    [
        (SHELL, f"for n in 1 2 3 4; do {HOLD_50_MIB} & done; wait -n"),
        (SHELL, f"head -c 100M /dev/zero >/dev/shm/a; {HOLD_50_MIB}"),
        (NODE, "await new Promise((end) => setTimeout(end, 99000, Buffer.alloc(300 << 20, 1)))"),
    ],
    ids=["tree", "tmpfs", "node"],
)
async def test_memory_counts_for_the_whole_step(backend, runtime, source):
    seen = await run(backend, runtime, source, {"memory_bytes": 128 * MIB})
    assert seen.ending.stop is Stop.OUT_OF_MEMORY


async def test_python_has_workers_threads_and_its_own_loopback(backend):
    source = """
import multiprocessing, socket
def double(n): return 2 * n
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        doubled = pool.map(double, [1, 2])
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        __sim_result__ = doubled
"""
    assert (await run(backend, PYTHON, source)).value == [2, 4]


async def test_a_session_survives_a_time_out_and_a_locked_output(backend):
    session = secrets.token_hex(8)
    first = "echo 1 >kept; mkdir -p $STEP_OUT/a/b; chmod 0 $STEP_OUT/a; sleep 600"
    assert (await run(backend, SHELL, first, {"timeout": 2}, session=session)).ending.stop is Stop.TIMED_OUT
    seen = await run(backend, SHELL, "cat kept; ls $STEP_OUT", session=session)
    await backend.end_session(session)
    assert (seen.succeeded, seen.out) == (True, b"1\n")
