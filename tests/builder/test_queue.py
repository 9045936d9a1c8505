"""Several builders, builders that die, tenants' turns, and collection."""

import asyncio
import contextlib
import sys
import tempfile
from pathlib import Path

import pytest
from google.protobuf.empty_pb2 import Empty

from sealrun.builder.v1 import builder_pb2 as pb
from sealrun.secrets.v1 import access_pb2
from sealrun.type.v1.code_pb2 import LANGUAGE_PYTHON
from sealrun_base.database import embedded_postgres
from tests.builder.harness import eventually, running_builder
from tests.support.database import run_sql

LONE_BUILDER = """
import asyncio, sys
from pathlib import Path
from sealrun_base.secret import Secret
from tests.builder.harness import running_builder

async def main():
    async with running_builder(Secret(input()), Path(sys.argv[1]), pip_index_url=sys.argv[2], build_lease=2):
        await asyncio.Event().wait()

asyncio.run(main())
"""


class Access:
    """Stands in for AccessService."""

    def __init__(self):
        self.limits, self.deleting, self.purged, self.audited = {}, set(), [], []

    async def call(self, method, request, reply, *, tenant, timeout):
        if method == "GetTenant":
            return reply(name=tenant, settings={"max_concurrent_builds": self.limits.get(tenant, 0)})
        if method == "ListTenants":
            return reply(
                tenants=[access_pb2.Tenant(name=name, pending_purges=["builder"]) for name in self.deleting]
            )
        if method == "ConfirmTenantPurge":
            self.deleting.remove(request.name)
            self.purged.append(request.name)
        else:
            self.audited.append((tenant, request.actor_token_id, request.action, request.subject))
        return Empty()


@pytest.fixture
def slow(registry):
    """`with slow("a")`: builds of that package stall. Yields a wait for one to have got that far."""

    @contextlib.contextmanager
    def stalling(name):
        registry.add_wheel(name)
        path = f"/files/{name}-1.0-py3-none-any.whl"

        async def reached():
            return path in registry.requests

        with registry.holding(path):
            yield lambda: eventually(reached)

    return stalling


async def queue(builder, name):
    return (await builder.CreateSandbox(name=name, language=LANGUAGE_PYTHON, dependencies=[name])).build


async def test_a_killed_builders_build_is_taken_up(
    start_builder, database_url, registry, slow, tmp_path, request
):
    async with start_builder(build_workers=0) as builder:
        with slow("orphan") as reached:
            build = await queue(builder, "orphan")
            command = (sys.executable, "-c", LONE_BUILDER, str(tmp_path), f"{registry.url}/simple")
            doomed = await asyncio.create_subprocess_exec(*command, stdin=-1, cwd=request.config.rootpath)
            try:
                doomed.stdin.write(f"{database_url.reveal()}\n".encode())
                await reached()
            finally:
                doomed.kill()
                await doomed.wait()
        assert await builder.stored_layers() == []
        async with start_builder():
            build, log = await builder.finished(build)
        assert (build.state, build.attempts, "Starting it again" in log) == (pb.BUILD_STATE_READY, 2, True)
        assert await builder.python_versions(await builder.image(sandbox="orphan"), "orphan") == ["1.0"]
        assert list(tmp_path.glob("builder/builds/*/*")) == []


async def test_a_stopping_builder_gives_its_build_back(start_builder, slow):
    with slow("handed") as reached:
        async with start_builder(build_lease=3600) as builder:
            build = await queue(builder, "handed")
            await reached()
    async with start_builder() as builder:
        build, _ = await builder.finished(build)
    assert (build.state, build.attempts) == (pb.BUILD_STATE_READY, 2)


async def test_builders_share_the_queue_and_never_a_build(start_builder, slow):
    async with start_builder(build_workers=1) as one, start_builder(build_workers=1) as other:
        with slow("left") as left, slow("right") as right:
            builds = [await queue(one, "left"), await queue(one, "right")]
            await left()
            await right()
        assert [(await other.finished(build))[0].attempts for build in builds] == [1, 1]


async def test_a_builder_that_lost_its_build_stops_and_writes_nothing(
    start_builder, database_url, slow, tmp_path
):
    async with start_builder(build_lease=1) as builder:
        with slow("lost") as reached:
            build = await queue(builder, "lost")
            await reached()
            await run_sql(database_url, "UPDATE builder.builds SET attempts = 7, due_time = now() + '1 day'")

            async def stopped():
                return not list(tmp_path.glob("builder/builds/*/*"))

            await eventually(stopped)
        assert (await builder.GetBuild(id=build.id)).state == pb.BUILD_STATE_BUILDING
        assert await builder.stored_layers() == []


