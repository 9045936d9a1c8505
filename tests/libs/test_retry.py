"""The policy for repeating calls, against a real gRPC server that fails on cue."""

import asyncio
import contextlib

import pytest

from sealrun.builder.v1 import builder_pb2 as pb
from sealrun_base.errors import NotFound, Unavailable
from sealrun_base.identity import Principal
from sealrun_base.retry import RetryPolicy
from sealrun_base.rpc.peers import RemotePeer, open_channel
from sealrun_base.rpc.retry import RetryingPeer
from sealrun_base.rpc.server import serving
from sealrun_base.rpc.servicer import Servicer, requires
from sealrun_base.secret import Secret

DOWN = Unavailable("DATABASE_UNAVAILABLE", "Not now.")


class Flaky(Servicer):
    descriptor = pb.DESCRIPTOR.services_by_name["BuilderService"]

    def __init__(self, failures):
        self.failures, self.calls = failures, 0

    def handler(self, name):
        return super().handler("Resolve" if name in ("Resolve", "WatchBuild") else "CreateSandbox")

    @requires()
    async def CreateSandbox(self, request, call):
        self.calls += 1
        if request == pb.CreateSandboxRequest(name="silent"):
            await asyncio.Future()
        if self.failures:
            raise self.failures.pop(0)
        return pb.Sandbox()

    @requires()
    async def Resolve(self, request, call):
        yield pb.ResolveResponse(progress="Building")
        await self.CreateSandbox(request, call)
        yield pb.ResolveResponse(image={"id": "ready"})


@contextlib.asynccontextmanager
async def peer_of(servicer, patience=120):
    async def authenticate(token):
        return Principal("t", "default", frozenset())

    async with serving([servicer], authenticate) as address, open_channel(address) as channel:
        yield RetryingPeer(
            RemotePeer(channel, servicer.descriptor, Secret("t")),
            servicer.descriptor,
            RetryPolicy(patience=patience),
        )


async def resolve(peer):
    replies = peer.stream("Resolve", pb.ResolveRequest(), pb.ResolveResponse, tenant="", timeout=120)
    return [each.progress or each.image.id async for each in replies]


async def test_a_repeatable_call_outlasts_an_outage_but_not_a_refusal():
    async with peer_of(Flaky([DOWN, DOWN])) as peer:
        assert await resolve(peer) == ["Building"] * 3 + ["ready"]
    async with peer_of(flaky := Flaky([DOWN, NotFound("SANDBOX_NOT_FOUND", "None.")])) as peer:
        with pytest.raises(NotFound):
            await resolve(peer)
    assert flaky.calls == 2


async def test_a_long_outage_gives_its_own_error():
    async with peer_of(Flaky([DOWN] * 1000), patience=0.5) as peer:
        with pytest.raises(Unavailable, match="Not now"):
            await resolve(peer)


async def test_a_peer_that_is_too_slow_counts_as_unavailable():
    async with peer_of(Flaky([])) as peer:
        with pytest.raises(Unavailable):
            await peer.call(
                "CreateSandbox", pb.CreateSandboxRequest(name="silent"), pb.Sandbox, tenant="", timeout=0.1
            )


async def test_any_other_call_is_made_once():
    async with peer_of(flaky := Flaky([DOWN])) as peer:
        with pytest.raises(Unavailable):
            await peer.call("CreateSandbox", pb.CreateSandboxRequest(), pb.Sandbox, tenant="", timeout=120)
    assert flaky.calls == 1
