"""What serves a jailed step's connection: it is passed through untouched, or opened to fill in seals."""

import contextlib
from collections.abc import AsyncIterator
from http import HTTPStatus

import h11

from sealrun_base.settings import MIB
from sealrun_net.certificates import Authority
from sealrun_net.dialer import Dialer, Route
from sealrun_net.errors import HungUp, NetworkError
from sealrun_net.http import HttpConnection, has_body, header, make_request, without
from sealrun_net.proxy import Reply, end_tls, is_http, is_tls, peek_opening, relay_requests
from sealrun_net.streams import Stream, join
from sealrun_runner.egress.codings import can_decode, decoded
from sealrun_runner.egress.record import NetworkRecord
from sealrun_runner.egress.seals import Seals

# Masking may change a body's length. One up to this size is buffered, so that it keeps a Content-Length.
_MAX_BUFFERED_BYTES = MIB


class PassThroughHandler:
    """Copies bytes between the step and a host that none of its sealed secrets may go to."""

    def __init__(self, upstream: Stream) -> None:
        self._upstream = upstream

    async def serve(self, step: Stream) -> None:
        await join(step, self._upstream)

    def close(self) -> None:
        self._upstream.close()


class SealedHostHandler:
    """Serves a connection to a sealed secret's host. It is also the proxy's `Interceptor` for it."""

    def __init__(
        self,
        upstream: Stream,
        route: Route,
        seals: Seals,
        dialer: Dialer,
        authority: Authority,
        record: NetworkRecord,
    ) -> None:
        self._upstream = upstream
        self._route = route
        self._seals = seals
        self._dialer = dialer
        self._authority = authority
        self._record = record
        self._is_secure = False

    def close(self) -> None:
        self._upstream.close()

    async def serve(self, step: Stream) -> None:
        await self._seals.prepare_masking()
        with contextlib.suppress(OSError):
            opening = await peek_opening(step, self._upstream)
            if is_tls(opening):
                self._is_secure = True
                step = await end_tls(step, self._authority, self._route.host)
                try:
                    self._upstream = await self._dialer.secure(self._upstream, self._route.host)
                except NetworkError as error:
                    await self._turn_away(step, error)
                    return
                opening = await peek_opening(step, self._upstream)
            if is_http(opening):
                await self._serve_http(step)
            else:
                await join(step, self._upstream, self.rewrite_raw)

    async def _serve_http(self, step: Stream) -> None:
        client = HttpConnection(step, h11.SERVER, "the step")
        try:
            await relay_requests(client, await client.next_request(), self)
        except HungUp:
            client.abandon()
        except NetworkError as error:
            self._record.warn("NETWORK_FAILED", str(error))
            await client.explain(HTTPStatus.BAD_GATEWAY, str(error))
        await step.send_end()

    async def _turn_away(self, step: Stream, error: NetworkError) -> None:
        """The step's handshake succeeded and ours with the host failed. Say why, if the step speaks HTTP."""
        self._record.warn("NETWORK_FAILED", str(error))
        if is_http(await peek_opening(step)):
            client = HttpConnection(step, h11.SERVER, "the step")
            with contextlib.suppress(NetworkError):
                await client.next()
            await client.explain(HTTPStatus.BAD_GATEWAY, str(error))

    def rewrite_request(self, request: h11.Request) -> h11.Request:
        """Fill in the seals, and ask for a reply that can be masked: uncompressed, as HTTP or WebSocket."""
        if request.method == b"CONNECT":
            raise NetworkError(f"{self._route} is a sealed secret's host, so it can't serve as a proxy.")
        dropped = [b"accept-encoding", b"sec-websocket-extensions"]
        if header(request.headers, b"upgrade").lower() != b"websocket":
            dropped += (b"upgrade", b"http2-settings")
        if header(request.headers, b"transfer-encoding"):  # Two framings could be read in two ways.
            dropped.append(b"content-length")
        headers = [*without(request.headers.raw_items(), dropped), (b"Accept-Encoding", b"identity")]
        if not header(headers, b"host"):  # An HTTP/1.0 client may leave it out.
            headers.insert(0, (b"Host", str(self._route).encode()))
        request = make_request(request.method, request.target, headers)
        return self._seals.fill(request, self._route, secure=self._is_secure)

    async def connect(self) -> HttpConnection:
        """The host was dialled before the step's own `connect` returned."""
        return HttpConnection(self._upstream, h11.CLIENT, str(self._route))

    def rewrite_interim(self, response: h11.InformationalResponse) -> h11.InformationalResponse:
        return h11.InformationalResponse(
            status_code=response.status_code,
            reason=self._seals.mask(response.reason),
            headers=list(self._seals.mask_headers(response.headers.raw_items())),
        )

    async def rewrite_reply(self, method: bytes, reply: Reply) -> Reply:
        reason = self._seals.mask(reply.reason)
        headers = self._seals.mask_headers(reply.headers)
        if not has_body(method, reply.status):
            return Reply(reply.status, reason, headers, reply.body)
        coding = header(reply.headers, b"content-encoding")
        if not can_decode(coding):
            raise NetworkError(f"{self._route} answered in an encoding in which no secret could be masked.")
        headers = without(headers, (b"content-length", b"content-encoding", b"transfer-encoding"))
        body = self._seals.mask_body(decoded(reply.body, coding))
        buffered = b""
        length = header(reply.headers, b"content-length")
        if length and int(length) <= _MAX_BUFFERED_BYTES:
            buffered = await _read_beyond(body, _MAX_BUFFERED_BYTES)
            if len(buffered) <= _MAX_BUFFERED_BYTES:  # It may have grown by decoding or masking.
                headers.append((b"Content-Length", b"%d" % len(buffered)))
        return Reply(reply.status, reason, headers, body, buffered)

    async def rewrite_raw(self, data: bytes) -> bytes:
        return await self._seals.mask_in_place(data)


async def _read_beyond(chunks: AsyncIterator[bytes], size: int) -> bytes:
    """Read until there are more than `size` bytes, or to the end if that comes first."""
    taken = bytearray()
    async for chunk in chunks:
        taken += chunk
        if len(taken) > size:
            break
    return bytes(taken)
