"""The runner's HTTP client, which goes only where a route leads, and keeps connections for reuse."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote, urljoin, urlsplit

import h11

from sealrun_net.dialer import Dialer, Route
from sealrun_net.errors import HungUp, NetworkError
from sealrun_net.hosts import join_host_port, normalize_host
from sealrun_net.http import HttpConnection
from sealrun_runner.egress.record import NetworkRecord

Body = bytes | AsyncIterable[bytes]

REDIRECTS = (301, 302, 303, 307, 308)
MAX_REDIRECTS = 20

_PORTS = {"http": 80, "https": 443}
_KEPT_IN_URLS = "!#$%&'()*+,/:;=?@[\\]^`{|}"
_REPEATABLE = (b"GET", b"HEAD", b"OPTIONS")
_MAX_IDLE = 256
_IDLE_SECONDS = 30
# A server may close an idle connection just as a request leaves. Few do so this soon, so a request that
# can't be repeated takes only a connection that has been idle for less than this.
_SURE_SECONDS = 1.5


@dataclass(frozen=True, slots=True)
class Url:
    scheme: str
    host: str
    port: int
    target: str  # The path and the query.

    @classmethod
    def parse(cls, text: str | bytes, base: "Url | None" = None) -> "Url":
        """Parse a URL, which may be relative to `base`. Raises NetworkError."""
        try:
            text = text if isinstance(text, str) else text.decode(errors="surrogateescape")
            parts = urlsplit(urljoin(str(base), text) if base else text)
            if parts.scheme not in _PORTS:
                raise NetworkError("Only http: and https: URLs can be fetched.")
            if parts.username is not None:
                raise NetworkError("A URL can't hold credentials. Use a header.")
            target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
            target = quote(target, safe=_KEPT_IN_URLS, errors="surrogateescape")
            port = _PORTS[parts.scheme] if parts.port is None else parts.port
            if port == 0:
                raise ValueError
            return cls(parts.scheme, normalize_host(parts.hostname or ""), port, target)
        except ValueError:
            raise NetworkError("The URL's host or port isn't valid.") from None

    @property
    def secure(self) -> bool:
        return self.scheme == "https"

    @property
    def authority(self) -> str:
        return join_host_port(self.host, self.port).removesuffix(f":{_PORTS[self.scheme]}")

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    def __str__(self) -> str:
        return self.origin + self.target


class _PoolKey(NamedTuple):
    """What must be equal for a connection to be reused. The route includes its checked addresses."""

    tenant: str
    route: Route
    secure: bool


class _Idle(NamedTuple):
    key: _PoolKey
    since: float
    expiry: asyncio.TimerHandle


class HttpClient:
    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._idle: dict[HttpConnection, _Idle] = {}  # The oldest comes first.

    @contextlib.asynccontextmanager
    async def exchange(
        self,
        tenant: str,
        route: Route,
        request: h11.Request,
        body: Body,
        *,
        secure: bool,
        record: NetworkRecord,
    ) -> AsyncIterator[tuple[h11.Response, AsyncIterator[bytes]]]:
        """Send a request, and yield the response and its body. Raises NetworkError."""
        key = _PoolKey(tenant, route, secure)
        repeatable = request.method in _REPEATABLE and isinstance(body, bytes)
        connection = self._take(key, _IDLE_SECONDS if repeatable else _SURE_SECONDS)
        response = None
        try:
            if connection:
                record.reached(route.host, route.port)
                try:
                    response = await _ask(connection, request, body)
                except HungUp:  # The server closed the idle connection just as the request left.
                    if not repeatable:
                        raise
                    connection.stream.close()
            if connection is None or response is None:
                stream = await self._dialer.dial(route)
                record.reached(route.host, route.port)
                if secure:
                    stream = await self._dialer.secure(stream, route.host)
                connection = HttpConnection(stream, h11.CLIENT, str(route))
                response = await _ask(connection, request, body)
            yield response, connection.body()
        finally:
            if connection:
                self._keep_or_close(key, connection)

    def _take(self, key: _PoolKey, max_age: float) -> HttpConnection | None:
        """The idle connection that was used last, if one fits and its server hasn't closed it."""
        oldest = time.monotonic() - max_age
        fitting = [each for each, idle in self._idle.items() if idle.since > oldest and idle.key == key]
        for connection in reversed(fitting):
            if connection.is_quiet():
                self._idle.pop(connection).expiry.cancel()
                return connection
            self._drop(connection)
        return None

    def _keep_or_close(self, key: _PoolKey, connection: HttpConnection) -> None:
        if not connection.recycle():
            connection.stream.close()
            return
        if len(self._idle) >= _MAX_IDLE:
            self._drop(next(iter(self._idle)))
        timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._drop, connection)
        self._idle[connection] = _Idle(key, time.monotonic(), timer)

    def _drop(self, connection: HttpConnection) -> None:
        self._idle.pop(connection).expiry.cancel()
        connection.stream.close()

    def close(self) -> None:
        for connection in list(self._idle):
            self._drop(connection)


async def _ask(connection: HttpConnection, request: h11.Request, body: Body) -> h11.Response:
    with contextlib.suppress(HungUp):  # A server that refuses a large body may have answered first.
        if isinstance(body, bytes):
            await connection.send(request, h11.Data(body), h11.EndOfMessage())
        else:
            await connection.send(request)
            async for chunk in body:
                await connection.send(h11.Data(chunk))
            await connection.send(h11.EndOfMessage())
    return await connection.final_response()