async def test_a_restart_of_the_database_loses_nothing(tmp_path, registry, slow):
    async with contextlib.AsyncExitStack() as second_life, contextlib.AsyncExitStack() as first_life:
        # With a longer path, its socket would be somewhere new at each start.
        home = Path(second_life.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        url = await first_life.enter_async_context(embedded_postgres(home))
        async with running_builder(url, tmp_path, build_lease=1, **registry.settings) as builder:
            with slow("steady") as reached:
                step = asyncio.create_task(builder.image(dependencies=["steady"]))
                await reached()
                await first_life.aclose()
            await asyncio.sleep(1.5)  # The outage must outlast the lease.
            await second_life.enter_async_context(embedded_postgres(home))
            assert await builder.python_versions(await step, "steady") == ["1.0"]
            (build,) = await builder.builds()
            assert (build.attempts, "+ steady==1.0" in (await builder.finished(build))[1]) == (1, True)


async def test_a_tenants_limit_holds_while_others_go_on(start_builder, registry, slow):
    access = Access()
    access.limits["acme"] = 1
    registry.add_wheel("quick")
    async with start_builder(access=access) as builder:
        with slow("hog") as reached:
            await queue(builder, "hog")
            await reached()
            second = await queue(builder, "quick")
            await builder.like(tenant="other").ready("s", dependencies=["quick"])
            assert (await builder.GetBuild(id=second.id)).state == pb.BUILD_STATE_QUEUED
        assert (await builder.finished(second))[0].state == pb.BUILD_STATE_READY


async def test_a_flood_doesnt_starve_a_later_tenant(start_builder):
    async with start_builder(build_workers=0) as builder:
        flood = [await queue(builder, f"flood{number}") for number in range(3)]
        late = await queue(other := builder.like(tenant="other"), "late")
        async with start_builder(build_workers=1):
            late, _ = await other.finished(late)
            second, _ = await builder.finished(flood[1])
    assert late.start_time.ToDatetime() < second.start_time.ToDatetime()


async def test_changes_are_audited_and_a_deleted_tenant_is_purged(start_builder, registry, slow):
    access = Access()
    registry.add_wheel("kept")
    async with start_builder(access=access) as builder:
        other = builder.like(tenant="acme-2")
        await asyncio.gather(*(each.ready("s", dependencies=["kept"]) for each in (builder, other)))
        await builder.CreateSandbox(name="t")
        await builder.DeleteSandbox(name="t")
    assert access.audited[2:] == [("acme", "tester", f"sandbox.{verb}", "t") for verb in ("create", "delete")]
    access.deleting.add("acme")
    async with start_builder(access=access) as builder:

        async def purged():
            return access.purged

        assert await eventually(purged) == ["acme"]
        assert await builder.builds() == await builder.stored_layers() == []
        assert not (await builder.ListSandboxes()).sandboxes
        other = builder.like(tenant="acme-2")
        assert await other.python_versions(await other.image(sandbox="s"), "kept") == ["1.0"]


async def test_unused_images_are_collected_and_never_one_in_use(start_builder, database_url, registry):
    for name in ("saved", "used", "idle"):
        registry.add_wheel(name)
    async with start_builder(image_collect_interval=0.1) as builder:
        await builder.ready("s", dependencies=["saved"])
        on_top, _ = await asyncio.gather(
            builder.image(sandbox="s", dependencies=["used"]), builder.image(dependencies=["idle"])
        )

        async def age(summary, layers_left):
            past = "SET use_time = now() - interval '8 days'"
            await run_sql(database_url, f"UPDATE builder.builds {past} WHERE summary ~ $1", summary)
            await run_sql(database_url, f"UPDATE builder.layers {past}")

            async def collected():
                return len(await builder.stored_layers()) == layers_left

            await eventually(collected)
            return sorted(build.summary for build in await builder.builds())

        async def collector_has_run():
            """It has removed a row that nothing holds, which was added after all the others."""
            decoy = "0" * 64
            insert = "INSERT INTO builder.layers VALUES ($1, $2, now() - interval '8 days')"
            await run_sql(database_url, insert, builder.tenant, decoy)

            async def is_gone():
                return not await run_sql(
                    database_url, "SELECT 1 FROM builder.layers WHERE digest = $1", decoy
                )

            await eventually(is_gone)

        assert await age("saved|idle", 2) == ["saved", "used"]
        await builder.DeleteSandbox(name="s")
        await run_sql(database_url, "DELETE FROM builder.builds WHERE summary = 'saved'")
        await collector_has_run()
        assert await builder.python_versions(on_top, "saved", "used") == ["1.0", "1.0"]
        assert await age("used", 0) == []
