"""The runner's half of the isolate's `fetch`."""

import base64
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import Any, Literal
from urllib.parse import unquote_to_bytes

import msgspec

from sealrun_runner.egress.client import MAX_REDIRECTS, REDIRECTS, Client, Url
from sealrun_runner.egress.codings import can_decode, decoded
from sealrun_runner.egress.http import Headers, has_body, header, make_request, without
from sealrun_runner.egress.record import EgressError
from sealrun_runner.egress.routes import Router
from sealrun_runner.egress.seals import Seals
from sealrun_runner.job import HostCallError

_DEFAULTS = ((b"accept", b"*/*"), (b"user-agent", b"sealrun"), (b"accept-encoding", b"gzip, deflate, br"))
_OURS = (
    b"host",
    b"content-length",
    b"transfer-encoding",
    b"connection",
    b"keep-alive",
    b"upgrade",
    b"expect",
)
_CREDENTIALS = (b"authorization", b"proxy-authorization", b"cookie")
_OF_THE_BODY = (b"content-type", b"content-encoding", b"content-language", b"content-location")
_HELD_RESPONSES = 2  # Parallel responses may together take as much memory as this many of the largest.


class _Arguments(msgspec.Struct):
    url: str
    method: str = "GET"
    redirect: Literal["follow", "manual", "error"] = "follow"
    headers: list[tuple[str, str]] = []


@dataclass(frozen=True, slots=True)
class _Request:
    """As the step made it, with stand-ins."""

    method: bytes
    url: Url
    headers: Headers
    body: bytes

    def wire_headers(self) -> Headers:
        headers = [(b"host", self.url.authority.encode()), *without(self.headers, _OURS)]
        if header(headers, b"range") and not header(headers, b"accept-encoding"):
            headers.append((b"accept-encoding", b"identity"))
        headers += without(_DEFAULTS, {name.lower() for name, _ in headers})
        if self.body or self.method in (b"POST", b"PUT", b"PATCH"):
            headers.append((b"content-length", b"%d" % len(self.body)))
        return headers

    def redirected(self, status: int, location: bytes) -> "_Request":
        url = Url.parse(location, self.url)
        headers = self.headers if url.origin == self.url.origin else without(self.headers, _CREDENTIALS)
        if (status == 303 and self.method != b"HEAD") or (status in (301, 302) and self.method == b"POST"):
            return _Request(b"GET", url, without(headers, _OF_THE_BODY), b"")
        return replace(self, url=url, headers=headers)


@dataclass(frozen=True, slots=True)
class _Response:
    status: int
    reason: bytes
    headers: Headers
    body: bytes

    def answer(self, url: str, redirected: bool) -> tuple[dict[str, Any], bytes]:
        headers = [[name.decode("latin-1"), value.decode("latin-1")] for name, value in self.headers]
        fields = {"status": self.status, "statusText": self.reason.decode("latin-1"), "headers": headers}
        return {**fields, "url": url, "redirected": redirected}, self.body


def _from_data_url(url: str) -> _Response:
    kind, comma, text = url.removeprefix("data:").partition("#")[0].partition(",")
    body = unquote_to_bytes(text)
    try:
        if not comma:
            raise ValueError
        body = base64.b64decode(body + b"==") if kind.endswith(";base64") else body
    except ValueError:
        raise EgressError("The data: URL is malformed.") from None
    kind = kind.removesuffix(";base64") or "text/plain;charset=US-ASCII"
    return _Response(200, b"OK", [(b"content-type", kind.encode())], body)


class Fetcher:
    """One run's."""

    def __init__(self, tenant: str, router: Router, seals: Seals, client: Client, max_bytes: int) -> None:
        self._tenant, self._router, self._seals, self._client = tenant, router, seals, client
        self._max_bytes, self._held = max_bytes, 0

    async def __call__(self, arguments: dict[str, Any], body: bytes) -> tuple[dict[str, Any], bytes]:
        try:
            asked = msgspec.convert(arguments, _Arguments)
            if asked.url.startswith("data:"):
                return _from_data_url(asked.url).answer(asked.url, redirected=False)
            if asked.method.upper() in ("CONNECT", "TRACE", "TRACK"):
                raise EgressError(f"The method {asked.method} isn't supported.")
            headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in asked.headers]
            request = _Request(asked.method.encode(), Url.parse(asked.url), headers, body)
            return await self._follow(request, asked.redirect)
        except msgspec.ValidationError as error:
            raise HostCallError("TypeError", f"fetch failed: {error}") from None
        except UnicodeEncodeError:
            raise HostCallError("TypeError", "fetch failed: A header can hold only Latin-1 text.") from None
        except EgressError as error:
            raise HostCallError("TypeError", f"fetch failed: {error}") from None

    async def _follow(self, request: _Request, redirect: str) -> tuple[dict[str, Any], bytes]:
        for hops in range(MAX_REDIRECTS + 1):
            response = await self._send(request)
            location = header(response.headers, b"location")
            if response.status not in REDIRECTS or not location or redirect == "manual":
                return response.answer(str(request.url), redirected=hops > 0)
            if redirect == "error":
                raise EgressError(f"{request.url.host} answered with a redirect, and `redirect` is 'error'.")
            request = request.redirected(response.status, location)
        raise EgressError(f"There were over {MAX_REDIRECTS} redirects, the last to {request.url.host}.")

    async def _send(self, request: _Request) -> _Response:
        url, seals, record = request.url, self._seals, self._router.record
        head = make_request(request.method, url.target.encode(), request.wire_headers())
        route = await self._router.route(url.host, url.port)
        head = seals.fill(head, route, secure=url.secure)
        exchange = self._client.exchange(
            self._tenant, route, head, request.body, secure=url.secure, record=record
        )
        async with exchange as (response, chunks):
            status, reason, headers = response.status_code, response.reason, list(response.headers)
            coding = header(headers, b"content-encoding")
            if has_body(request.method, status):
                self._check_size(int(header(headers, b"content-length") or 0), url)
            chunks = decoded(chunks, coding)
            if not seals.cover(route):
                return _Response(status, reason, headers, await self._gather(chunks, url))
            if not can_decode(coding):
                raise EgressError(f"{route} answered in an encoding in which no secret could be masked.")
            await seals.prepare_masking()
            body = await self._gather(seals.mask_body(chunks), url)
            return _Response(status, seals.mask(reason), seals.mask_headers(headers), body)

    def _check_size(self, size: int, url: Url) -> None:
        if size > self._max_bytes:
            raise EgressError(
                f"The response from {url.host} is over the limit of {self._max_bytes:,} bytes. "
                "A step that imports a module can stream one of any size."
            )

    async def _gather(self, chunks: AsyncIterator[bytes], url: Url) -> bytes:
        parts, size = [], 0
        try:
            async for chunk in chunks:
                parts.append(chunk)
                size += len(chunk)
                self._held += len(chunk)
                self._check_size(size, url)
                if self._held > (limit := _HELD_RESPONSES * self._max_bytes):
                    raise EgressError(
                        f"The responses being read at once are over the limit of {limit:,} bytes."
                    )
        finally:
            self._held -= size
        return b"".join(parts)
