"""What a backend can do for sessions beyond keeping their files. A provider's machines do none of it."""

from collections.abc import Collection
from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable

from sealrun_runner.backends.jail.stateful.sandbox import SandboxSpec, StatefulSandbox
from sealrun_runner.model.job import Image
from sealrun_runner.model.runtimes import Runtime


@runtime_checkable
class SessionHost(Protocol):
    def open_sandbox(self, image: Image, spec: SandboxSpec) -> AbstractAsyncContextManager[StatefulSandbox]:
        """Start the sandbox of a stateful session. Admission measures it by the session's id."""

    async def installed(self, session: str, runtime: Runtime, imports: Collection[str]) -> set[str]:
        """Those of a step's imports that the session's own files provide."""

    def combine(self, session_image: Image, step_image: Image) -> Image:
        """The image for a step that needs more than its session's. Both must stay open while it is used."""
