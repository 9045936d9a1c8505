"""RunnerService."""

import contextlib
import functools
from collections.abc import AsyncGenerator

from google.protobuf.empty_pb2 import Empty

from sealrun.runner.v1 import runner_pb2 as pb
from sealrun_base.errors import FailedPrecondition, invalid_field
from sealrun_base.identity import Call, Scope
from sealrun_base.rpc.servicer import Servicer, requires
from sealrun_runner.api.capabilities import capabilities
from sealrun_runner.cluster.forwarding import forward
from sealrun_runner.model.events import Emit, stream_events
from sealrun_runner.model.step import parse_step
from sealrun_runner.output.unary import run_to_end
from sealrun_runner.runs.requests import IdempotentRuns
from sealrun_runner.steps.pipeline import Pipeline


class RunnerServicer(Servicer):
    descriptor = pb.DESCRIPTOR.services_by_name["RunnerService"]

    def __init__(self, pipeline: Pipeline, requests: IdempotentRuns) -> None:
        self._pipeline, self._requests = pipeline, requests
        self._settings, self._sessions = pipeline.settings, pipeline.sessions

    async def _route(self, request: pb.ExecuteRequest | pb.RunRequest, call: Call, emit: Emit) -> None:
        if not request.HasField("step"):
            raise invalid_field("step", "is required")
        step = parse_step(request.step, self._settings, request.request_id, call.request_bytes)
        holder = None
        if request.step.session:
            try:
                holder = await self._sessions.holder(call, request.step.session)
            except FailedPrecondition:
                # A retry gets its kept outcome even if the session has ended since.
                if not step.request_id:
                    raise
        if holder is not None:
            with self._pipeline.admission.forwarding():
                await forward(holder, call, step, emit)
        elif step.request_id:
            await self._requests.run(call, step, emit)
        else:
            await self._pipeline.run(call, step, emit)

    @requires(Scope.RUN)
    def Execute(self, request: pb.ExecuteRequest, call: Call) -> AsyncGenerator[pb.ExecuteResponse, None]:
        return stream_events(
            functools.partial(self._route, request, call),
            pb.ExecuteResponse,
            heartbeat=self._settings.heartbeat_seconds,
            max_stall=self._settings.max_stall_seconds,
        )

    @requires(Scope.RUN)
    async def Run(self, request: pb.RunRequest, call: Call) -> pb.RunResponse:
        produce = functools.partial(self._route, request, call)
        return await run_to_end(produce, call.tenant, self._pipeline.store, self._pipeline.folder)

    @requires(Scope.RUN)
    async def OpenSession(self, request: pb.OpenSessionRequest, call: Call) -> pb.OpenSessionResponse:
        self._pipeline.admission.check_open()
        return pb.OpenSessionResponse(session=await self._sessions.open(call, request))

    @requires(Scope.RUN)
    async def CloseSession(self, request: pb.CloseSessionRequest, call: Call) -> Empty:
        with contextlib.suppress(FailedPrecondition):  # It has already ended.
            if holder := await self._sessions.holder(call, request.session):
                await holder.call(
                    "CloseSession", request, Empty, tenant=call.tenant, timeout=call.time_left(60)
                )
            else:
                await self._sessions.close(call, request.session)
        return Empty()

    @requires()
    async def GetCapabilities(self, request: pb.GetCapabilitiesRequest, call: Call) -> pb.Capabilities:
        tenant, backends = await self._pipeline.tenants.settings(call.tenant), self._pipeline.backends
        used = {backends.local: None, await backends.for_processes(tenant.backend): None}
        return capabilities(self._settings, tenant, used)
