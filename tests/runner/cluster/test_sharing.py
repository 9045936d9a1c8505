"""Runners' trading of caps, on a clock and a store that the test controls."""

import asyncio
import contextlib
import random

import pytest

from sealrun_base.errors import ResourceExhausted
from sealrun_base.rpc.relay import choose_worker
from sealrun_runner.tenancy.caps import rates, slots
from sealrun_runner.tenancy.caps.sharing import Bucket, Share, slots_to_hold
from sealrun_sandbox.cpus import cpus_within
from sealrun_sandbox.jail.cgroups import Place
from sealrun_server.health import tolerating


class World:
    """The time, and what the database would hold."""

    def __init__(self, runners, seed=0):
        self.now, self.runners, self.random = 1000.0, runners, random.Random(seed)
        self.shares, self.buckets, self.calls = {}, {}, 0

    def clock(self):
        return self.now

    async def delay(self):
        """Lets other runners' reads and writes fall on either side of this one."""
        self.calls += 1
        for _ in range(self.random.randrange(4)):
            await asyncio.sleep(0)


class Shares:
    def __init__(self, world, runner):
        self.world, self.runner = world, runner

    async def read(self, keys):
        world = self.world
        await world.delay()
        own = {key: share for (key, runner), share in world.shares.items() if runner == self.runner}
        others = {
            key: [share for at, share in world.shares.items() if at[0] == key and at[1] != self.runner]
            for key in keys
        }
        await world.delay()
        return slots.Reading(world.now, world.runners, True, own, others)

    async def write(self, shares):
        await self.world.delay()
        for key, share in shares.items():
            self.world.shares[key, self.runner] = share
            if share is None:
                del self.world.shares[key, self.runner]
        await self.world.delay()


class Buckets:
    def __init__(self, world):
        self.world = world

    async def read(self, tenants):
        await self.world.delay()
        return rates.Reading(self.world.now, self.world.runners, dict(self.world.buckets))

    async def replace(self, changes):
        await self.world.delay()
        buckets = self.world.buckets
        replaced = {tenant: new for tenant, (old, new) in changes.items() if buckets.get(tenant) is old}
        buckets.update(replaced)
        await self.world.delay()
        return replaced


def slots_of(world):
    return [slots.Slots(Shares(world, name), 300, world.clock) for name in range(world.runners)]


def rates_of(world):
    return [rates.Rates(Buckets(world), str(name), world.clock) for name in range(world.runners)]


async def trade(world, runners, rounds=1, seconds=0.02):
    for _ in range(rounds):
        world.now += seconds
        await asyncio.gather(*(each.exchange() for each in runners))


async def take(runner, size):
    stack = contextlib.AsyncExitStack()
    await stack.enter_async_context(runner.hold("acme", size))
    return stack


@pytest.mark.parametrize("seed", range(30))
async def test_a_cap_is_reached_but_never_passed_and_every_step_runs(seed):
    world = World(runners=2 + seed % 4, seed=seed)
    runners, size = slots_of(world), [1, 2, 3, 7, 10][seed % 5]
    running = peak = 0

    async def one_step():
        nonlocal running, peak
        arrival = world.now + world.random.random()
        while world.now < arrival:
            await asyncio.sleep(0)
        async with world.random.choice(runners).hold("acme", size):
            running += 1
            peak = max(peak, running)
            end = world.now + size * world.random.random() / 10
            while world.now < end:
                await asyncio.sleep(0)
            running -= 1

    steps = asyncio.gather(*(one_step() for _ in range(50)))
    while not steps.done():
        assert world.now < 1020
        await trade(world, runners)
    await steps
    assert peak == size


async def test_a_runner_that_holds_slots_needs_no_database_until_its_reading_is_stale():
    world = World(runners=2)
    runner = slots_of(world)[0]
    first = asyncio.create_task(take(runner, 8))
    await trade(world, [runner], 3)
    await (await first).aclose()
    calls = world.calls
    held = [await take(runner, 8) for _ in range(3)]
    assert world.calls == calls

    world.now += slots.TRUST_SECONDS
    late = asyncio.create_task(take(runner, 8))
    await asyncio.sleep(0)
    assert runner.waiting == 1
    await trade(world, [runner])
    for each in (*held, await late):
        await each.aclose()
    await trade(world, [runner], 2, seconds=slots.IDLE_SECONDS + 1)
    assert not world.shares and await runner.exchange() is None


async def test_a_backlog_on_one_runner_does_not_starve_an_earlier_step_on_another():
    world = World(runners=2)
    busy, other = runners = slots_of(world)
    waiting = []
    for runner in (busy, other, busy):
        waiting.append(asyncio.create_task(take(runner, 1)))
        await trade(world, runners, 5)
    for position, turn in enumerate(waiting):
        assert [each.done() for each in waiting] == [index <= position for index in range(3)]
        await turn.result().aclose()
        await trade(world, runners, 5)


