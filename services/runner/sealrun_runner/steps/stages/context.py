"""What the stages of one run share."""

from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from sealrun.runner.v1 import outcome_pb2 as pb
from sealrun.secrets.v1.access_pb2 import TenantSettings
from sealrun_base.identity import Call
from sealrun_runner.buffers.spool import Spools
from sealrun_runner.masking.masker import Masker
from sealrun_runner.model.events import Emit
from sealrun_runner.model.held_secrets import HeldSecret
from sealrun_runner.model.job import Diagnostic
from sealrun_runner.model.step import Step
from sealrun_runner.output.errors import ErrorFormatter
from sealrun_runner.runs.active import ActiveRun
from sealrun_runner.steps.sessions import Session


@dataclass(slots=True, kw_only=True, repr=False)
class RunContext:
    call: Call
    step: Step
    tenant_settings: TenantSettings
    run: ActiveRun
    emit: Emit
    spools: Spools
    outcome: pb.Outcome  # It says that the step succeeded until a stage says otherwise.
    # Whatever the run holds until it ends: its turn in a session, its image and its network.
    cleanup: AsyncExitStack = field(default_factory=AsyncExitStack)
    session: Session | None = None
    # The compile stage sets these two, since it is the first to learn of any secret.
    held_secrets: list[HeldSecret] = field(default_factory=list)
    masker: Masker = field(default_factory=Masker)

    def fail(self, status: pb.Status.ValueType, error: pb.StepError) -> None:
        self.outcome.status = status
        self.outcome.error.CopyFrom(error)

    def warn(self, warning: Diagnostic) -> None:
        self.outcome.warnings.append(ErrorFormatter(self.masker).warning(warning))
