"""The pools of jails and of isolates' workers, with real jails."""

import asyncio
import select
from dataclasses import replace

import pytest

from sealrun_base.settings import MIB
from sealrun_runner.backends.isolate.pool import WorkerPool
from sealrun_runner.backends.jail.jail import JailKind
from sealrun_runner.backends.jail.metering import RunningSteps
from sealrun_runner.backends.jail.pool import JailPool
from sealrun_runner.backends.jail.scratch import ScratchFolders
from sealrun_runner.backends.jail.zygote import JailHost, ZygoteKind
from sealrun_runner.model.job import SandboxExtras, Stop
from sealrun_runner.model.runtimes import Runtime
from sealrun_sandbox.images.layout import DEFAULT_IMAGE
from sealrun_sandbox.jail.cgroups import CgroupTree
from sealrun_sandbox.jail.user import JailSettings
from tests.runner.backends.steps import LIMITS, Seen, eventually, job

KIND = JailKind(Runtime.SHELL, memory_bytes=64 * MIB, cpus=1, processes=8, disk_bytes=MIB)


class RecordingPool(JailPool):
    """A real pool that notes which jails it has made, and which it was given back."""

    def __init__(self, host, runtime, folder):
        super().__init__(host, DEFAULT_IMAGE, ZygoteKind(runtime), folder)
        self.folder = folder
        self.made = []
        self.taken = []
        self.released = []

    async def _make(self, kind, prefault=False):
        jail = await super()._make(kind, prefault)
        self.made.append(jail)
        return jail

    async def take(self, kind):
        jail = await super().take(kind)
        self.taken.append(jail)
        return jail

    def release(self, jail):
        self.released.append(jail)
        super().release(jail)

    @property
    def ready(self):
        return [jail for jail in self.made if jail not in self.taken and jail.pidfd is not None]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    settings = JailSettings(data_dir=tmp_path_factory.mktemp("data"))
    cgroups = CgroupTree(settings.cgroups)
    yield JailHost(settings, cgroups, SandboxExtras())
    cgroups.close()


@pytest.fixture
def scratch(host, tmp_path):
    return ScratchFolders(tmp_path, host.settings, 0)


@pytest.fixture
async def pool(host, scratch):
    pool = RecordingPool(host, Runtime.PYTHON, scratch.hold("image"))
    yield pool
    await pool.close()
    assert not list(pool.folder.iterdir())
    assert all(jail.pidfd is None for jail in pool.made)


async def test_ready_jails_follow_demand_and_each_is_used_once(pool):
    first = await pool.take(KIND)
    await eventually(lambda: len(pool.ready) == 2)
    waiting = pool.ready
    second = await pool.take(KIND)
    assert second in waiting
    await eventually(lambda: len(pool.ready) == 3)

    pool.release(first)
    pool.release(second)
    await eventually(lambda: first.pidfd is None and second.pidfd is None)
    assert pool.users == 0

    pool.trim()  # This one still counts the demand above.
    pool.trim(keep=frozenset([KIND]))
    await eventually(lambda: len(pool.ready) == 1)
    pool.trim()
    await eventually(lambda: not pool.ready)


async def test_a_jail_that_died_while_it_waited_is_never_handed_out(pool):
    pool.release(await pool.take(KIND))
    await eventually(lambda: len(pool.ready) == 2)
    dead = pool.ready
    for jail in dead:
        await jail.kill_and_wait()
    jail = await pool.take(KIND)
    assert jail not in dead and jail.alive
    pool.release(jail)


async def test_the_pool_outlives_its_zygote(pool):
    in_session = replace(KIND, workspace=".")  # No jail of this kind is made ahead of time.
    first = await pool.take(in_session)
    await pool._zygote.stop()
    await eventually(lambda: select.select([first.pidfd], [], [], 0)[0])
    second = await pool.take(in_session)
    assert second.alive and pool.made == [first, second]
    pool.release(first)
    pool.release(second)
    for name in ("work", "home", "tmp"):  # A session's folders are not the pool's to remove.
        (pool.folder / name).rmdir()


async def test_a_worker_serves_one_tenant_until_a_step_ends_badly(host, scratch):
    jails = RecordingPool(host, Runtime.ISOLATE, scratch.hold("isolates"))
    workers = WorkerPool(jails, RunningSteps(scratch.disk_space), LIMITS.memory_bytes)

    async def run(tenant, source="return 1", limits=None, seen=None):
        return await workers.run(replace(job(Runtime.ISOLATE, source, limits), tenant=tenant), seen or Seen())

    try:
        for tenant in ("a", "a", "b", "a", "b"):
            assert (await run(tenant)).error is None
        of_a, of_b = jails.taken

        assert (await run("a", "for (;;);", {"timeout": 0.05})).stop is Stop.TIMED_OUT
        assert jails.released == [of_a]

        seen = Seen()
        source = "console.log('begun'); await new Promise((wake) => setTimeout(wake, 50000));"
        cancelled = asyncio.create_task(run("b", source, seen=seen))
        await eventually(seen.printed.is_set)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        assert jails.released == [of_a, of_b]

        await run("a")
        workers.trim(idle_seconds=3600)
        assert len(jails.released) == 2
        workers.trim(idle_seconds=0)
        assert jails.released == jails.taken
    finally:
        await workers.close()
