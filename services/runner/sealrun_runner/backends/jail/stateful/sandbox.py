"""All that a stateful session has in its jail, and the running of a step there."""

import asyncio
import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

from sealrun_guest import paths
from sealrun_runner.backends.jail.inputs import write_input
from sealrun_runner.backends.jail.metering import RunningSteps
from sealrun_runner.backends.jail.stateful.added import AddedPackages
from sealrun_runner.backends.jail.stateful.contexts import Context, Contexts
from sealrun_runner.backends.jail.stateful.files import Files
from sealrun_runner.backends.jail.stateful.interpreter import Interpreter
from sealrun_runner.backends.jail.stateful.keeper import Keeper, sandbox_gone
from sealrun_runner.backends.jail.stateful.outputs import collect_outputs
from sealrun_runner.backends.jail.stateful.processes import Processes
from sealrun_runner.backends.jail.stateful.run import InterpreterRun
from sealrun_runner.model.job import Diagnostic, ExitReport, Job, Limits, Network, Sink, Stop
from sealrun_sandbox.images.layout import ImageLayout
from sealrun_sandbox.trees import remove_tree


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class SandboxSpec:
    session: str
    tenant: str
    limits: Limits
    network: Network
    directory: str  # `paths.WORK` or `paths.USER_HOME`.
    environment: Mapping[str, str]


class StatefulSandbox:
    """`close` must follow."""

    def __init__(self, keeper: Keeper, spec: SandboxSpec, image: ImageLayout, steps: RunningSteps) -> None:
        self._keeper = keeper
        self._steps = steps
        self.limits = spec.limits
        self.directory = spec.directory
        home = paths.USER_HOME if spec.directory == paths.USER_HOME else paths.HOME
        self.environment = {"HOME": home, **spec.environment}
        self.contexts = Contexts(keeper, spec.directory, self.environment)
        self.files = Files(keeper)
        self.processes = Processes(keeper)
        self.packages = AddedPackages(keeper.jail.added, image)
        self._has_stale_outputs = False  # A step was stopped before its files were collected.

    @property
    def is_gone(self) -> bool:
        return self._keeper.is_gone

    def path(self, given: str) -> str:
        """The absolute form of a caller's path. Its links, and so its `..`, are left to the jail."""
        if given == "~" or given.startswith("~/"):
            given = self.environment["HOME"] + given[1:]
        parts = os.path.join(self.directory, given).split("/")
        return "/" + "/".join(part for part in parts if part not in ("", "."))

    async def run(self, step: "ContextStep", job: Job, sink: Sink) -> ExitReport:
        if self.is_gone:
            raise sandbox_gone()
        if self._has_stale_outputs:
            await collect_outputs(self._keeper, job, sink, discard=True)
        if job.files:
            await self._replace_inputs(job)
        self._has_stale_outputs = True
        report = await self._run_job(step, await self._interpreter_for(step, sink), job, sink)
        if report.stop is Stop.OUT_OF_MEMORY or self.is_gone:
            return report
        is_over_a_limit = report.stop is not None or (report.error and report.error.reason == "DISK_LIMIT")
        refusal = await collect_outputs(self._keeper, job, sink, discard=bool(is_over_a_limit))
        self._has_stale_outputs = False
        if refusal and not (report.stop or report.error or report.exit_code):
            return replace(report, error=refusal)
        return report

    async def _replace_inputs(self, job: Job) -> None:
        folder = self._keeper.jail.inputs
        for name in os.listdir(folder):
            await asyncio.to_thread(remove_tree, folder / name)
        for file in job.files:
            await write_input(file, folder)

    async def _interpreter_for(self, step: "ContextStep", sink: Sink) -> Interpreter:
        context = step.context
        if context.interpreter is not None:
            child = context.interpreter.child
            if child.is_alive:
                return context.interpreter
            step.state_lost = True
            why = child.cause.message if child.cause else "Its interpreter ended."
            sink.warn(Diagnostic("STATE_LOST", f"The context's variables were lost before this step. {why}"))
            self.contexts.reset(context)
        return await self.contexts.start(context)

    async def _run_job(
        self, step: "ContextStep", interpreter: Interpreter, job: Job, sink: Sink
    ) -> ExitReport:
        interpreter.is_running_a_job = True
        step.execution_count = step.context.count_step()
        run = InterpreterRun(self._keeper, interpreter, job, sink)
        try:
            with self._steps.tracking(job.run_id, run):
                return await run.run()
        finally:
            interpreter.is_running_a_job = False
            if step.context.interpreter is not interpreter:  # Its context was restarted meanwhile.
                step.state_lost = True
                interpreter.close()
            elif interpreter.child.is_alive:
                interpreter.stdout.keep()
                interpreter.stderr.keep()
            else:
                step.state_lost = True
                self.contexts.reset(step.context)

    async def close(self) -> None:
        self._keeper.close()
        self.contexts.close()
        with contextlib.suppress(OSError):
            await self._keeper.jail.kill_and_wait()
        await self.processes.close()


@dataclass(slots=True)
class ContextStep:
    """One step's use of a context. It takes the place of a backend, and notes what became of the state."""

    sandbox: StatefulSandbox
    context: Context
    name: str  # The backend's.
    uses_runner_memory: bool = False  # That is on the session's own account.
    state_lost: bool = False
    execution_count: int = 0

    def admit(self, job: Job) -> None:
        """Whatever could be refused was, when the session was opened."""

    async def run(self, job: Job, sink: Sink) -> ExitReport:
        return await self.sandbox.run(self, job, sink)
