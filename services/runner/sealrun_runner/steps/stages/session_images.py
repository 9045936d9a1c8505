"""Gives a session's step what it imports, as a lone step would get it, on top of the session's own image."""

from sealrun.builder.v1.builder_pb2 import ResolveRequest
from sealrun.type.v1 import code_pb2
from sealrun.type.v1.uses_pb2 import Uses
from sealrun_base.errors import NotFound
from sealrun_base.runtime_versions import NODE_VERSIONS
from sealrun_runner.backends.sessions import SessionHost
from sealrun_runner.model.job import Image
from sealrun_runner.model.runtimes import Runtime
from sealrun_runner.steps.images import Images
from sealrun_runner.steps.sessions import Session
from sealrun_runner.steps.stages.compile import CompiledStep
from sealrun_runner.steps.stages.context import RunContext

_NODE_LANGUAGES = (code_pb2.LANGUAGE_JAVASCRIPT, code_pb2.LANGUAGE_TYPESCRIPT)
_MAX_REMEMBERED_MODULES = 500


def _request_for(session: Session, language: code_pb2.Language.ValueType) -> ResolveRequest:
    """What the session was opened with, as far as it bears on a step in this language."""
    opened = session.wanted
    request = ResolveRequest(language=language, wait=True)
    is_node = language in _NODE_LANGUAGES
    is_shell = language == code_pb2.LANGUAGE_SHELL
    session_is_node = opened.language in _NODE_LANGUAGES
    if is_shell or is_node == session_is_node:
        request.sandbox = opened.sandbox
        if not (is_shell and session_is_node):  # For Bash, the builder takes dependencies to be pip's.
            request.dependencies.extend(opened.dependencies)
    if is_shell or is_node == (opened.runtime_version in NODE_VERSIONS):
        request.runtime_version = opened.runtime_version
    return request


async def _needs_of(session: Session, host: SessionHost, compiled: CompiledStep) -> tuple[list[str], Uses]:
    """The step's imports and uses, without what the session has installed itself."""
    imports = list(compiled.response.imports)
    uses = Uses()
    uses.CopyFrom(compiled.response.uses)
    if compiled.runtime is Runtime.NODE:
        own = await host.installed(session.id, compiled.runtime, imports)
        return [each for each in imports if each not in own], uses
    modules = set(uses.modules)
    optional = set(uses.optional_modules)
    if compiled.runtime is Runtime.PYTHON and modules:
        # An interpreter keeps what it has imported, so later packages must be resolved together with that.
        modules |= session.imported
        optional -= session.imported
    modules -= await host.installed(session.id, compiled.runtime, modules)
    uses.modules[:] = sorted(modules)
    uses.optional_modules[:] = sorted(optional & modules)
    return sorted({module.partition(".")[0] for module in modules}), uses


async def image_for_step(
    images: Images, session: Session, context: RunContext, compiled: CompiledStep
) -> Image:
    host = session.backend
    if not isinstance(host, SessionHost):  # A provider's machine is made once, from the session's image.
        return session.image
    imports, uses = await _needs_of(session, host, compiled)
    image = session.image
    if imports or uses.ListFields():
        wanted = _request_for(session, context.step.language)
        wanted.imports.extend(imports)
        wanted.uses.CopyFrom(uses)
        enter = context.cleanup.enter_async_context
        try:
            image = await enter(images.use(context.call, wanted, session.backend, context.emit))
        except NotFound:
            if not wanted.sandbox:
                raise
            wanted.ClearField("sandbox")  # It was deleted, and the session lives on with its image.
            image = await enter(images.use(context.call, wanted, session.backend, context.emit))
    if session.sandbox is None:
        return host.combine(session.image, image)
    await session.sandbox.packages.add(image.layout)
    if compiled.runtime is Runtime.PYTHON and len(session.imported) < _MAX_REMEMBERED_MODULES:
        session.imported |= set(uses.modules) - set(uses.optional_modules)
    return Image(session.sandbox.packages.layout)
