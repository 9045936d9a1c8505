"""BuilderService."""

from collections.abc import AsyncIterator
from typing import Any

from sealrun.builder.v1 import builder_pb2
from sealrun.type.v1.code_pb2 import LANGUAGE_PYTHON, LANGUAGE_SHELL
from sealrun_builder.settings import BuilderSettings
from sealrun_builder.spec import Ecosystem, parse_spec
from sealrun_common.errors import NotFound, Unimplemented
from sealrun_common.identity import Call, Scope
from sealrun_common.images.layout import DEFAULT_IMAGE_ID
from sealrun_common.rpc.servicer import Servicer, requires


class BuilderServicer(Servicer):
    descriptor = builder_pb2.DESCRIPTOR.services_by_name["BuilderService"]

    def __init__(self, settings: BuilderSettings) -> None:
        self._settings = settings

    @requires(Scope.RUNNER)
    async def Resolve(
        self, request: builder_pb2.ResolveRequest, call: Call
    ) -> AsyncIterator[builder_pb2.ResolveResponse]:
        pip = request.language in (LANGUAGE_PYTHON, LANGUAGE_SHELL)
        spec = parse_spec(self._settings, Ecosystem.PIP if pip else Ecosystem.NPM, request.dependencies)
        if request.sandbox:
            raise NotFound("SANDBOX_NOT_FOUND", "There is no such sandbox.")
        if spec:
            raise Unimplemented("NO_BUILDS", "This builder has only the default image.")
        image = builder_pb2.Image(id=DEFAULT_IMAGE_ID)
        image.cache_ttl.FromSeconds(30)
        yield builder_pb2.ResolveResponse(image=image)

    def handler(self, name: str) -> Any:
        return super().handler(name if name == "Resolve" else "_refuse")

    @requires()
    def _refuse(self, request: object, call: Call) -> None:
        raise Unimplemented("NO_BUILDS", "This builder has only the default image.")
