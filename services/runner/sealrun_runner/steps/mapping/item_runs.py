"""Takes one item of a map through the stages that it can't share with the others."""

import asyncio
import functools
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from sealrun.runner.v1 import outcome_pb2 as pb
from sealrun.runner.v1.runner_pb2 import ExecuteResponse, RunResponse
from sealrun_base.errors import ServiceError
from sealrun_runner.buffers.spool import Spools
from sealrun_runner.clients.tenants import Tenants
from sealrun_runner.model.events import Emit
from sealrun_runner.model.job import Diagnostic, Job
from sealrun_runner.model.step import parse_step
from sealrun_runner.output.errors import ErrorFormatter
from sealrun_runner.runs.active import ActiveRun
from sealrun_runner.settings import RunnerSettings
from sealrun_runner.steps.mapping.items import ReadItem
from sealrun_runner.steps.mapping.programs import Programs, Runnable, SharedProgram
from sealrun_runner.steps.pipeline import pass_test_run, run_to_outcome
from sealrun_runner.steps.stages.bind import BindStage
from sealrun_runner.steps.stages.compile import CompiledStep, CompileStage
from sealrun_runner.steps.stages.context import RunContext
from sealrun_runner.steps.stages.parse import ParseStage
from sealrun_runner.steps.stages.place import PlaceStage
from sealrun_runner.steps.stages.run import RunStage
from sealrun_runner.steps.unary import UnaryReplies
from sealrun_runner.tenancy.allowances import Allowances
from sealrun_runner.values.tree import StepValues


@dataclass(frozen=True, slots=True, kw_only=True)
class ItemServices:
    parse_stage: ParseStage
    compile_stage: CompileStage
    place_stage: PlaceStage
    bind_stage: BindStage
    run_stage: RunStage
    tenants: Tenants
    allowances: Allowances
    replies: UnaryReplies
    settings: RunnerSettings
    folder: Path


def _merged(shared: StepValues, own: StepValues) -> StepValues:
    return StepValues(
        blocks=shared.blocks | own.blocks,
        inputs=dict(sorted((shared.inputs | own.inputs).items())),  # The code sees them in this order.
        stored=shared.stored + own.stored,
        table_rows=shared.table_rows + own.table_rows,
        grafted_bytes=shared.grafted_bytes + own.grafted_bytes,
    )


class ItemRuns:
    """Runs the items of one map, whose own context and values it is given."""

    def __init__(self, services: ItemServices, context: RunContext, values: StepValues) -> None:
        self._services = services
        self._context = context
        self._values = values
        self._programs = Programs(
            context, values, services.compile_stage, services.place_stage, services.bind_stage
        )
        self._beginning = asyncio.Lock()
        self._has_paid_for_next = True  # Admitting the map counted one step against the tenant's rate.
        self._refusals: list[ServiceError] = []  # These end the whole map.
        self.has_begun = False

    async def run(self, run: ActiveRun, read: ReadItem) -> RunResponse:
        """Raises ServiceError only if the step itself is refused before the code of any item has begun."""
        produce = functools.partial(self._emit_events, run, read)
        try:
            return await self._services.replies.gather(run.tenant, produce)
        except ServiceError as error:
            if error in self._refusals:
                raise
            # A large result couldn't be stored.
            outcome = pb.Outcome(status=pb.STATUS_FAILED, usage=run.record.outcome.usage)
            outcome.error.reason = error.reason
            outcome.error.message = error.message
            return RunResponse(outcome=outcome)

    async def _emit_events(self, run: ActiveRun, read: ReadItem, emit: Emit) -> None:
        context = RunContext(
            call=self._context.call,
            step=self._context.step,
            tenant_settings=self._context.tenant_settings,
            run=run,
            emit=emit,
            spools=Spools(self._services.folder),
            outcome=pb.Outcome(run_id=run.id, status=pb.STATUS_SUCCEEDED),
        )
        try:
            await run_to_outcome(context, functools.partial(self._run_stages, context, read))
        except ServiceError as error:
            if error in self._refusals:
                raise
            fault = Diagnostic(error.reason, error.message)
            context.fail(pb.STATUS_FAILED, ErrorFormatter(context.masker).error(fault))
        await emit(ExecuteResponse(outcome=context.outcome))

    async def _run_stages(self, context: RunContext, read: ReadItem) -> None:
        own = await read(context.spools)
        program = self._programs.find(own) or await self._new_program(own)
        context.step = program.context.step
        context.held_secrets = program.context.held_secrets
        context.masker = program.context.masker
        context.outcome.MergeFrom(program.context.outcome)
        if (runnable := program.runnable) is None:
            return
        compiled = await self._services.compile_stage.reuse(context, runnable.compiled, own)
        job = await self._bind(context, compiled, runnable, own)
        backend = runnable.placement.backend
        try:
            backend.admit(job)
        except ServiceError as error:
            self._note_refusal(error)
            raise
        if context.step.message.test_run:
            pass_test_run(context.outcome)
            return
        await self._count_against_caps(context)
        await self._services.run_stage.run(context, compiled, backend, job)

    async def _new_program(self, own: StepValues) -> SharedProgram:
        step = parse_step(self._programs.step_for(own), self._services.settings)
        context = replace(
            self._context,
            step=replace(step, size_bytes=0, before_code=self._before_code),  # The map holds the request.
            outcome=pb.Outcome(),
            cleanup=AsyncExitStack(),
        )
        try:
            return await self._programs.make(own, context)
        except ServiceError as error:
            self._note_refusal(error)
            raise

    async def _bind(
        self, context: RunContext, compiled: CompiledStep, runnable: Runnable, own: StepValues
    ) -> Job:
        bind = self._services.bind_stage.bind
        values = _merged(self._values, own)
        image = runnable.placement.image
        shared = runnable.shared
        map_id = self._context.run.id
        if not shared.values:
            return replace(await bind(context, compiled, values, image), map_id=map_id)
        context.outcome.warnings.extend(shared.warnings)
        job = await bind(context, replace(compiled, response=runnable.left_to_bind), values, image)
        bound = {each.identifier: each for each in (*shared.values, *job.values)}
        in_order = [bound[each.identifier] for each in compiled.response.program.bindings]
        return replace(job, values=in_order, map_id=map_id)

    async def _count_against_caps(self, context: RunContext) -> None:
        tenant = context.call.tenant
        context.tenant_settings = await self._services.tenants.settings(tenant)
        if self._has_paid_for_next:
            self._has_paid_for_next = False
        else:
            await self._services.allowances.check_item(tenant, context.tenant_settings, context.step)

    async def _before_code(self) -> None:
        """The map's own `before_code` is awaited once, and no item's code starts until it has returned."""
        if self.has_begun:
            return
        async with self._beginning:
            if not self.has_begun and self._context.step.before_code is not None:
                try:
                    await self._context.step.before_code()
                except ServiceError as error:
                    self._note_refusal(error)
                    raise
            self.has_begun = True

    def _note_refusal(self, error: ServiceError) -> None:
        """Once code has begun, an error would tell the caller, wrongly, that nothing ran."""
        if not self.has_begun:
            self._refusals.append(error)
