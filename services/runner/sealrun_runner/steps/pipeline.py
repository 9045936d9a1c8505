"""The way of a step: admit it, compile it, bind its values, run it and report."""

import asyncio
import contextlib
import functools
import time
from dataclasses import dataclass, replace
from pathlib import Path

from sealrun.builder.v1.builder_pb2 import ResolveRequest
from sealrun.compiler.v1 import compiler_pb2
from sealrun.compiler.v1.compiler_pb2 import CompileRequest, CompileResponse
from sealrun.runner.v1 import outcome_pb2 as pb
from sealrun.runner.v1.run_service_pb2 import RunRecord
from sealrun.runner.v1.runner_pb2 import ExecuteResponse, Started
from sealrun.secrets.v1.access_pb2 import TenantSettings
from sealrun_base import telemetry
from sealrun_base.copies import rest_between_copies
from sealrun_base.errors import invalid_field
from sealrun_base.identity import Call
from sealrun_base.languages import normalize_code
from sealrun_runner.backends.interface import Backend
from sealrun_runner.backends.routing import Backends
from sealrun_runner.buffers.spool import Spools, off_loop_if_large
from sealrun_runner.clients.compiler import CompilerClient
from sealrun_runner.clients.tenants import Tenants
from sealrun_runner.egress.main import Egress, RunNetwork, TenantPolicy
from sealrun_runner.masking.masker import MaskedValue, Masker
from sealrun_runner.model.events import Emit
from sealrun_runner.model.held_secrets import HeldSecret
from sealrun_runner.model.job import Diagnostic, ExitReport, Image, Job, StepFailed
from sealrun_runner.model.runtimes import RUNTIMES, Runtime, runtime_of
from sealrun_runner.model.step import Step, limits_of
from sealrun_runner.output.collector import MAX_WARNINGS, OutputCollector
from sealrun_runner.output.context import OutputContext
from sealrun_runner.output.delivery import Delivery
from sealrun_runner.output.errors import ErrorFormatter, from_diagnostics
from sealrun_runner.output.logs import Logs
from sealrun_runner.output.results import choose_result
from sealrun_runner.output.verdict import EXIT_REASONS, judge
from sealrun_runner.output.writer import RunWriter
from sealrun_runner.runs.active import ActiveRun, ActiveRuns
from sealrun_runner.settings import RunnerSettings
from sealrun_runner.steps.bindings import bind_values
from sealrun_runner.steps.images import Images
from sealrun_runner.steps.secrets import RunSecrets, Vault, as_hidden, labelled
from sealrun_runner.steps.sessions import Session, Sessions
from sealrun_runner.tenancy.admission import Admission
from sealrun_runner.tenancy.admission.main import demand_of
from sealrun_runner.tenancy.allowances import Allowances
from sealrun_runner.values.reads import Reads
from sealrun_runner.values.staging import InputStager
from sealrun_runner.values.store import Stored, ValueStore
from sealrun_runner.values.tables import Tables
from sealrun_runner.values.transformer import Transformer
from sealrun_runner.values.tree import StepValues, resolve_values

_TEST_RESULT = '{"test_run":true,"message":"This step was checked, but not run."}'
_LAZILY_MASKED_CHARACTERS = 2000  # Preparing to mask more would hold up the other steps.


def _without_secrets(program: compiler_pb2.Program) -> compiler_pb2.Program:
    """A test run is given no secret's value, so it can check only the other bindings."""
    bindings = [each for each in program.bindings if not each.HasField("secret")]
    return compiler_pb2.Program(runtime=program.runtime, source=program.source, bindings=bindings)


@dataclass(frozen=True, slots=True)
class Pipeline:
    settings: RunnerSettings
    folder: Path
    tenants: Tenants
    allowances: Allowances
    admission: Admission
    runs: ActiveRuns
    sessions: Sessions
    programs: CompilerClient
    vault: Vault
    images: Images
    backends: Backends
    egress: Egress
    store: ValueStore
    tables: Tables
    transformer: Transformer
    delivery: Delivery

    async def run(self, call: Call, step: Step, emit: Emit) -> None:
        """Emit all of a run's events, the outcome last, or raise a ServiceError."""
        tenant = await self.tenants.settings(call.tenant)
        with self.runs.begin(call, step) as run:
            outcome = await _Attempt(self, call, step, tenant, run, emit).outcome()
        await emit(ExecuteResponse(outcome=outcome))


