"""envd's `Process` service: starting, watching, feeding and killing commands."""

import contextlib
import functools
import re
import time
from collections.abc import AsyncGenerator
from typing import Any

import msgspec
from google.protobuf.empty_pb2 import Empty
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from sealrun.runner.v1 import session_service_pb2 as pb
from sealrun_base.errors import ServiceError, invalid_field
from sealrun_base.settings import MIB
from sealrun_gateway.bodies import Bodies, parsed
from sealrun_gateway.e2b.access import Access, Body, Sandbox, decode
from sealrun_gateway.e2b.errors import E2bRoute, connect_error, for_connect, not_offered, refusing
from sealrun_gateway.e2b.options import Count
from sealrun_gateway.e2b.procedures import STREAM_TYPE, stream_error, unary
from sealrun_gateway.exchange import Stream
from sealrun_gateway.framing import frame, last_frame, only_message, read_frames

_SERVICE = "/process.Process"
_SIGNALS = {"SIGNAL_SIGKILL": "SIGKILL", "SIGNAL_SIGTERM": "SIGTERM"}
_KILL_SECONDS = 10


class _Program(msgspec.Struct):
    cmd: str
    args: list[str] = []
    envs: dict[str, str] = {}
    cwd: str = ""


class _Start(msgspec.Struct):
    process: _Program
    stdin: bool = True
    tag: str = ""
    pty: Any = None


class _Selector(msgspec.Struct):
    pid: Count


class _Input(msgspec.Struct):
    stdin: bytes = b""


class _AboutProcess(msgspec.Struct):
    process: _Selector
    input: _Input | None = None
    signal: str = ""


class _InputData(msgspec.Struct):
    input: _Input


class _InputEvent(msgspec.Struct):
    start: _AboutProcess | None = None
    data: _InputData | None = None


def _event(**event: object) -> bytes:
    return frame(msgspec.json.encode({"event": event}))  # Bytes become base64.


def _end(exit: pb.ProcessExit) -> bytes:
    status = f"signal: {exit.signal}" if exit.signal else f"exit status {exit.exit_code}"
    end = {"exitCode": exit.exit_code, "exited": not exit.signal, "status": status}
    return _event(end={**end, "error": status} if exit.exit_code else end)


def _timeout(request: Request) -> float | None:
    milliseconds = request.headers.get("connect-timeout-ms", "0")
    if not re.fullmatch(r"[0-9]{1,10}", milliseconds):
        raise invalid_field("Connect-Timeout-Ms", "must be a number of at most 10 digits")
    return int(milliseconds) / 1000 or None


async def _watch(
    sandbox: Sandbox, request: pb.WatchProcessRequest, timeout: float | None
) -> AsyncGenerator[bytes, None]:
    events = sandbox.caller.stream(
        "SessionService.WatchProcess", request, pb.WatchProcessResponse, timeout=timeout
    )
    try:
        async with contextlib.aclosing(events):
            await anext(events)  # The first is a heartbeat, which shows that the process exists.
            yield _event(start={"pid": request.pid})
            async for event in events:
                kind = event.WhichOneof("event")
                if kind in ("stdout", "stderr"):
                    yield _event(data={kind: getattr(event, kind)})
                elif kind == "skipped_bytes":
                    notice = f"sealrun: {event.skipped_bytes:,} bytes of output were left out.\n"
                    yield _event(data={"stderr": notice.encode()})
                elif kind == "exit":
                    yield _end(event.exit)
                else:
                    yield _event(keepalive={})
    except ServiceError as error:
        yield last_frame(for_connect(error))
    else:
        yield last_frame()


async def _kill(sandbox: Sandbox, pid: int, signal: str) -> None:
    request = pb.KillProcessRequest(session=sandbox.session, pid=pid, signal=signal)
    await sandbox.caller.call("SessionService.KillProcess", request, Empty, timeout=_KILL_SECONDS)


async def _run(
    sandbox: Sandbox, request: pb.StartProcessRequest, timeout: float | None
) -> AsyncGenerator[bytes, None]:
    """A command is killed at its time-out, but outlives a client that leaves before then."""
    began = time.monotonic()
    process = await sandbox.caller.call("SessionService.StartProcess", request, pb.Process)
    frames = _watch(sandbox, pb.WatchProcessRequest(session=sandbox.session, pid=process.pid), timeout)
    try:
        async with contextlib.aclosing(frames):
            async for each in frames:
                yield each
    finally:
        # The client's clock started before ours, so at its time-out it leaves a little early.
        if timeout is not None and time.monotonic() - began >= max(timeout - 1, timeout / 2):
            with contextlib.suppress(ServiceError):  # It may have ended, or its sandbox may have.
                await _kill(sandbox, process.pid, "SIGKILL")


