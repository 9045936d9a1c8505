"""A request of the isolate's `fetch`, as Node's would send it, and what a redirect makes of it."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from sealrun_net.errors import NetworkError
from sealrun_net.http import Headers, header, without
from sealrun_runner.egress.client import Url
from sealrun_runner.egress.pipe import Pipe

_DEFAULTS = (
    (b"accept", b"*/*"),
    (b"accept-language", b"*"),
    (b"sec-fetch-mode", b"cors"),
    (b"user-agent", b"node"),
)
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


class WholeBody:
    """A body that can be sent again after a redirect, and is let go once the response has begun."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self.data

    def close(self) -> None:
        self.data = b""


@dataclass(frozen=True, slots=True)
class Request:
    """As the step made it, with stand-ins."""

    method: bytes
    url: Url
    headers: Headers
    body: WholeBody | Pipe | None

    def wire_headers(self) -> Headers:
        headers = [(b"host", self.url.authority.encode()), *without(self.headers, _OURS)]
        defaults = [*_DEFAULTS, (b"accept-encoding", self._accepted_codings())]
        headers += without(defaults, {name.lower() for name, _ in headers})
        if isinstance(self.body, Pipe):
            # Some servers take no chunks, so a stream goes with its length if the step has told it.
            length = header(self.headers, b"content-length")
            headers.append((b"content-length", length) if length else (b"transfer-encoding", b"chunked"))
        elif self.body or self.method in (b"POST", b"PUT", b"PATCH"):
            headers.append((b"content-length", b"%d" % (len(self.body.data) if self.body else 0)))
        return headers

    def _accepted_codings(self) -> bytes:
        if header(self.headers, b"range"):
            return b"identity"
        return b"br, gzip, deflate" if self.url.secure else b"gzip, deflate"

    def redirected(self, status: int, location: bytes) -> "Request":
        url = Url.parse(location, self.url)
        if isinstance(self.body, Pipe) and status != 303:
            raise NetworkError(f"{self.url.host} answered with a redirect, but a stream can't be sent twice.")
        headers = self.headers if url.origin == self.url.origin else without(self.headers, _CREDENTIALS)
        if (status == 303 and self.method != b"HEAD") or (status in (301, 302) and self.method == b"POST"):
            return Request(b"GET", url, without(headers, _OF_THE_BODY), None)
        return replace(self, url=url, headers=headers)