class _Attempt:
    """One run's way through the pipeline."""

    def __init__(
        self,
        pipeline: Pipeline,
        call: Call,
        step: Step,
        tenant: TenantSettings,
        run: ActiveRun,
        emit: Emit,
    ) -> None:
        self._with, self._call, self._step, self._tenant = pipeline, call, step, tenant
        self._run, self._emit = run, emit
        self._stack = contextlib.AsyncExitStack()
        self._spools = Spools(pipeline.folder)
        self._outcome = pb.Outcome(run_id=run.id, status=pb.STATUS_SUCCEEDED)
        self._masker = Masker()
        self._held: list[HeldSecret] = []
        self._session: Session | None = None

    async def outcome(self) -> pb.Outcome:
        run, outcome = self._run, self._outcome
        try:
            async with self._stack, asyncio.timeout(None) as run.scope:
                try:
                    await self._go()
                finally:
                    run.scope = None
        except StepFailed as failure:
            self._fail(pb.STATUS_FAILED, ErrorFormatter(self._masker).error(failure.fault))
        except TimeoutError:
            if not run.cancel_reason:
                raise
            self._fail(pb.STATUS_CANCELLED, pb.StepError(reason="CANCELLED", message=run.cancel_reason))
        finally:
            self._spools.close()
        del outcome.warnings[MAX_WARNINGS:]
        self._record()
        return outcome

    def _fail(self, status: pb.Status.ValueType, error: pb.StepError) -> None:
        self._outcome.status = status
        self._outcome.error.CopyFrom(error)

    def _warn(self, warning: Diagnostic) -> None:
        self._outcome.warnings.append(ErrorFormatter(self._masker).warning(warning))

    def _record(self) -> None:
        record = self._run.record
        record.state = RunRecord.STATE_ENDED
        kept = pb.Outcome()  # A copy made in the record itself would hold on to the result's memory.
        kept.CopyFrom(self._outcome)
        kept.ClearField("result")
        kept.ClearField("masked_result")
        kept.ClearField("displays")
        if self._held:  # A file may be little more than a secret, which its checksum would let one guess.
            for file in kept.files:
                file.value.file.ClearField("sha256")
        record.outcome.CopyFrom(kept)

    async def _go(self) -> None:
        step, message = self._step, self._step.message
        await rest_between_copies(step.size_bytes)
        values = await resolve_values(
            message,
            tenant=self._call.tenant,
            store=self._with.store,
            tables=self._with.tables,
            transformer=self._with.transformer,
            spools=self._spools,
            max_depth=self._with.settings.max_json_depth,
        )
        blocks, inputs = values.blocks, values.inputs
        await self._emit(ExecuteResponse(started=Started(run_id=self._run.id)))
        if message.session:
            self._session = await self._stack.enter_async_context(self._with.sessions.use(self._call, step))
        compiled, secrets = await self._compile_and_bind()
        network = self._network(secrets)
        await self._prepare_masking(secrets, network, values)
        if compiled.diagnostics or secrets.warnings:
            warnings = (
                from_diagnostics(compiled.diagnostics, compiler_pb2.SEVERITY_WARNING) + secrets.warnings
            )
            self._outcome.warnings.extend(await ErrorFormatter(self._masker).warnings(warnings))
        if not compiled.HasField("program"):
            raise StepFailed(from_diagnostics(compiled.diagnostics, compiler_pb2.SEVERITY_ERROR)[0])
        runtime = runtime_of(compiled.program)
        in_isolate = RUNTIMES[runtime].in_isolate
        if in_isolate and message.output_sandbox_path:
            raise invalid_field("step.output_sandbox_path", "JavaScript that imports nothing has no files")
        program = _without_secrets(compiled.program) if message.test_run else compiled.program
        backend, image = await self._place(runtime, compiled)
        settings = self._with.settings
        supply = InputStager(
            self._call.tenant,
            self._with.store,
            self._with.transformer,
            self._spools,
            settings.max_stored_bytes,
            on_disk=not in_isolate,
        )
        visible = secrets.values | dict(network.stand_ins)
        limits = limits_of(message.limits, settings, in_isolate=in_isolate)
        reads = Reads(self._with.store, values.stored, settings.max_read_bytes)
        job = Job(
            run_id=self._run.id,
            tenant=self._call.tenant,
            runtime=runtime,
            dialect=step.dialect_name,
            source=compiled.program.source,
            written=normalize_code(message.code),
            limits=replace(limits, timeout=min(limits.timeout, self._session.seconds_left))
            if self._session
            else limits,
            values=await bind_values(program, visible, blocks, inputs, supply, self._warn),
            inputs=await off_loop_if_large(values.grafted_bytes, lambda: supply.as_json(inputs)),
            secrets=visible if compiled.reaches_all_secrets else {},
            environment=secrets.environment,
            time_zone=message.time_zone or "UTC",
            image=image,
            files=supply.files,
            file_inputs=[name for name, node in inputs.items() if isinstance(node, Stored)],
            session=self._session.id if self._session else None,
            collect_path=message.output_sandbox_path or None,
            host_calls={"fetch": network.fetch, **reads.host_calls()},
            network=network,
        )
        backend.admit(job)
        if message.test_run:  # Only here has all been checked that a real run would be refused for.
            self._outcome.test_run, self._outcome.result.json = True, _TEST_RESULT
            return
        await self._execute(backend, job, network, ErrorFormatter(self._masker, compiled.program))

    async def _compile_and_bind(self) -> tuple[CompileResponse, RunSecrets]:
        """The first pass says which names to ask for, so the list of secrets is never needed or cached."""
        step, message = self._step, self._step.message
        nameable = message.inputs if step.placeholder_inputs is None else step.placeholder_inputs
        request = CompileRequest(
            language=step.language,
            dialect=step.dialect,
            code=message.code,
            block_names=sorted(message.blocks),
            input_names=sorted(name for name in nameable if name in message.inputs),
        )
        compiled = await self._with.programs.compile(self._call, request)
        secrets = await self._with.vault.bind(self._call, self._run.id, step, compiled)
        if named := [name for name in compiled.placeholders if name in secrets.values] + secrets.similar:
            request.secret_names.extend(named)
            compiled = await self._with.programs.compile(self._call, request)
        return compiled, secrets

    def _network(self, secrets: RunSecrets) -> RunNetwork:
        message, rules = self._step.message, self._tenant.network
        policy = TenantPolicy(tuple(rules.allow_hosts) if rules.restricted else None, tuple(rules.deny_hosts))
        allowed = message.network.allow_hosts if message.HasField("network") else None
        network = self._with.egress.for_run(self._call.tenant, policy, allowed, secrets.seals)
        self._stack.push_async_callback(network.close)
        return network

    async def _prepare_masking(self, secrets: RunSecrets, network: RunNetwork, values: StepValues) -> None:
        given = [*values.stored, *values.table_rows]
        in_session = self._session.held if self._session else []
        self._held = await self._with.vault.inherit(self._call, self._run.id, secrets.held, in_session, given)
        if self._session is not None:
            self._session.held = self._held
        hidden = [as_hidden(each, self._step, self._call.principal) for each in self._held]
        hidden += [
            labelled(MaskedValue(name, "", stand_in), self._step)
            for name, stand_in in network.stand_ins.items()
        ]
        if hidden:
            self._masker = Masker(hidden)
            if sum(len(each.value.reveal()) for each in hidden) > _LAZILY_MASKED_CHARACTERS:
                await asyncio.to_thread(self._masker.prepare)

    async def _place(self, runtime: Runtime, compiled: CompileResponse) -> tuple[Backend, Image]:
        if self._session is not None and not RUNTIMES[runtime].in_isolate:
            return self._session.backend, self._session.image
        message = self._step.message
        backend = await self._with.backends.for_runtime(runtime, self._tenant.backend)
        wanted = ResolveRequest(
            language=self._step.language,
            sandbox=message.sandbox,
            dependencies=message.dependencies,
            imports=compiled.imports,
            wait=message.wait_for_sandbox,
        )
        holding = self._with.images.use(self._call, wanted, backend, self._emit)
        return backend, await self._stack.enter_async_context(holding)

    async def _execute(
        self, backend: Backend, job: Job, network: RunNetwork, cleaner: ErrorFormatter
    ) -> None:
        outcome, settings = self._outcome, self._with.settings
        logs = Logs(self._emit, self._masker, settings.max_log_bytes, cleaner.as_written)
        remember = functools.partial(self._with.vault.remember, job.tenant, job.run_id, self._held)
        writer = RunWriter(
            self._with.store,
            self._with.tables,
            tenant=job.tenant,
            run_id=job.run_id,
            remember_secrets=remember if self._held else None,
        )
        output = OutputContext(emit=self._emit, masker=self._masker, spools=self._spools, writer=writer)
        collector = OutputCollector(job, output, logs)
        try:
            ending = await self._run_job(backend, job, collector)
            await collector.finish()
            outcome.exit_code, outcome.signal = ending.exit_code, ending.signal
            status, fault = judge(ending, job, logs.tails["stderr"])
            forgiving = self._step.message.allow_nonzero_exit and ending.exit_code
            if fault is not None and forgiving and fault.reason in EXIT_REASONS:
                collector.warn(replace(fault, message=f"{fault.type}: {fault.message}".removeprefix(": ")))
            elif fault is not None:
                self._fail(status, cleaner.error(fault))
                return
            result = await choose_result(collector)
            await self._with.delivery.deliver(result, self._step, output, outcome)
        finally:
            if logs.truncated:
                message = f"The logs were cut at {settings.max_log_bytes:,} bytes; the step went on."
                outcome.warnings.insert(0, pb.StepWarning(reason="LOGS_TRUNCATED", message=message))
            outcome.files.extend(collector.files)
            outcome.displays.extend(collector.displays.shown)
            for each in network.contacts:
                host, refusal = self._masker.text(each.host), self._masker.text(each.refusal)
                outcome.hosts.add(host=host, port=each.port, refusal=refusal)
            self._run.record.stdout_tail, self._run.record.stderr_tail = logs.tails.values()
            # This comes last because it may pause, and a cancellation then must not lose the files.
            outcome.warnings.extend(await cleaner.warnings([*collector.warnings, *network.warnings]))

    async def _run_job(self, backend: Backend, job: Job, collector: OutputCollector) -> ExitReport:
        demand = demand_of(self._step, job, is_local=backend.uses_runner_memory)
        async with (
            self._with.allowances.step_slot(job.tenant, self._tenant) as give_back,
            self._with.admission.run_slot(job.tenant, demand=demand, when_over=give_back),
        ):
            if self._step.before_code is not None:
                await self._step.before_code()
            self._run.begin_code(job.runtime.value, backend.name)
            started, ending = time.monotonic(), None
            try:
                with telemetry.span("step.code"):
                    ending = await backend.run(job, collector)
            except StepFailed as failure:
                ending = ExitReport(error=failure.fault, wall_seconds=time.monotonic() - started)
            finally:  # A run that was cancelled used its time too.
                self._count(ending or ExitReport(wall_seconds=time.monotonic() - started))
            return ending

    def _count(self, ending: ExitReport) -> None:
        usage = self._outcome.usage
        usage.wall_time.FromMicroseconds(round(ending.wall_seconds * 1e6))
        usage.cpu_time.FromMicroseconds(round(ending.cpu_seconds * 1e6))
        usage.peak_memory_bytes = ending.peak_memory_bytes
        self._run.record.outcome.usage.CopyFrom(usage)
        if self._session is not None:
            self._session.seconds_left -= ending.wall_seconds
