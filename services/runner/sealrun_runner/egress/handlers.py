"""The far half of a jailed step's connection: passed through untouched, or opened to fill in seals."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator

import h11

from sealrun_base.settings import MIB
from sealrun_net.certificates import Authority
from sealrun_net.dialer import Dialer, Route
from sealrun_net.errors import HungUp, NetworkError
from sealrun_net.http import HttpConnection, has_body, header, make_request, without
from sealrun_net.streams import Stream, TlsStream, join
from sealrun_runner.egress.codings import can_decode, decoded
from sealrun_runner.egress.record import NetworkRecord
from sealrun_runner.egress.seals import Seals

_TLS_HANDSHAKE = b"\x16\x03"
_REQUEST_LINE = re.compile(rb"[A-Z-]{3,20} [!-~]+ HTTP/1\.[01]\r?\n")
_UNFINISHED = re.compile(rb"\x16|[A-Z-]{1,20}( [!-~]*( [HTP/1.0]{0,8}\r?)?)?")
_MAX_OPENING_BYTES = 64 * 1024
_OPENING_SECONDS = 1  # For the rest of what may be a request's first line.
_MAX_WHOLE_BYTES = MIB  # A body up to this size keeps a Content-Length, which masking may change.


class PassThroughHandler:
    def __init__(self, upstream: Stream) -> None:
        self._upstream = upstream

    async def serve(self, step: Stream) -> None:
        await join(step, self._upstream)

    def close(self) -> None:
        self._upstream.close()


async def _peek(stream: Stream) -> bytes:
    data = await stream.receive()
    stream.put_back(data)
    return data


async def _opening(step: Stream, upstream: Stream | None) -> bytes:
    """The step's first bytes, which stay unread. Empty if the server speaks first."""
    if upstream and step.is_quiet():
        peeks = [asyncio.create_task(_peek(each)) for each in (step, upstream)]
        try:
            await asyncio.wait(peeks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in peeks:
                each.cancel()
            spoken, _ = await asyncio.gather(*peeks, return_exceptions=True)
        if not isinstance(spoken, bytes):
            return b""
    data = await step.receive()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_OPENING_SECONDS):
            while (
                len(data) < _MAX_OPENING_BYTES
                and _UNFINISHED.fullmatch(data)
                and (more := await step.receive())
            ):
                data += more
    step.put_back(data)
    return data


