"""The third stage chooses the backend that will run a step, and gets the image that it needs there."""

from typing import NamedTuple

from sealrun.builder.v1.builder_pb2 import ResolveRequest
from sealrun_runner.backends.interface import Backend
from sealrun_runner.backends.routing import Backends
from sealrun_runner.model.job import Image
from sealrun_runner.model.runtimes import RUNTIMES
from sealrun_runner.steps.images import Images
from sealrun_runner.steps.stages.compile import CompiledStep
from sealrun_runner.steps.stages.context import RunContext


class Placement(NamedTuple):
    backend: Backend
    image: Image


class PlaceStage:
    def __init__(self, backends: Backends, images: Images) -> None:
        self._backends = backends
        self._images = images

    async def place(self, context: RunContext, compiled: CompiledStep) -> Placement:
        """This waits for the image to be built, if the step allows that."""
        if context.session is not None and not RUNTIMES[compiled.runtime].in_isolate:
            return Placement(context.session.backend, context.session.image)
        message = context.step.message
        backend = await self._backends.for_runtime(compiled.runtime, context.tenant_settings.backend)
        wanted = ResolveRequest(
            language=context.step.language,
            sandbox=message.sandbox,
            dependencies=message.dependencies,
            imports=compiled.response.imports,
            uses=compiled.response.uses,
            wait=message.wait_for_sandbox,
            runtime_version=message.runtime_version,
            npm_lock=context.step.npm_lock,
        )
        holding = self._images.use(context.call, wanted, backend, context.emit)
        return Placement(backend, await context.cleanup.enter_async_context(holding))
