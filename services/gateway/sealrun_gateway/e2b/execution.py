"""`run_code`: a step in the sandbox's session, with its events as lines of JSON."""

import contextlib
import time
from collections.abc import AsyncGenerator, Iterator

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from sealrun.runner.v1 import outcome_pb2
from sealrun.runner.v1.outcome_pb2 import Outcome
from sealrun.runner.v1.runner_pb2 import ExecuteRequest, ExecuteResponse
from sealrun.runner.v1.session_service_pb2 import GetSessionRequest, Session
from sealrun.runner.v1.step_pb2 import Step
from sealrun.type.v1.code_pb2 import DIALECT_SCRIPT
from sealrun_base.errors import ServiceError, invalid_field
from sealrun_gateway.e2b.access import Access, Sandbox
from sealrun_gateway.e2b.contexts import find_context, language_named
from sealrun_gateway.e2b.errors import E2bRoute, interpreter_error, is_gone
from sealrun_gateway.e2b.results import line, result_line
from sealrun_gateway.exchange import Stream

_STATE_LOST = "The context's interpreter ended, so the variables of earlier calls are gone."


class _Execution(msgspec.Struct):
    code: str
    context_id: str | None = None
    language: str | None = None
    env_vars: dict[str, str] | None = None


async def _step(sandbox: Sandbox, asked: _Execution) -> Step:
    """In the script dialect, nothing in the code is a placeholder or a reference."""
    step = Step(session=sandbox.session, dialect=DIALECT_SCRIPT, code=asked.code, environment=asked.env_vars)
    if not asked.context_id:
        step.language = language_named(asked.language)
    elif asked.language:
        raise invalid_field("language", "can't be given together with `context_id`")
    else:
        context = await find_context(sandbox, asked.context_id)
        step.context = context.id
        step.language = context.language
    return step


def _log(stream: str, text: str) -> bytes:
    return line(stream, text=text, timestamp=time.time_ns())


def _ending(outcome: Outcome) -> Iterator[bytes]:
    # E2B has no warnings, so those that say that something is missing go to stderr.
    for warning in outcome.warnings:
        if warning.reason.endswith("_TRUNCATED"):
            yield _log("stderr", f"sealrun: {warning.message}\n")
    if outcome.state_lost:
        yield _log("stderr", f"sealrun: {_STATE_LOST}\n")
    if outcome.status != outcome_pb2.STATUS_SUCCEEDED:
        error = outcome.error
        name = error.type or error.reason
        yield line(
            "error", name=name, value=error.message, traceback=error.stack or f"{name}: {error.message}"
        )
    if outcome.execution_count:
        yield line("number_of_executions", execution_count=outcome.execution_count)


async def _outcome_lines(sandbox: Sandbox, outcome: Outcome) -> AsyncGenerator[bytes, None]:
    if outcome.status == outcome_pb2.STATUS_CANCELLED:
        # This raises if the sandbox was killed.
        await sandbox.caller.call(
            "SessionService.GetSession", GetSessionRequest(session=sandbox.session), Session
        )
    for display in outcome.displays:
        yield await result_line(sandbox.caller, display)
    yield b"".join([*_ending(outcome), line("end_of_execution")])


async def _lines(sandbox: Sandbox, step: Step) -> AsyncGenerator[bytes, None]:
    events = sandbox.caller.stream("RunnerService.Execute", ExecuteRequest(step=step), ExecuteResponse)
    has_begun = False
    try:
        async with contextlib.aclosing(events):
            async for event in events:
                has_begun = True
                kind = event.WhichOneof("event")
                if kind in ("stdout", "stderr"):
                    yield _log(kind, getattr(event, kind))
                elif kind == "outcome":
                    async for each in _outcome_lines(sandbox, event.outcome):
                        yield each
                else:
                    yield line("keepalive")
    except ServiceError as error:
        # The SDKs learn that a sandbox died under their code from a connection that is cut.
        if not has_begun or is_gone(error):
            raise
        yield line("error", name=error.reason, value=error.message, traceback="") + line("end_of_execution")


def routes(access: Access) -> list[Route]:
    async def execute(request: Request) -> Response:
        sandbox = await access.sandbox(request)
        step = await _step(sandbox, await access.body(request, sandbox.caller, _Execution))
        return Stream(_lines(sandbox, step), "application/json")

    return [E2bRoute("POST", "/execute", execute, interpreter_error)]
