"""Import-free JavaScript on a host with no jail."""

import contextlib

import pytest

from sealrun_base.errors import FailedPrecondition
from sealrun_base.settings import MIB
from sealrun_runner.backends.jail.backend import LocalSettings
from sealrun_runner.backends.local import open_local_backends
from sealrun_runner.model.job import Stop
from sealrun_runner.model.runtimes import Runtime
from tests.runner.backends.steps import LIMITS, PYTHON, run

ISOLATE = Runtime.ISOLATE


@contextlib.asynccontextmanager
async def without_a_jail(folder, **settings):
    settings = LocalSettings(data_dir=folder, bubblewrap="no-such-program", **settings)
    async with open_local_backends(settings, folder / "jails", LIMITS, LIMITS) as local:
        yield local


@pytest.fixture(scope="module")
async def unjailed(tmp_path_factory):
    async with without_a_jail(tmp_path_factory.mktemp("unjailed"), unjailed_isolates=True) as local:
        yield local


async def test_it_is_refused_unless_the_operator_says_so(tmp_path):
    async with without_a_jail(tmp_path) as local:
        with pytest.raises(FailedPrecondition, match="can't isolate"):
            await run(local.isolates, ISOLATE, "return 1")


async def test_only_isolates_run_and_the_checks_say_how(unjailed):
    async def read(arguments, body):
        return {}, b"text"

    source = "console.log(globalThis.left); globalThis.left = 1; return sim.files.readText({id: 'f'})"
    for _ in range(2):
        seen = await run(unjailed.isolates, ISOLATE, source, host_calls={"files.read": read})
        assert (seen.value, seen.out) == ("text", b"undefined\n")
    with pytest.raises(FailedPrecondition, match="can't isolate"):
        await run(unjailed.jails, PYTHON, "1")
    assert "walled only by V8" in unjailed.checks[-1].detail


async def test_the_time_limit_holds(unjailed):
    seen = await run(unjailed.isolates, ISOLATE, "console.log('begun'); for (;;);", {"timeout": 2})
    assert (seen.ending.stop, seen.out) == (Stop.TIMED_OUT, b"begun\n")


@pytest.mark.parametrize("item", ["new Array(1e5).fill(1.5)", "new Uint8Array(1e6).fill(1)"])
async def test_the_memory_limit_holds(unjailed, item):
    source = f"const held = []; while (held.length < 600) held.push({item}); for (;;);"
    ending = (await run(unjailed.isolates, ISOLATE, source, {"memory_bytes": 32 * MIB})).ending
    assert ending.stop is Stop.OUT_OF_MEMORY or ending.error.reason == "OUT_OF_MEMORY"
