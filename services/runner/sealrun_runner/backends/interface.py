"""What the rest of the runner knows of a backend."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from sealrun.builder.v1 import builder_pb2
from sealrun_runner.model.job import Check, ExitReport, Image, Job, Sink


class ImageSource(Protocol):
    """The image that one step or session needs, before any backend has it."""

    @property
    def imports(self) -> Sequence[str]:
        """What the step imports. A session has none as it opens, since its steps aren't known yet."""

    async def resolve(self, backend: str, *, verify: bool = False) -> builder_pb2.Image:
        """Have the builder name a ready image for that backend. `verify` has it rebuild a damaged one."""


class JobRunner(Protocol):
    """What runs a step's job: a backend, or a context in a stateful session's sandbox."""

    name: str  # It labels metrics and capabilities. No caller decides anything by it.
    uses_runner_memory: bool  # Whether its steps count against this runner's memory budget.

    def admit(self, job: Job) -> None:
        """Raise FailedPrecondition if the job asks for what can't be enforced here."""

    async def run(self, job: Job, sink: Sink) -> ExitReport: ...


class Backend(JobRunner, Protocol):
    @property
    def checks(self) -> Sequence[Check]:
        """What it proved at start-up."""

    def open_image(self, source: ImageSource) -> AbstractAsyncContextManager[Image]:
        """Get an image for this backend's jobs, and keep it usable until the context ends."""

    async def run(self, job: Job, sink: Sink) -> ExitReport:
        """Run the job in a fresh sandbox.

        However this ends, even cancelled, the step can affect nothing afterwards: the sink isn't called
        again, its host calls have ended, its network is closed, and its files are never read again.

        In a session its processes are also gone, so the next step has the files to itself. Outside one, the
        backend doesn't wait for that, since freeing a process's memory can take longer than a short step
        did. It kills them unasked, within milliseconds, whatever the step claimed about its own end.

        A provider's machine that can't be reached is the exception: it runs until its lease ends.

        The step's own faults are an `ExitReport` or `StepFailed`; the backend's are a `ServiceError`.
        """

    async def end_session(self, session: str) -> None:
        """Delete what the session's steps left. None of them is running."""
