"""An installer's only way out of its jail: an HTTP proxy that checks hosts and adds registries' credentials.

Only a tunnel carries the installer's own bytes, and a tunnel never gets a credential. Any other request goes
through `sealrun_net.proxy`, alone on a connection of its own.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

import h11

from sealrun_builder.local.routes import InstallerRoutes
from sealrun_net.certificates import Authority
from sealrun_net.errors import ConnectionFailed, NetworkError, NoSuchHost, Refused
from sealrun_net.hosts import join_host_port, normalize_host, split_host_port
from sealrun_net.http import HttpConnection, make_request
from sealrun_net.proxy import Reply, end_tls, relay_requests
from sealrun_net.streams import SocketStream, Stream, join

_MAX_CONNECTIONS = 128
_MAX_LOGGED_REASONS = 128
_NOT_PASSED_ON = {b"host", b"connection", b"keep-alive", b"upgrade", b"content-length", b"transfer-encoding"}
_TUNNEL_OPENED = h11.Response(status_code=HTTPStatus.OK, reason="Connection established", headers=[])


class _NotADownload(NetworkError):
    def __init__(self) -> None:
        super().__init__("Installers may only download from registries.")


@dataclass(frozen=True, slots=True)
class _Origin:
    scheme: str
    host: str
    port: int

    @property
    def is_secure(self) -> bool:
        return self.scheme == "https"

    @property
    def authority(self) -> str:
        return join_host_port(self.host, self.port).removesuffix(":443" if self.is_secure else ":80")


class _Download:
    """The proxy's `Interceptor` for one request, to which it adds the registry's credentials."""

    def __init__(self, routes: InstallerRoutes, origin: _Origin) -> None:
        self._routes = routes
        self._origin = origin
        self._upstream: Stream | None = None
        # Plain HTTP is handed to the operator's proxy as a request. HTTPS is tunnelled through it.
        self._forward_proxy = None if origin.is_secure else routes.registries.proxy_for(origin.host)

    def rewrite_request(self, request: h11.Request) -> h11.Request:
        origin = self._origin
        path = request.target.decode()
        if request.method not in (b"GET", b"HEAD") or not path.startswith("/"):
            raise _NotADownload
        # `Connection: close` keeps the installer from sending a second request here.
        added = {b"host": origin.authority.encode(), b"connection": b"close"}
        if credential := self._routes.credential(origin.scheme, origin.host, origin.port, path):
            added[b"authorization"] = credential.reveal().encode()
        if self._forward_proxy and self._forward_proxy.authorization:
            added[b"proxy-authorization"] = self._forward_proxy.authorization.reveal().encode()
        kept = [
            (name, value)
            for name, value in request.headers
            if name not in _NOT_PASSED_ON and name not in added and not name.startswith(b"proxy-")
        ]
        target = f"http://{origin.authority}{path}" if self._forward_proxy else path
        return make_request(request.method, target.encode(), [*added.items(), *kept])

    async def connect(self) -> HttpConnection:
        origin = self._origin
        dialer = self._routes.dialer
        route = await self._routes.route(origin.host, origin.port)
        if self._forward_proxy:
            self._upstream = await dialer.dial_proxy(self._forward_proxy)
        else:
            self._upstream = await dialer.dial(route)
        if origin.is_secure:
            self._upstream = await dialer.secure(self._upstream, origin.host)
        return HttpConnection(self._upstream, h11.CLIENT, str(route))

    def rewrite_interim(self, response: h11.InformationalResponse) -> h11.InformationalResponse:
        return response

    async def rewrite_reply(self, method: bytes, reply: Reply) -> Reply:
        return reply

    async def rewrite_raw(self, data: bytes) -> bytes:
        return data

    def close(self) -> None:
        if self._upstream:
            self._upstream.close()


class InstallerProxy:
    def __init__(self, routes: InstallerRoutes, authority: Authority, log: Callable[[str], None]) -> None:
        self._routes = routes
        self._authority = authority
        self._log = log
        self._logged: set[str] = set()

    async def serve(self, listener: socket.socket) -> None:
        """Serve the listener's connections until cancelled."""
        listener.setblocking(False)
        slots = asyncio.Semaphore(_MAX_CONNECTIONS)
        async with asyncio.TaskGroup() as tasks:
            while True:
                await slots.acquire()
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                task = tasks.create_task(self._serve_connection(connection))
                task.add_done_callback(lambda _: slots.release())

    async def _serve_connection(self, connection: socket.socket) -> None:
        # An installer that hangs up or sends nonsense loses this connection, and the build goes on.
        with connection, contextlib.suppress(OSError, ValueError, NetworkError):
            client = HttpConnection(SocketStream(connection), h11.SERVER, "the installer")
            request = await client.next_request()
            if request.method == b"CONNECT":
                await self._serve_connect(client, request)
                return
            url = urlsplit(request.target.decode())
            if url.scheme == "http":
                origin = _Origin("http", normalize_host(url.hostname or ""), url.port or 80)
                path = url._replace(scheme="", netloc="").geturl() or "/"
                request = h11.Request(
                    method=request.method,
                    target=path,
                    headers=request.headers,
                    http_version=request.http_version,
                )
                await self._download(client, request, origin)

    async def _serve_connect(self, client: HttpConnection, request: h11.Request) -> None:
        await client.discard_body()
        host, port = split_host_port(request.target.decode())
        host = normalize_host(host)
        port = port or 443
        if self._routes.ends_tls(host, port):
            origin = _Origin("https", host, port)
        elif port == 80 or self._routes.credential("http", host, port, "/"):
            origin = _Origin("http", host, port)  # Node's tools send plain HTTP through a tunnel too.
        else:
            await self._tunnel(client, host, port)
            return
        await client.send(_TUNNEL_OPENED)
        stream = client.detach()
        if origin.is_secure:
            # Behind a proxy, npm checks the certificate of a bare address against the proxy's own name.
            stream = await end_tls(stream, self._authority, host, "localhost")
        inner = HttpConnection(stream, h11.SERVER, "the installer")
        await self._download(inner, await inner.next_request(), origin)

    async def _tunnel(self, client: HttpConnection, host: str, port: int) -> None:
        try:
            upstream = await self._routes.dialer.dial(await self._routes.route(host, port))
        except NetworkError as error:
            await self._refuse(client, host, error)
            return
        with contextlib.closing(upstream):
            await client.send(_TUNNEL_OPENED)
            await join(client.detach(), upstream)

    async def _download(self, client: HttpConnection, request: h11.Request, origin: _Origin) -> None:
        with contextlib.closing(_Download(self._routes, origin)) as download:
            try:
                await relay_requests(client, request, download)
            except NetworkError as error:
                await self._refuse(client, origin.host, error)
            await client.stream.send_end()

    async def _refuse(self, client: HttpConnection, host: str, error: NetworkError) -> None:
        """The reason goes to the build's log, where `failures.explain` looks for it."""
        if isinstance(error, _NotADownload):
            status = HTTPStatus.METHOD_NOT_ALLOWED
            reason = str(error)
        elif isinstance(error, Refused):
            status = HTTPStatus.FORBIDDEN
            reason = str(error)
        else:
            status = HTTPStatus.BAD_GATEWAY
            reason = f"Can't reach {host}: {_cause(error)}."
        if reason not in self._logged and len(self._logged) < _MAX_LOGGED_REASONS:
            self._logged.add(reason)
            self._log(reason)
        await client.explain(status)


def _cause(error: NetworkError) -> str:
    if isinstance(error, ConnectionFailed):
        return str(error.cause) or ("it timed out" if isinstance(error.cause, TimeoutError) else "it hung up")
    if isinstance(error, NoSuchHost):
        return "its name doesn't resolve"
    return str(error).removesuffix(".")
