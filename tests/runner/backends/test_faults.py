"""A provider's trouble is overcome or reported as the provider's, and no step runs twice."""

import asyncio

import pytest

from sealrun_base.errors import Aborted, FailedPrecondition, ResourceExhausted, Unavailable
from sealrun_base.secret import Secret
from sealrun_runner.model.job import BoundValue, Diagnostic, InputFile, StepFailed
from tests.runner.backends.standins.base import CUT_STREAM, LOSE_ANSWER
from tests.runner.backends.steps import PYTHON, SHELL, Seen, begin, eventually, run

COUNTING = "echo ran >>count; sleep 0.5; cat count"


async def test_a_create_is_retried_with_one_key(stand_in, open_backend):
    stand_in.fail("create", 429, LOSE_ANSWER, 503)
    async with open_backend() as backend:
        assert (await run(backend, SHELL, "echo done")).out == b"done\n"
    assert (stand_in.calls["create"], len(stand_in.machines), stand_in.running) == (4, 1, [])


@pytest.mark.parametrize(
    ("status", "kind", "reason", "is_retried"),
    [
        (429, ResourceExhausted, "PROVIDER_RATE_LIMITED", True),
        (503, Unavailable, "PROVIDER_UNAVAILABLE", True),
        (401, FailedPrecondition, "PROVIDER_KEY_REFUSED", False),
        (400, FailedPrecondition, "PROVIDER_REFUSED", False),
    ],
)
async def test_a_lasting_refusal_is_the_providers(stand_in, open_backend, status, kind, reason, is_retried):
    stand_in.fail("create", *[status] * 100)
    async with open_backend(provider_retry_seconds=0.3) as backend:
        with pytest.raises(kind) as raised:
            await run(backend, SHELL, "true")
    assert (raised.value.reason, raised.value.metadata) == (reason, {"provider": stand_in.name})
    assert (stand_in.calls["create"] > 1) == is_retried


async def test_transfers_and_deletes_are_retried(stand_in, open_backend):
    stand_in.fail("write", 503, None, LOSE_ANSWER)
    stand_in.fail("read", 429, None, LOSE_ANSWER)
    stand_in.fail("delete", 503)
    async with open_backend() as backend:
        assert (await run(backend, SHELL, COUNTING)).out == b"ran\n"
    assert not stand_in.running


@pytest.mark.parametrize("fault", [503, LOSE_ANSWER])
async def test_a_step_runs_once_though_its_start_is_repeated(stand_in, open_backend, fault):
    stand_in.fail("start", fault)
    async with open_backend() as backend:
        assert (await run(backend, SHELL, COUNTING, session="s")).out == b"ran\n"
        assert (await run(backend, SHELL, "cat count", session="s")).out == b"ran\n"


async def test_a_cut_stream_loses_nothing(stand_in, open_backend):
    stand_in.fail("start" if stand_in.name == "e2b" else "stream", CUT_STREAM)
    async with open_backend() as backend:
        seen = await run(backend, SHELL, "for n in 1 2 3; do echo $n; sleep 0.3; done; exit 7")
    assert (seen.out, seen.ending.exit_code, len(stand_in.commands)) == (b"1\n2\n3\n", 7, 1)


async def test_a_vanished_machine_is_not_the_steps_failure(stand_in, open_backend):
    async with open_backend() as backend:
        task = await begin(backend, SHELL, "echo begun; sleep 600", session="s")
        await stand_in.running[0].destroy()
        with pytest.raises(Aborted, match="wasn't run again") as raised:
            await task
        assert raised.value.reason == "PROVIDER_MACHINE_LOST"
        with pytest.raises(FailedPrecondition, match="Open another session"):
            await run(backend, SHELL, "true", session="s")
    assert (len(stand_in.machines), len(stand_in.commands)) == (1, 1)


async def test_an_outage_in_mid_step_is_not_a_time_out(stand_in, open_backend):
    async with open_backend(provider_retry_seconds=0.3) as backend:
        task = await begin(backend, SHELL, "echo begun; sleep 600", limits={"timeout": 3})
        stand_in.fail("read", *[503] * 100)
        with pytest.raises(Aborted) as raised:
            await task
        assert (raised.value.reason, stand_in.running) == ("PROVIDER_UNAVAILABLE", [])


async def test_cancelling_deletes_the_machine(stand_in, open_backend):
    async with open_backend() as backend:
        task = await begin(backend, SHELL, "echo begun; sleep 600")
        task.cancel()
        await asyncio.wait([task])
        assert (task.cancelled(), stand_in.running) == (True, [])


@pytest.mark.parametrize("stand_in", ["e2b"], indirect=True)
async def test_closing_never_waits_for_a_sweep_whose_cancellation_the_sdk_lost(stand_in, open_backend):
    async def open_and_close(turns):
        async with open_backend():
            for _ in range(turns):  # So that it closes at every point of the first sweep's call.
                await asyncio.sleep(0)

    for turns in list(range(60)) * 3:
        async with asyncio.timeout(30):
            await open_and_close(turns)


async def test_a_machine_that_is_made_after_its_step_was_cancelled_is_deleted(stand_in, open_backend):
    async with open_backend() as backend:
        task = asyncio.create_task(run(backend, SHELL, "true"))
        while not stand_in.calls["create"]:
            await asyncio.sleep(0)
        task.cancel()
        await eventually(lambda: stand_in.calls["delete"] and not stand_in.running)
    assert not stand_in.commands


async def test_a_step_that_is_cancelled_while_its_start_is_retried_never_runs(stand_in, open_backend):
    stand_in.fail("start", *[503] * 100)
    async with open_backend() as backend:
        task = asyncio.create_task(run(backend, SHELL, "touch ran", session="s"))
        await eventually(lambda: stand_in.calls["start"])
        task.cancel()
        await eventually(lambda: list(stand_in.running[0].folder.glob("step/post/*/stop")))
        stand_in.recover()
        await asyncio.wait([task])
        assert (await run(backend, SHELL, "ls; echo end", session="s")).out == b"end\n"


async def test_a_sink_that_fails_ends_the_step(stand_in, open_backend):
    class Full(Seen):
        async def stdout(self, data):
            raise StepFailed(Diagnostic("FULL", "full"))

    async with open_backend() as backend:
        with pytest.raises(StepFailed):
            await run(backend, SHELL, "yes", seen=Full())
        assert not stand_in.running


async def test_nothing_of_a_step_is_logged_or_left_on_disk(stand_in, open_backend):
    marks = ["marked-secret", "marked-variable", "marked-value", "marked-input", "marked-code", "marked-file"]
    async with open_backend() as backend:
        task = await begin(
            backend,
            PYTHON,
            "print('begun')  # marked-code\nimport time; time.sleep(600)",
            secrets={"KEY": Secret(marks[0])},
            environment={"URL": Secret(marks[1])},
            values=[BoundValue("v", "{{V}}", 1, False, marks[2].encode())],
            inputs=b'{"a": "marked-input"}',
            files=[InputFile("f", marks[5].encode())],
        )
        files = [path for path in stand_in.running[0].folder.rglob("*") if path.is_file()]
        holding = [path.name for path in files if path.name != "draft" and b"marked-" in path.read_bytes()]
        task.cancel()
        await asyncio.wait([task])
    assert holding == ["f"]
    assert stand_in.commands and not [line for line in stand_in.logged if "marked-" in line]
