"""Makes the runner's admission from its settings, and describes a job to it."""

from sealrun_base.ledger import Ledger
from sealrun_runner.backends.usage import Sandboxes
from sealrun_runner.model.job import Job
from sealrun_runner.model.step import Step
from sealrun_runner.settings import RunnerSettings
from sealrun_runner.tenancy.admission.budget import default_memory_budget, usable_memory_bytes
from sealrun_runner.tenancy.admission.resources import Demand, Resources
from sealrun_runner.tenancy.admission.slots import Admission

_BUDGET_FOR_EACH_REQUEST_BYTE = 16  # A request costs four times its size, so this allows them a quarter.


def open_admission(settings: RunnerSettings, sandboxes: Sandboxes, ledger: Ledger) -> Admission:
    budget = settings.memory_budget_bytes or default_memory_budget(usable_memory_bytes(), ledger.workers)
    queued_bytes = max(settings.max_queued_bytes, settings.max_request_bytes)
    return Admission(
        settings.max_running_steps,
        settings.max_queued_steps,
        settings.max_queue_seconds,
        max_held_bytes=max(queued_bytes, budget // _BUDGET_FOR_EACH_REQUEST_BYTE),
        max_queued_bytes=queued_bytes,
        resources=Resources(sandboxes, budget, settings.max_busy_steps, ledger),
        ledger=ledger,
    )


def demand_of(step: Step, job: Job, *, is_local: bool) -> Demand:
    return Demand(
        run_id=job.run_id,
        time_limit=job.limits.timeout,
        memory_limit=job.limits.memory_bytes if is_local else 0,
        sets_memory_limit=bool(step.message.limits.memory_bytes),
        request_bytes=step.size_bytes,
    )
