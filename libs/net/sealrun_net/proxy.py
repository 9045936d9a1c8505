"""The TLS-ending proxy, which lets a jailed program use a credential that it never sees.

The program trusts an `Authority` of ours, so we can answer its handshake in the host's name and read its
requests. An `Interceptor` says what changes on the way: the runner's fills in sealed secrets and masks the
replies, and the builder's adds a registry's credentials. Every message is parsed and written anew, so nothing
else can travel with a credential.
"""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from http import HTTPStatus
from typing import Protocol

import h11

from sealrun_net.certificates import Authority
from sealrun_net.errors import HungUp
from sealrun_net.http import Headers, HttpConnection, header, without
from sealrun_net.streams import Stream, TlsStream, join

_TLS_HANDSHAKE = b"\x16\x03"
_REQUEST_LINE = re.compile(rb"[A-Z-]{3,20} [!-~]+ HTTP/1\.[01]\r?\n")
# The beginning of either of those two.
_UNFINISHED = re.compile(rb"\x16|[A-Z-]{1,20}( [!-~]*( [HTP/1.0]{0,8}\r?)?)?")
_MAX_OPENING_BYTES = 64 * 1024
_OPENING_SECONDS = 1  # How long to wait for the rest of what may be a request's first line.


@dataclass(frozen=True, slots=True)
class Reply:
    """A response on its way to the client."""

    status: int
    reason: bytes
    headers: Headers
    body: AsyncIterator[bytes]
    buffered: bytes = b""  # The start of the body, if it has been read already. It is sent with the head.


class Interceptor(Protocol):
    """What the proxy does to one client's connection. A NetworkError from any method ends the connection."""

    def rewrite_request(self, request: h11.Request) -> h11.Request:
        """The request to send on. If it announces no body, the client's body is discarded."""

    async def connect(self) -> HttpConnection:
        """The connection to the server, asked for after the first request. The interceptor closes it."""

    def rewrite_interim(self, response: h11.InformationalResponse) -> h11.InformationalResponse:
        """Change a response with a 1xx status."""

    async def rewrite_reply(self, method: bytes, reply: Reply) -> Reply:
        """Change the final response to a request with this method."""

    async def rewrite_raw(self, data: bytes) -> bytes:
        """Change what the server sends after an upgrade to another protocol."""


async def peek_opening(client: Stream, server: Stream | None = None) -> bytes:
    """The client's first bytes, which stay unread. Empty if the server speaks or hangs up first."""
    if server and client.is_quiet():
        peeks = [asyncio.create_task(_peek(stream)) for stream in (client, server)]
        try:
            await asyncio.wait(peeks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for peek in peeks:
                peek.cancel()
            from_client, _ = await asyncio.gather(*peeks, return_exceptions=True)
        if not isinstance(from_client, bytes):
            return b""
    data = await client.receive()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_OPENING_SECONDS):
            while len(data) < _MAX_OPENING_BYTES and _UNFINISHED.fullmatch(data):
                more = await client.receive()
                if not more:
                    break
                data += more
    client.put_back(data)
    return data


async def _peek(stream: Stream) -> bytes:
    data = await stream.receive()
    stream.put_back(data)
    return data


def is_tls(opening: bytes) -> bool:
    return opening.startswith(_TLS_HANDSHAKE)


def is_http(opening: bytes) -> bool:
    return _REQUEST_LINE.match(opening) is not None


async def end_tls(client: Stream, authority: Authority, host: str, *aliases: str) -> Stream:
    """Answer the client's TLS handshake as `host`, and return the decrypted stream. Raises OSError."""
    decrypted = TlsStream(client, authority.server_context(host, *aliases))
    await decrypted.handshake()
    return decrypted


async def relay_requests(client: HttpConnection, request: h11.Request, interceptor: Interceptor) -> None:
    """Pass on the client's first request, which the caller has read, and any that follow it.

    Raises NetworkError if there is something to tell the client, and leaves the telling to the caller.
    """
    try:
        outgoing = interceptor.rewrite_request(request)
        server = await interceptor.connect()
        while True:
            has_upgraded = await _exchange(client, server, outgoing, interceptor)
            if has_upgraded:
                await join(client.detach(), server.detach(), interceptor.rewrite_raw)
                return
            if not (client.recycle() and server.recycle()):
                return
            # If the server hangs up between requests, the client must see that, as it would without a proxy.
            if client.is_quiet() and not await peek_opening(client.stream, server.stream):
                return
            outgoing = interceptor.rewrite_request(await client.next_request())
    except HungUp:
        client.abandon()


def _announces_body(request: h11.Request) -> bool:
    length = int(header(request.headers, b"content-length") or 0)
    return length > 0 or bool(header(request.headers, b"transfer-encoding"))


async def _exchange(
    client: HttpConnection, server: HttpConnection, request: h11.Request, interceptor: Interceptor
) -> bool:
    """Relay one request and its response. Returns whether the two sides have switched protocols."""
    if not _announces_body(request):
        await client.discard_body()
        await server.send(request, h11.EndOfMessage())
        return await _relay_response(client, server, request.method, interceptor)
    await server.send(request)
    # The upload runs beside the response, which may ask for the body or refuse it half-way.
    upload = asyncio.create_task(_relay_request_body(client, server))
    download = asyncio.create_task(_relay_response(client, server, request.method, interceptor))
    try:
        await asyncio.wait([upload, download], return_when=asyncio.FIRST_COMPLETED)
        if upload.done():
            upload.result()  # If the client has gone, don't wait for the server's answer.
        has_upgraded = await download
        await upload
        return has_upgraded
    finally:
        upload.cancel()
        download.cancel()
        await asyncio.gather(upload, download, return_exceptions=True)


async def _relay_request_body(client: HttpConnection, server: HttpConnection) -> None:
    while True:
        event = await client.next()
        # A server that hangs up may have said why. The client reads that only once it has sent everything.
        with contextlib.suppress(HungUp):
            await server.send(event)
        if isinstance(event, h11.EndOfMessage):
            return


async def _relay_response(
    client: HttpConnection, server: HttpConnection, method: bytes, interceptor: Interceptor
) -> bool:
    while isinstance(event := await server.next(), h11.InformationalResponse):
        await client.send(interceptor.rewrite_interim(event))
        if event.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
            return True
    assert isinstance(event, h11.Response)
    headers = event.headers.raw_items()
    if server.will_close:
        # An HTTP/1.0 server leaves this unsaid, but we answer in HTTP/1.1, where it must be said.
        headers = [*without(headers, (b"connection",)), (b"Connection", b"close")]
    reply = await interceptor.rewrite_reply(
        method, Reply(event.status_code, event.reason, headers, server.body())
    )
    head = h11.Response(status_code=reply.status, reason=reply.reason, headers=list(reply.headers))
    if reply.buffered:
        await client.send(head, h11.Data(reply.buffered))
    else:
        await client.send(head)
    async for chunk in reply.body:
        await client.send(h11.Data(chunk))
    await client.send(h11.EndOfMessage())
    return False
