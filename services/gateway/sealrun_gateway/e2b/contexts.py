"""The interpreter's contexts, and the names of their languages."""

import msgspec
from google.protobuf.empty_pb2 import Empty
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from sealrun.runner.v1 import session_service_pb2 as pb
from sealrun.type.v1 import code_pb2
from sealrun.type.v1.code_pb2 import Language
from sealrun_base.errors import NotFound
from sealrun_gateway.e2b.access import HOME, Access, Sandbox
from sealrun_gateway.e2b.errors import E2bRoute, interpreter_error, is_gone, not_offered

_NAMES = {
    code_pb2.LANGUAGE_PYTHON: "python",
    code_pb2.LANGUAGE_JAVASCRIPT: "javascript",
    code_pb2.LANGUAGE_TYPESCRIPT: "typescript",
    code_pb2.LANGUAGE_SHELL: "bash",
}
_LANGUAGES = {
    **{name: language for language, name in _NAMES.items()},
    "js": code_pb2.LANGUAGE_JAVASCRIPT,
    "ts": code_pb2.LANGUAGE_TYPESCRIPT,
}
# E2B lists these from the start, while a session makes them when they are first used.
_ALWAYS_THERE = {
    name: pb.Context(id=name, language=_LANGUAGES[name], working_directory=HOME)
    for name in ("python", "javascript")
}


class _NewContext(msgspec.Struct):
    language: str | None = None
    cwd: str | None = None


def language_named(name: str | None) -> Language.ValueType:
    name = (name or "python").strip().lower()
    if name not in _LANGUAGES:
        raise not_offered(f"the language {name[:40]!r}", "It runs python, javascript, typescript and bash.")
    return _LANGUAGES[name]


async def _contexts(sandbox: Sandbox) -> dict[str, pb.Context]:
    request = pb.ListContextsRequest(session=sandbox.session)
    listed = await sandbox.caller.call("SessionService.ListContexts", request, pb.ListContextsResponse)
    return {**_ALWAYS_THERE, **{each.id: each for each in listed.contexts}}


async def find_context(sandbox: Sandbox, id: str) -> pb.Context:
    context = (await _contexts(sandbox)).get(id)
    if context is None:
        raise NotFound("CONTEXT_NOT_FOUND", f"There is no context {id[:80]!r}.")
    return context


def _description(context: pb.Context) -> dict[str, str]:
    return {"id": context.id, "language": _NAMES[context.language], "cwd": context.working_directory}


class _Contexts:
    def __init__(self, access: Access) -> None:
        self._access = access

    async def create(self, request: Request) -> Response:
        sandbox = await self._access.sandbox(request)
        asked = await self._access.body(request, sandbox.caller, _NewContext)
        wanted = pb.CreateContextRequest(
            session=sandbox.session,
            language=language_named(asked.language),
            working_directory=asked.cwd or "",
        )
        context = await sandbox.caller.call("SessionService.CreateContext", wanted, pb.Context)
        return JSONResponse(_description(context))

    async def list(self, request: Request) -> Response:
        contexts = await _contexts(await self._access.sandbox(request))
        return JSONResponse([_description(each) for each in contexts.values()])

    async def restart(self, request: Request) -> Response:
        return await self._end(request, "RestartContext", pb.RestartContextRequest, pb.Context)

    async def remove(self, request: Request) -> Response:
        return await self._end(request, "DeleteContext", pb.DeleteContextRequest, Empty)

    async def _end(
        self,
        request: Request,
        method: str,
        kind: type[pb.RestartContextRequest | pb.DeleteContextRequest],
        reply: type[pb.Context | Empty],
    ) -> Response:
        sandbox = await self._access.sandbox(request)
        id = request.path_params["id"]
        try:
            await sandbox.caller.call(
                f"SessionService.{method}", kind(session=sandbox.session, context=id), reply
            )
        except NotFound as error:
            if is_gone(error) or id not in _ALWAYS_THERE:
                raise
        return JSONResponse(None)


def routes(access: Access) -> list[Route]:
    contexts = _Contexts(access)
    return [
        E2bRoute("POST", "/contexts", contexts.create, interpreter_error),
        E2bRoute("GET", "/contexts", contexts.list, interpreter_error),
        E2bRoute("POST", "/contexts/{id}/restart", contexts.restart, interpreter_error),
        E2bRoute("DELETE", "/contexts/{id}", contexts.remove, interpreter_error),
    ]
