"""AgentService."""

import functools
from collections.abc import AsyncGenerator

from sealrun.runner.v1 import agent_service_pb2 as pb
from sealrun_base.errors import invalid_field
from sealrun_base.identity import Call, Scope
from sealrun_base.rpc.servicer import Servicer, requires
from sealrun_base.settings import KIB
from sealrun_runner.agent.budget import parse_budget
from sealrun_runner.agent.instructions import RUN_COMMAND, instructions
from sealrun_runner.agent.loop import Agent, EmitAgent
from sealrun_runner.agent.machine import open_machine
from sealrun_runner.llm.models import Models
from sealrun_runner.model.events import stream_events
from sealrun_runner.steps.pipeline import Pipeline

_MAX_GOAL_BYTES = 64 * KIB
_RISK = (
    "text that an agent reads can steer it into misusing or leaking them. Use a script step, or accept that"
    " with `allow_connections`"
)


class AgentServicer(Servicer):
    descriptor = pb.DESCRIPTOR.services_by_name["AgentService"]

    def __init__(self, pipeline: Pipeline, models: Models) -> None:
        self._pipeline, self._models = pipeline, models

    async def _run(self, request: pb.ExecuteAgentRequest, call: Call, emit: EmitAgent) -> None:
        if not request.goal.strip() or len(request.goal.encode()) > _MAX_GOAL_BYTES:
            raise invalid_field("goal", f"must be 1 to {_MAX_GOAL_BYTES:,} bytes")
        if request.connections and not request.allow_connections:
            raise invalid_field("connections", _RISK, "CONNECTIONS_NOT_ALLOWED")
        settings = self._models.settings
        budget = parse_budget(request.budget, settings)
        told = instructions(budget.turns, request.connections)
        async with (
            self._models.chat(call.tenant, told, RUN_COMMAND) as chat,
            open_machine(self._pipeline, call, request) as machine,
        ):
            await Agent(chat, machine, budget, settings, emit).run(request.goal)

    @requires(Scope.RUN)
    def ExecuteAgent(
        self, request: pb.ExecuteAgentRequest, call: Call
    ) -> AsyncGenerator[pb.ExecuteAgentResponse, None]:
        settings = self._pipeline.settings
        return stream_events(
            functools.partial(self._run, request, call),
            pb.ExecuteAgentResponse,
            heartbeat=settings.heartbeat_seconds,
            max_stall=settings.max_stall_seconds,
        )
