"""One contract on every backend. `thorough/test_backends.py` has the slower cases."""

import asyncio
import hashlib
import os
import secrets

import pytest

from sealrun_base.secret import Secret
from sealrun_base.settings import MIB
from sealrun_runner.model.job import BoundValue, InputFile, Stop
from tests.runner.backends.steps import NODE, PYTHON, SHELL, begin, run

AWKWARD = 'it\'s "$(true)" `x` \\n\n日本語 🙂'


async def test_python_gets_its_values_and_gives_an_exact_result(backend):
    source = """
import sys
print("out é"); print("err", file=sys.stderr); os.write(1, b"\\xff\\0")
__sim_result__ = [params["n"] + 1, bound, environmentVariables["KEY"], os.getcwd(), sys.stdin.read(),
                  os.environ["DB_URL"], os.environ["HOME"], "PROVIDER_OWN_VARIABLE" in os.environ,
                  os.getuid() > 0]
"""
    seen = await run(
        backend,
        PYTHON,
        source,
        inputs=b'{"n": 123456789012345678901234567890}',
        values=[BoundValue("bound", "<a.b>", 3, False, AWKWARD.encode())],
        secrets={"KEY": Secret(AWKWARD)},
        environment={"DB_URL": Secret("postgres://x")},
    )
    expected = [123456789012345678901234567891, AWKWARD, AWKWARD, "/work", "", "postgres://x", "/home/step"]
    assert seen.value == [*expected, False, True]
    assert (seen.out, seen.err) == ("out é\n".encode() + b"\xff\0", b"err\n")


async def test_bash_keeps_its_exit_code_files_and_time_zone(backend):
    source = """
printf %s "$KEY" >/dev/stdout; date -d @0 +%H:%M >/dev/stderr
mkdir "$STEP_OUT/a b"; cat /step/in/1/data.bin >"$STEP_OUT/a b/copy"; : >"$STEP_OUT/empty"
ln -s /etc/passwd "$STEP_OUT/link"
echo '{"ok": 1}' >"$STEP_OUT/result.json"; echo extra >report.txt
exit 3
"""
    data = os.urandom(1000)
    seen = await run(
        backend,
        SHELL,
        source,
        secrets={"KEY": Secret(AWKWARD)},
        files=[InputFile("1/data.bin", data), InputFile("2/empty", b"")],
        time_zone="Asia/Tokyo",
        collect_path="report.txt",
    )
    assert (seen.ending.exit_code, seen.out, seen.err) == (3, AWKWARD.encode(), b"09:00\n")
    assert seen.files == {"a b/copy": data, "empty": b"", "report.txt": b"extra\n"}
    assert (seen.text, seen.warnings) == (b'{"ok": 1}\n', ["OUTPUT_SKIPPED"])


async def test_node_calls_back_to_the_runner(backend):
    async def read(arguments, body):
        return {}, b"x" * 5 * MIB

    source = "const text = await sim.files.readText({id: 'f'}); return [text.length, require('path').sep]"
    assert (await run(backend, NODE, source, host_calls={"files.read": read})).value == [5 * MIB, "/"]


async def test_a_large_value_goes_in_and_comes_out(backend):
    piece = secrets.token_hex(MIB // 2).encode()

    async def chunks():
        for _ in range(10):
            yield piece

    values = [BoundValue("big", "<a.b>", 1, False, chunks)]
    seen = await run(backend, PYTHON, "__sim_result__ = big", values=values)
    assert hashlib.sha256(seen.value.encode()).digest() == hashlib.sha256(piece * 10).digest()


async def test_a_time_out_keeps_the_logs(backend):
    seen = await run(backend, SHELL, "trap '' TERM; echo begun; sleep 600", limits={"timeout": 2})
    assert (seen.ending.stop, seen.out) == (Stop.TIMED_OUT, b"begun\n")


async def test_the_memory_limit_holds(backend):
    source = "import time\nheld = b'x' * (200 << 20)\ntime.sleep(600)"
    seen = await run(backend, PYTHON, source, limits={"memory_bytes": 64 * MIB})
    assert seen.ending.stop is Stop.OUT_OF_MEMORY


async def test_a_session_keeps_only_files_even_through_a_cancelled_step(backend):
    session = secrets.token_hex(8)
    first = """
echo 1 >kept; echo 2 >~/kept; echo 3 >/tmp/kept; echo 4 >$STEP_OUT/gone; echo 5 >/dev/shm/gone
(setsid sleep 987 &); echo begun; sleep 987
"""
    # That it can be cancelled once it has printed also shows that logs are live.
    task = await begin(backend, SHELL, first, session=session, secrets={"KEY": Secret("first-secret")})
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    second = """
cat kept ~/kept /tmp/kept; ls $STEP_OUT /dev/shm | grep gone; echo "${KEY-unset}"
grep -ls '^sleep.98[7]' /proc/*/cmdline; grep -rls 'first-secre[t]' /step/ /tmp /dev/shm; true
"""
    seen = await run(backend, SHELL, second, session=session)
    await backend.end_session(session)
    assert seen.out == b"1\n2\n3\nunset\n"