async def _list(sandbox: Sandbox, asked: object) -> object:
    request = pb.ListProcessesRequest(session=sandbox.session)
    listed = await sandbox.caller.call("SessionService.ListProcesses", request, pb.ListProcessesResponse)
    return {
        "processes": [
            {
                "pid": each.pid,
                "tag": each.tag or None,
                "config": {"cmd": each.command[0], "args": each.command[1:], "cwd": each.working_directory},
            }
            for each in listed.processes
        ]
    }


async def _send_signal(sandbox: Sandbox, asked: _AboutProcess) -> object:
    if asked.signal not in _SIGNALS:
        raise invalid_field("signal", f"must be {' or '.join(_SIGNALS)}")
    await _kill(sandbox, asked.process.pid, _SIGNALS[asked.signal])
    return {}


async def _feed(sandbox: Sandbox, pid: int, data: bytes) -> None:
    for start in range(0, len(data) or 1, MIB):
        request = pb.FeedProcessRequest(session=sandbox.session, pid=pid, data=data[start : start + MIB])
        await sandbox.caller.call("SessionService.FeedProcess", request, Empty)


async def _send_input(sandbox: Sandbox, asked: _AboutProcess) -> object:
    await _feed(sandbox, asked.process.pid, asked.input.stdin if asked.input else b"")
    return {}


async def _close_stdin(sandbox: Sandbox, asked: _AboutProcess) -> object:
    request = pb.FeedProcessRequest(session=sandbox.session, pid=asked.process.pid, close=True)
    await sandbox.caller.call("SessionService.FeedProcess", request, Empty)
    return {}


class _Streams:
    def __init__(self, access: Access, bodies: Bodies) -> None:
        self._access = access
        self._bodies = bodies

    async def _message(self, request: Request, sandbox: Sandbox, kind: type[Body]) -> Body:
        body = only_message(await self._bodies.read(request, sandbox.caller.tenant))
        return await parsed(functools.partial(decode, kind), body)

    async def start(self, request: Request) -> Response:
        sandbox = await self._access.sandbox(request)
        asked = await self._message(request, sandbox, _Start)
        if asked.pty is not None:
            raise not_offered("terminals", "Use `commands.run`.")
        wanted = pb.StartProcessRequest(
            session=sandbox.session,
            command=[asked.process.cmd, *asked.process.args],
            environment=asked.process.envs,
            working_directory=asked.process.cwd,
            stdin=asked.stdin,
            tag=asked.tag,
        )
        return Stream(_run(sandbox, wanted, _timeout(request)), STREAM_TYPE)

    async def connect(self, request: Request) -> Response:
        sandbox = await self._access.sandbox(request)
        pid = (await self._message(request, sandbox, _AboutProcess)).process.pid
        wanted = pb.WatchProcessRequest(session=sandbox.session, pid=pid, only_new_output=True)
        return Stream(_watch(sandbox, wanted, _timeout(request)), STREAM_TYPE)

    async def stream_input(self, request: Request) -> Response:
        sandbox = await self._access.sandbox(request)
        pid = None
        async for message in read_frames(self._bodies.chunks(request), self._bodies.max_bytes):
            event = await parsed(functools.partial(decode, _InputEvent), message)
            if event.start is not None:
                pid = event.start.process.pid
            elif event.data is not None:
                if pid is None:
                    raise invalid_field("data", "must follow a `start` that names the process")
                await _feed(sandbox, pid, event.data.input.stdin)
        return Response(frame(b"{}") + last_frame(), media_type=STREAM_TYPE)


def routes(access: Access, bodies: Bodies) -> list[Route]:
    streams = _Streams(access, bodies)
    return [
        E2bRoute("POST", f"{_SERVICE}/Start", streams.start, stream_error),
        E2bRoute("POST", f"{_SERVICE}/Connect", streams.connect, stream_error),
        E2bRoute("POST", f"{_SERVICE}/StreamInput", streams.stream_input, stream_error),
        unary(access, f"{_SERVICE}/List", dict, _list),
        unary(access, f"{_SERVICE}/SendSignal", _AboutProcess, _send_signal),
        unary(access, f"{_SERVICE}/SendInput", _AboutProcess, _send_input),
        unary(access, f"{_SERVICE}/CloseStdin", _AboutProcess, _close_stdin),
        E2bRoute("POST", f"{_SERVICE}/Update", refusing(access.sandbox, "terminals"), connect_error),
    ]
