"""The log through which a first caller and its retries read the same run."""

import asyncio

import pytest

from sealrun.runner.v1.runner_pb2 import ExecuteResponse
from sealrun_runner.buffers.spool import CHUNK_BYTES, Spool
from sealrun_runner.runs.event_log import EventLog, frame_size, play_frames


class Reader:
    def __init__(self, log):
        self.lines = asyncio.Queue()
        self.task = asyncio.create_task(log.play(lambda event: self.lines.put(event.stdout)))

    async def rest(self):
        await self.task
        return [self.lines.get_nowait() for _ in range(self.lines.qsize())]


def say(log, *lines):
    for line in lines:
        log.append(ExecuteResponse(stdout=line))
    log.publish()


@pytest.fixture
def log(tmp_path):
    return EventLog(Spool(tmp_path))


async def test_early_and_late_readers_get_every_event_in_order(log):
    large = "é" * (2 * CHUNK_BYTES)
    early = Reader(log)
    say(log, "first", large)
    assert await early.lines.get() == "first"
    late = Reader(log)
    assert await late.lines.get() == "first"
    say(log, "last")
    log.end(None)
    assert await early.rest() == await late.rest() == [large, "last"]


async def test_an_event_is_hidden_until_it_is_published(log):
    say(log, "published")
    log.append(ExecuteResponse(stdout="held back"))
    reader = Reader(log)
    assert await reader.lines.get() == "published"
    assert reader.lines.empty()
    log.end(None)
    assert await reader.rest() == ["held back"]


async def test_the_error_of_a_run_follows_its_events(log):
    reader = Reader(log)
    say(log, "first")
    await reader.lines.get()
    log.append(ExecuteResponse(stdout="last"))
    log.end(ValueError("broken"))
    with pytest.raises(ValueError, match="broken"):
        await reader.task
    assert reader.lines.get_nowait() == "last"


async def test_it_is_freed_only_when_the_run_and_its_readers_have_left(log):
    say(log, "first")
    gone = Reader(log)
    await gone.lines.get()
    gone.task.cancel()
    await asyncio.wait([gone.task])
    assert not log.is_freed.is_set()

    is_reading = asyncio.Event()

    async def stall(event):
        is_reading.set()
        await asyncio.Event().wait()

    stalled = asyncio.create_task(log.play(stall))
    await is_reading.wait()
    log.end(None)
    assert not log.is_freed.is_set() and log.spool.size
    stalled.cancel()
    await asyncio.wait([stalled])
    assert log.is_freed.is_set() and not log.spool.size


@pytest.mark.parametrize("size", [1, 3, 4, 7, 1000])
async def test_frames_may_be_cut_anywhere(log, size):
    events = [ExecuteResponse(stdout="one"), ExecuteResponse(), ExecuteResponse(stderr="x" * 300)]
    for event in events:
        log.append(event)
    data = log.spool.read()
    assert len(data) == sum(map(frame_size, events))
    played = []

    async def chunks():
        for start in range(0, len(data), size):
            yield data[start : start + size]

    async def emit(event):
        played.append(event)

    await play_frames(chunks(), emit)
    assert played == events
