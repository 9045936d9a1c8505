"""Passes a step on to the runner that holds its session or its request."""

import contextlib

from sealrun.runner.v1.runner_pb2 import ExecuteRequest, ExecuteResponse
from sealrun_base.errors import Unavailable
from sealrun_base.identity import Call
from sealrun_base.peers import Peer
from sealrun_runner.cluster.membership import FORWARDED_SECONDS
from sealrun_runner.model.events import Emit
from sealrun_runner.model.step import Step


async def forward(peer: Peer, call: Call, step: Step, emit: Emit) -> None:
    request = ExecuteRequest(step=step.message, request_id=step.request_id)
    timeout = call.time_left(FORWARDED_SECONDS)
    try:
        events = peer.stream("Execute", request, ExecuteResponse, tenant=call.tenant, timeout=timeout)
        async with contextlib.aclosing(events):
            async for event in events:
                if not event.HasField("heartbeat"):
                    await emit(event)
    except Unavailable as error:
        if error.reason != "PEER_UNAVAILABLE":
            raise
        held = "session" if step.message.session else "request"
        message = f"The machine that holds this {held} doesn't answer, and may be gone."
        raise Unavailable("RUNNER_UNREACHABLE", message, retry_after=3) from None
