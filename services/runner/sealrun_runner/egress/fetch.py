"""The runner's half of the isolate's `fetch`. `isolate/transfer.js` is the other.

A step starts a transfer, may write its request's body, reads its response's body, and may cancel it. Each of
those is one call. Bodies pass through small buffers, so a side that is slow holds the other back.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from sealrun_net.errors import NetworkError
from sealrun_net.http import Headers, has_body, header, make_request
from sealrun_runner.egress.client import MAX_REDIRECTS, REDIRECTS, HttpClient, Url
from sealrun_runner.egress.codings import Chunks, can_decode, decoded, has_large_window
from sealrun_runner.egress.fetch_request import Request, WholeBody
from sealrun_runner.egress.pipe import Pipe
from sealrun_runner.egress.routes import Router
from sealrun_runner.egress.seals import Seals
from sealrun_runner.model.job import HostCallError

Answer = tuple[dict[str, Any], bytes]

# The Brotli and zstd bodies that one step may have open. The isolate leaves no more than 16 bodies paused.
_MAX_LARGE_WINDOWS = 20


class _Start(msgspec.Struct, tag_field="action", tag="start"):
    id: int
    url: str
    method: str = "GET"
    redirect: Literal["follow", "manual", "error"] = "follow"
    headers: list[tuple[str, str]] = []
    streams_body: bool = False


class _Write(msgspec.Struct, tag_field="action", tag="write"):
    id: int
    done: bool


class _Read(msgspec.Struct, tag_field="action", tag="read"):
    id: int


class _Cancel(msgspec.Struct, tag_field="action", tag="cancel"):
    id: int


@dataclass(frozen=True, slots=True)
class _Response:
    status: int
    reason: bytes
    headers: Headers
    chunks: Chunks

    def head(self, request: Request, redirected: bool) -> dict[str, Any]:
        return {
            "status": self.status,
            "statusText": self.reason.decode("latin-1"),
            "headers": [[name.decode("latin-1"), value.decode("latin-1")] for name, value in self.headers],
            "url": str(request.url),
            "redirected": redirected,
            "has_body": has_body(request.method, self.status) and self.status != 205,
        }


@dataclass(slots=True)
class _Transfer:
    upload: WholeBody | Pipe | None
    download: Pipe = field(default_factory=Pipe)
    head: dict[str, Any] | None = None
    is_answered: asyncio.Event = field(default_factory=asyncio.Event)  # With a head, or with an error.
    has_slot: bool = False
    task: asyncio.Task[None] | None = None


def _request(start: _Start, body: bytes) -> Request:
    if start.method.upper() in ("CONNECT", "TRACE", "TRACK"):
        raise NetworkError(f"The method {start.method} isn't supported.")
    try:
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in start.headers]
    except UnicodeEncodeError:
        raise NetworkError("A header can hold only Latin-1 text.") from None
    upload: WholeBody | Pipe | None = WholeBody(body) if body else None
    if start.streams_body:
        upload = Pipe()
    return Request(start.method.encode(), Url.parse(start.url), headers, upload)


class Fetcher:
    """Serves one run's calls, until `close`. An error's name is the `code` that Node would give its cause."""

    def __init__(self, tenant: str, router: Router, seals: Seals, client: HttpClient, max_open: int) -> None:
        self._tenant = tenant
        self._router = router
        self._seals = seals
        self._client = client
        self._transfers: dict[int, _Transfer] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._slots = asyncio.Semaphore(max_open)
        self._windows = asyncio.Semaphore(_MAX_LARGE_WINDOWS)

    async def __call__(self, arguments: dict[str, Any], body: bytes) -> Answer:
        try:
            match call := msgspec.convert(arguments, _Start | _Write | _Read | _Cancel):
                case _Start():
                    return await self._start(call, body)
                case _Write():
                    return await self._write(call, body)
                case _Read():
                    return await self._read(call.id)
                case _:
                    self._forget(call.id)
                    return {}, b""
        except msgspec.ValidationError as error:
            raise HostCallError("Error", str(error)) from None
        except NetworkError as error:
            raise HostCallError(error.code or "Error", str(error)) from None

    async def close(self) -> None:
        for number in list(self._transfers):
            self._forget(number)
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def _start(self, start: _Start, body: bytes) -> Answer:
        """The response's head, and as much of its body as came with that."""
        self._forget(start.id)
        request = _request(start, body)
        transfer = self._transfers[start.id] = _Transfer(request.body)
        transfer.task = asyncio.create_task(self._run(transfer, request, start.redirect))
        self._tasks.add(transfer.task)
        transfer.task.add_done_callback(self._tasks.discard)
        try:
            await transfer.is_answered.wait()
        except asyncio.CancelledError:
            self._forget(start.id)
            raise
        if transfer.head is None:
            return await self._read(start.id)  # This raises the error.
        data = transfer.download.take()
        return {**transfer.head, "done": self._is_done(start.id, transfer)}, data

    async def _write(self, write: _Write, data: bytes) -> Answer:
        transfer = self._transfers.get(write.id)
        if transfer is None or not isinstance(transfer.upload, Pipe):
            return {"wanted": False}, b""
        await transfer.upload.write(data)
        is_wanted = not transfer.upload.is_closed
        if write.done:
            transfer.upload.close()
        return {"wanted": is_wanted}, b""

    async def _read(self, number: int) -> Answer:
        if (transfer := self._transfers.get(number)) is None:
            raise NetworkError("The request was cancelled.")
        try:
            data = await transfer.download.read()
        except NetworkError:
            self._forget(number)
            raise
        return {"done": self._is_done(number, transfer)}, data

    def _is_done(self, number: int, transfer: _Transfer) -> bool:
        if transfer.download.is_finished:
            self._forget(number)
        return transfer.download.is_finished

    def _forget(self, number: int) -> None:
        """A transfer keeps its slot until now, because until now it may hold a buffer."""
        if (transfer := self._transfers.pop(number, None)) is None:
            return
        if transfer.task:
            transfer.task.cancel()
        if transfer.has_slot:
            self._slots.release()
        _end(transfer, NetworkError("The request was cancelled."))

    async def _run(self, transfer: _Transfer, request: Request, redirect: str) -> None:
        try:
            transfer.has_slot = await self._slots.acquire()
            await self._follow(transfer, request, redirect)
            _end(transfer)
        except NetworkError as error:
            _end(transfer, error)
        except Exception as error:  # The step must not wait for ever, nor see what the text may quote.
            _end(transfer, NetworkError(f"The runner met a {type(error).__name__}."))

    async def _follow(self, transfer: _Transfer, request: Request, redirect: str) -> None:
        for hops in range(MAX_REDIRECTS + 1):
            async with self._send(request) as response:
                location = header(response.headers, b"location")
                if response.status not in REDIRECTS or not location or redirect == "manual":
                    await self._deliver(transfer, response.head(request, redirected=hops > 0), response)
                    return
                if header(response.headers, b"content-length") == b"0":
                    await anext(response.chunks, None)  # With its end read, the connection can be used again.
            if redirect == "error":
                raise NetworkError(f"{request.url.host} answered with a redirect, and `redirect` is 'error'.")
            request = request.redirected(response.status, location)
        raise NetworkError(f"There were over {MAX_REDIRECTS} redirects, the last to {request.url.host}.")

    async def _deliver(self, transfer: _Transfer, head: dict[str, Any], response: _Response) -> None:
        if transfer.upload:
            transfer.upload.close()
        transfer.head = head
        transfer.is_answered.set()
        coding = header(response.headers, b"content-encoding")
        async with self._windows if has_large_window(coding) else contextlib.nullcontext():
            async for chunk in response.chunks:
                if head["has_body"]:
                    await transfer.download.write(chunk)

    @contextlib.asynccontextmanager
    async def _send(self, request: Request) -> AsyncIterator[_Response]:
        url = request.url
        seals = self._seals
        record = self._router.record
        head = make_request(request.method, url.target.encode(), request.wire_headers())
        route = await self._router.route(url.host, url.port)
        head = seals.fill(head, route, secure=url.secure)
        exchange = self._client.exchange(
            self._tenant, route, head, request.body or b"", secure=url.secure, record=record
        )
        async with exchange as (response, chunks):
            status = response.status_code
            reason = response.reason
            headers = list(response.headers)
            coding = header(headers, b"content-encoding")
            chunks = decoded(chunks, coding, forgives_cut=True)
            if not seals.cover(route):
                yield _Response(status, reason, headers, chunks)
                return
            if not can_decode(coding):
                raise NetworkError(f"{route} answered in an encoding in which no secret could be masked.")
            await seals.prepare_masking()
            yield _Response(status, seals.mask(reason), seals.mask_headers(headers), seals.mask_body(chunks))


def _end(transfer: _Transfer, error: NetworkError | None = None) -> None:
    if transfer.upload:
        transfer.upload.close()
    transfer.download.close(error)
    transfer.is_answered.set()
