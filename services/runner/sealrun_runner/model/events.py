"""Where a run sends its events."""

from typing import Protocol

from sealrun.runner.v1.runner_pb2 import ExecuteResponse


class Emit(Protocol):
    """Takes one event. It waits while the reader is behind, which slows the step down."""

    async def __call__(self, event: ExecuteResponse, /) -> None: ...