class SealedHostHandler:
    """To a host that one of the run's sealed secrets may go to."""

    def __init__(
        self,
        upstream: Stream,
        route: Route,
        seals: Seals,
        dialer: Dialer,
        authority: Authority,
        record: NetworkRecord,
    ) -> None:
        self._upstream, self._route, self._seals = upstream, route, seals
        self._dialer, self._authority, self._record = dialer, authority, record
        self._secure = False

    def close(self) -> None:
        self._upstream.close()

    async def serve(self, step: Stream) -> None:
        await self._seals.prepare_masking()
        with contextlib.suppress(OSError):
            opening = await _opening(step, self._upstream)
            if opening.startswith(_TLS_HANDSHAKE):
                self._secure = True
                step = TlsStream(step, self._authority.server_context(self._route.host))
                await step.handshake()
                try:
                    self._upstream = await self._dialer.secure(self._upstream, self._route.host)
                except NetworkError as error:
                    await self._turn_away(step, error)
                    return
                opening = await _opening(step, self._upstream)
            if _REQUEST_LINE.match(opening):
                await self._relay_requests(HttpConnection(step, h11.SERVER, "the step"))
                await step.send_end()
            else:
                await join(step, self._upstream, self._seals.blot)

    async def _turn_away(self, step: Stream, error: NetworkError) -> None:
        self._record.warn("NETWORK_FAILED", str(error))
        if _REQUEST_LINE.match(await _opening(step, None)):
            client = HttpConnection(step, h11.SERVER, "the step")
            with contextlib.suppress(NetworkError):
                await client.next()
            await client.explain(502, str(error))

    async def _relay_requests(self, client: HttpConnection) -> None:
        server = HttpConnection(self._upstream, h11.CLIENT, str(self._route))
        try:
            while isinstance(request := await client.next(), h11.Request):
                if await self._exchange(client, server, request):
                    await join(client.detach(), server.detach(), self._seals.blot)
                if not (client.recycle() and server.recycle()):
                    return
                # If the server hangs up between requests, the step must see that, as it would have.
                if client.is_quiet() and not await _opening(client.stream, server.stream):
                    return
        except HungUp:
            client.abandon()
        except NetworkError as error:
            self._record.warn("NETWORK_FAILED", str(error))
            await client.explain(502, str(error))

    def _outgoing(self, request: h11.Request) -> h11.Request:
        """Asks for a reply that can be masked: not compressed, and in no other protocol but WebSocket."""
        if request.method == b"CONNECT":
            raise NetworkError(f"{self._route} is a sealed secret's host, so it can't serve as a proxy.")
        dropped = [b"accept-encoding", b"sec-websocket-extensions"]
        if header(request.headers, b"upgrade").lower() != b"websocket":
            dropped += (b"upgrade", b"http2-settings")
        if header(request.headers, b"transfer-encoding"):  # Two framings could be read in two ways.
            dropped.append(b"content-length")
        headers = [*without(request.headers.raw_items(), dropped), (b"Accept-Encoding", b"identity")]
        if not header(headers, b"host"):  # HTTP/1.0.
            headers.insert(0, (b"Host", str(self._route).encode()))
        request = make_request(request.method, request.target, headers)
        return self._seals.fill(request, self._route, secure=self._secure)

    async def _exchange(self, client: HttpConnection, server: HttpConnection, request: h11.Request) -> bool:
        """Returns whether the two have switched protocols."""
        outgoing = self._outgoing(request)
        if not (
            header(request.headers, b"transfer-encoding")
            or int(header(request.headers, b"content-length") or 0)
        ):
            await server.send(outgoing, await client.next())
            return await self._relay_response(client, server, request.method)
        await server.send(outgoing)
        # Beside the response, which may ask for the body, or refuse it half-way.
        upload = asyncio.create_task(_upload(client, server))
        download = asyncio.create_task(self._relay_response(client, server, request.method))
        try:
            await asyncio.wait([upload, download], return_when=asyncio.FIRST_COMPLETED)
            if upload.done():
                upload.result()
            switched = await download
            await upload
            return switched
        finally:
            upload.cancel()
            download.cancel()
            await asyncio.gather(upload, download, return_exceptions=True)

    async def _relay_response(self, client: HttpConnection, server: HttpConnection, method: bytes) -> bool:
        seals = self._seals
        while isinstance(event := await server.next(), h11.InformationalResponse):
            headers, reason = list(seals.mask_headers(event.headers.raw_items())), seals.mask(event.reason)
            await client.send(
                h11.InformationalResponse(status_code=event.status_code, headers=headers, reason=reason)
            )
            if event.status_code == 101:
                return True
        assert isinstance(event, h11.Response)
        headers, chunks = list(seals.mask_headers(event.headers.raw_items())), server.body()
        if server.will_close:  # HTTP/1.0 doesn't say so, and we answer in 1.1.
            headers = [*without(headers, (b"connection",)), (b"Connection", b"close")]
        ready: list[h11.Event] = []
        if has_body(method, event.status_code):
            coding, length = (
                header(event.headers, name) for name in (b"content-encoding", b"content-length")
            )
            if not can_decode(coding):
                raise NetworkError(
                    f"{self._route} answered in an encoding in which no secret could be masked."
                )
            headers = without(headers, (b"content-length", b"content-encoding", b"transfer-encoding"))
            chunks = seals.mask_body(decoded(chunks, coding))
            if length and int(length) <= _MAX_WHOLE_BYTES:
                start, is_whole = await _take(chunks, _MAX_WHOLE_BYTES)
                headers += [(b"Content-Length", b"%d" % len(start))] if is_whole else []
                ready += [h11.Data(start)] if start else []
        response = h11.Response(
            status_code=event.status_code, headers=headers, reason=seals.mask(event.reason)
        )
        await client.send(response, *ready)
        async for chunk in chunks:
            await client.send(h11.Data(chunk))
        await client.send(h11.EndOfMessage())
        return False


async def _take(chunks: AsyncIterator[bytes], size: int) -> tuple[bytes, bool]:
    """Chunks until there is more than `size`, and whether that was all."""
    taken = bytearray()
    async for chunk in chunks:
        taken += chunk
        if len(taken) > size:
            return bytes(taken), False
    return bytes(taken), True


async def _upload(client: HttpConnection, server: HttpConnection) -> None:
    while True:
        event = await client.next()
        with contextlib.suppress(HungUp):  # Its answer may say why. The step reads that once it has sent all.
            await server.send(event)
        if isinstance(event, h11.EndOfMessage):
            return