async def test_a_step_that_waits_too_long_is_refused():
    runner = slots.Slots(Shares(World(runners=1), 0), max_wait=0)
    with pytest.raises(ResourceExhausted, match="behind a cap of 3 at once"):
        await take(runner, 3)
    assert runner.waiting == 0


@pytest.mark.parametrize(
    ("cap", "own", "others", "expected"),
    [
        (12, Share(0, 1, 5), [], 4),  # Its part among three runners.
        (12, Share(4, 9, 5), [Share(1)], 9),
        (12, Share(12, 2), [Share(0, 20, 5)], 2),
        (12, Share(12, 20, 6), [Share(0, 2, 5)], 10),
        (5, Share(0, 9, 5), [Share(2, 9, 6)], 3),  # The odd slot is the longest waiter's.
        (2, Share(0, 9, 5), [Share(4)], 0),  # The cap was lowered.
    ],
)
def test_a_runners_part(cap, own, others, expected):
    assert slots_to_hold(cap, own, others, runners=3) == expected


async def start(world, runners, runner, per_minute):
    spending = asyncio.create_task(runner.spend("acme", per_minute))
    await asyncio.sleep(0)
    while not spending.done():
        await trade(world, runners, seconds=0.001)
    return spending.exception() is None


@pytest.mark.parametrize("per_minute", [1, 3, 10, 100])
@pytest.mark.parametrize("count", [1, 2, 5])
async def test_a_burst_gets_exactly_the_rate_whichever_runners_it_reaches(count, per_minute):
    world = World(runners=count, seed=per_minute)
    runners = rates_of(world)
    for _ in range(2):
        choices = world.random.choices(runners, k=per_minute + 10)
        assert sum([await start(world, runners, each, per_minute) for each in choices]) == per_minute
        await trade(world, runners, 70, seconds=1)


@pytest.mark.parametrize("seed", range(5))
async def test_no_span_of_time_sees_more_than_a_bucket_allows(seed):
    world = World(runners=3, seed=seed)
    runners, starts = rates_of(world), []
    for _ in range(400):
        if world.random.random() < 0.1:
            await trade(world, runners, world.random.randrange(1, 15), seconds=1)
        if await start(world, runners, world.random.choice(runners), 30):
            starts.append(world.now)
    assert len(starts) > 100
    for first, since in enumerate(starts):
        for count, until in enumerate(starts[first:], 1):
            assert count <= 30 + (until - since) / 2 + 0.01


async def test_borrowed_tokens_and_refusals_need_no_database():
    world = World(runners=1)
    runners = rates_of(world)
    assert await start(world, runners, runners[0], 20)
    calls = world.calls
    for _ in range(19):
        await runners[0].spend("acme", 20)
    assert world.calls == calls and not await start(world, runners, runners[0], 20)
    calls = world.calls
    with pytest.raises(ResourceExhausted) as refusal:
        await runners[0].spend("acme", 20)
    assert world.calls == calls and refusal.value.retry_after == pytest.approx(3, abs=0.1)


def test_a_lowered_rate_applies_at_once_and_leaves_no_debt():
    bucket = Bucket(1000, 0).settled("a", 1000, unspent=0, waiting=1, runners=1, wants_spare=True)
    lowered = bucket.refilled(10, 1).settled("a", 10, unspent=999, waiting=0, runners=1, wants_spare=True)
    assert (lowered.lent_to("a"), lowered.tokens) == (10, 0)


@pytest.mark.parametrize(
    ("calls", "accepting", "expected"),
    [
        ([3, 0, 0], [1, 1, 1], 0),
        ([4, 2, 1], [1, 1, 1], 2),
        ([4, 2, 0], [1, 1, 0], 1),
        ([20, 17, 19], [1, 1, 1], 0),
        ([4, 4, 9], [1, 1, 1], 0),
        ([9, 0, 0], [0, 1, 1], 0),
    ],
)
def test_a_busy_worker_relays_to_the_least_busy(calls, accepting, expected):
    assert choose_worker(0, calls, accepting) == expected


def test_the_tightest_quota_above_a_cgroup_counts(tmp_path):
    own = tmp_path / "pod/container"
    own.mkdir(parents=True)
    assert cpus_within(Place(str(own), True), 64) == 64
    (own / "cpu.max").write_text("max 100000\n")
    (own.parent / "cpu.max").write_text("250000 100000\n")
    assert [cpus_within(Place(str(own), True), cpus) for cpus in (64, 2)] == [3, 2]
    for folder, quota in ((own, 50_000), (own.parent, -1)):
        (folder / "cpu.cfs_quota_us").write_text(f"{quota}\n")
        (folder / "cpu.cfs_period_us").write_text("100000\n")
    assert cpus_within(Place(str(own), False), 64) == 1


async def test_a_short_outage_is_tolerated():
    world = World(runners=1)

    async def broken():
        return "It is down."

    probe = tolerating(15, broken, world.clock)
    assert await probe() is None
    world.now += 16
    assert await probe() == "It is down."
