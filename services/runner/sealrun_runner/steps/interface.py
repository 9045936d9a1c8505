"""The one interface through which servicers, tools and agents run a step."""

from typing import Protocol

from sealrun_base.identity import Call
from sealrun_runner.model.events import Emit
from sealrun_runner.model.step import Step


class Steps(Protocol):
    """`Pipeline` does the work. Forwarding, idempotency and admission wrap it, as stacked in `main.py`."""

    async def run(self, call: Call, step: Step, emit: Emit) -> None:
        """Emit all of a run's events, with its outcome last.

        A step that fails is an outcome too. A `ServiceError` means that the step was refused, or that we
        failed. Cancelling the call stops the step, unless it has a `request_id`.
        """
