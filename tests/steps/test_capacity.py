"""Steps that share a small server's memory, CPUs and disk, with cgroups and without."""

import pytest

from tests.chaos.full_disk import disk  # noqa: F401 (a fixture)
from tests.support.server import Ran, refused, start_server
from tests.support.steps import until_output

MIB = 1 << 20


@pytest.fixture(scope="module", params=[True, False], ids=["cgroups", "watchdog"])
async def small(request, tmp_path_factory, new_database):
    settings = {"memory_budget_bytes": 256 * MIB, "max_busy_steps": 1, "max_running_steps": 4}
    async with new_database() as url:
        data_dir = tmp_path_factory.mktemp("small") / "data"
        with start_server(data_dir, database_url=url.reveal(), cgroups=request.param, **settings) as server:
            yield server


def test_the_step_that_grew_most_is_stopped_and_a_reserved_one_is_not(small):
    hold = "import time\nheld = b'x' * (%d << 20)\nprint('holding', flush=True)\ntime.sleep(600)"
    reserved = small.stream(hold % 150, "python", limits={"memory_bytes": 200 * MIB})
    before = until_output(reserved)
    greedy = small.new_tenant().run(hold % 120, "python")
    assert (greedy.status, greedy.error.reason) == ("out_of_memory", "MEMORY_BUDGET_EXHAUSTED")
    code = (
        "const held = new Uint8Array(120 << 20).fill(1); await new Promise((r) => setTimeout(r, 6e5, held))"
    )
    assert small.new_tenant().run(code).error.reason == "MEMORY_BUDGET_EXHAUSTED"
    small.call("CancelRun", run_id=before[0].started.run_id)
    assert Ran.of([*before, *reserved]).status == "cancelled"
    with refused("FAILED_PRECONDITION", "MEMORY_BUDGET_TOO_SMALL"):
        small.run("return 1", limits={"memory_bytes": 257 * MIB})


def test_waiting_steps_are_not_counted_as_busy(small):
    limits = {"memory_bytes": 32 * MIB}
    streams = [
        small.stream("console.log('began'); await new Promise((r) => setTimeout(r, 6e5))", limits=limits),
        small.stream("echo began; sleep 600", "shell", limits=limits),
    ]
    for stream in streams:
        until_output(stream)
    assert small.run("return 1").result == 1
    for stream in streams:
        stream.cancel()


def test_unread_steps_give_up_their_slots_when_their_time_is_up(small):
    limits = {"memory_bytes": 128 * MIB, "timeout": {"nanos": 300_000_000}}
    floods = {"shell": "echo began; exec yes", "javascript": "for (;;) console.log('x'.repeat(1e4))"}
    streams = [small.stream(code, language, limits=limits) for language, code in floods.items()]
    firsts = [until_output(stream) for stream in streams]
    assert small.run("return 1", limits={"memory_bytes": 256 * MIB}).result == 1  # It needs both to be gone.
    for first, stream in zip(firsts, streams, strict=True):
        assert Ran.of([*first, *stream]).status == "timed_out"


def test_an_unread_step_gives_up_its_turn_under_its_tenants_cap_too(server):
    capped = server.new_tenant(max_concurrent_steps=1)
    stream = capped.stream("exec yes", "shell", limits={"timeout": {"nanos": 300_000_000}})
    first = until_output(stream)
    assert capped.run("return 1").result == 1
    assert Ran.of([*first, *stream]).status == "timed_out"


def test_a_session_over_its_disk_limit_can_delete_but_not_add(server):
    with server.session() as session:

        def run(code):
            return server.run(code, "shell", session=session, limits={"disk_bytes": 4 * MIB})

        assert run("for n in 1 2; do head -c 3M /dev/zero >x$n; done").error.reason == "DISK_LIMIT"
        assert run("head -c 2M /dev/zero >y").error.reason == "DISK_LIMIT"
        assert run("sleep 0.25; rm y").status == "succeeded"
        assert run("rm x1; ls").stdout == "x2\n"
        assert run("head -c 2M /dev/zero >y").error.reason == "DISK_LIMIT"


def test_a_step_cannot_fill_the_disk_for_others(disk, database_url):  # noqa: F811
    with start_server(disk.path, database_url=database_url.reveal()) as server, server.session() as session:
        # A session keeps the file, so the disk is as full afterwards as the step could make it.
        filling = server.run("cat /dev/zero >x; true", "shell", session=session)
        assert (filling.status, filling.error.reason) == ("failed", "DISK_BUDGET_EXHAUSTED")
        other = server.new_tenant()
        written = other.run('head -c 5M /dev/zero >"$STEP_OUT/y"', "shell")
        assert other.download(written.outcome.files[0].value) == bytes(5 * MIB)
        assert server.run("rm x", "shell", session=session).status == "succeeded"
