"""An installer's only way out of its jail: an HTTP proxy that checks hosts and adds registries' credentials.

Only a tunnel carries what the installer sends. Any other request is read, written anew and sent alone on
a connection of its own, so that nothing else can travel with a credential.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from urllib.parse import urlsplit

import h11

from sealrun_builder.local.routes import CONNECT_SECONDS, Refused, Routes, Streams
from sealrun_net.certificates import Authority
from sealrun_net.hosts import join_host_port, normalize_host, split_host_port

_MAX_CONNECTIONS = 128
_CHUNK = 256 * 1024
_NOT_PASSED_ON = {b"host", b"connection", b"keep-alive", b"upgrade", b"content-length", b"transfer-encoding"}
_BROKEN = (OSError, EOFError, ValueError, asyncio.LimitOverrunError, h11.ProtocolError)


async def _read_request(reader: asyncio.StreamReader) -> h11.Request:
    parser = h11.Connection(h11.SERVER)
    parser.receive_data(await reader.readuntil(b"\r\n\r\n"))
    request = parser.next_event()
    if not isinstance(request, h11.Request):
        raise ValueError("not a request")
    return request


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while (chunk := await reader.read(_CHUNK)) and not writer.is_closing():
            writer.write(chunk)
            await writer.drain()


class Proxy:
    def __init__(self, routes: Routes, authority: Authority, log: Callable[[str], None]) -> None:
        self._routes, self._authority, self._log = routes, authority, log
        self._told: set[str] = set()

    async def serve(self, listener: socket.socket) -> None:
        """Until cancelled."""
        listener.setblocking(False)
        slots = asyncio.Semaphore(_MAX_CONNECTIONS)
        async with asyncio.TaskGroup() as tasks:
            while True:
                await slots.acquire()
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                tasks.create_task(self._converse(connection)).add_done_callback(lambda _: slots.release())

    async def _converse(self, connection: socket.socket) -> None:
        reader = asyncio.StreamReader()
        # With a callback, streams take the server's side if TLS is started on them.
        accepted: asyncio.Queue[asyncio.StreamWriter] = asyncio.Queue()
        protocol = asyncio.StreamReaderProtocol(reader, lambda _, writer: accepted.put_nowait(writer))
        with contextlib.suppress(*_BROKEN):
            await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, connection)
            with contextlib.closing(await accepted.get()) as writer:
                request = await _read_request(reader)
                if request.method == b"CONNECT":
                    await self._tunnel(request, (reader, writer))
                elif (url := urlsplit(request.target.decode())).scheme == "http":
                    path = url._replace(scheme="", netloc="").geturl() or "/"
                    await self._forward(request, writer, "http", url.hostname or "", url.port or 80, path)

    def _refuse(self, writer: asyncio.StreamWriter, status: str, reason: str) -> None:
        if reason not in self._told and len(self._told) < _MAX_CONNECTIONS:
            self._told.add(reason)
            self._log(reason)
        writer.write(f"HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode())

    def _report(self, writer: asyncio.StreamWriter, host: str, error: Exception) -> None:
        if isinstance(error, Refused):
            return self._refuse(writer, "403 Forbidden", str(error))
        return self._refuse(writer, "502 Bad Gateway", f"Can't reach {host}: {str(error) or 'it timed out'}.")

    async def _tunnel(self, request: h11.Request, client: Streams) -> None:
        reader, writer = client
        host, port = split_host_port(request.target.decode())
        host, port = normalize_host(host), port or 443
        opened = b"HTTP/1.1 200 Connection established\r\n\r\n"
        if self._routes.ends_tls(host, port):
            writer.write(opened)
            # Behind a proxy, npm holds the certificate of a bare address against the proxy's own name.
            await writer.start_tls(self._authority.server_context(host, "localhost"))
            inner = await _read_request(reader)
            return await self._forward(inner, writer, "https", host, port, inner.target.decode())
        if port == 80 or self._routes.credential(
            "http", host, port, "/"
        ):  # Node's tools tunnel plain HTTP too.
            writer.write(opened)
            inner = await _read_request(reader)
            return await self._forward(inner, writer, "http", host, port, inner.target.decode())
        try:
            (far_reader, far_writer), _ = await self._routes.open(host, port, tunnel=True)
        except (Refused, *_BROKEN) as error:
            return self._report(writer, host, error)
        writer.write(opened)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_copy(reader, far_writer))
            tasks.create_task(_copy(far_reader, writer))
        return None

    async def _forward(
        self, request: h11.Request, writer: asyncio.StreamWriter, scheme: str, host: str, port: int, path: str
    ) -> None:
        if request.method not in (b"GET", b"HEAD") or not path.startswith("/"):
            return self._refuse(
                writer, "405 Method Not Allowed", "Installers may only download from registries."
            )
        host, secure = normalize_host(host), scheme == "https"
        try:
            (far_reader, far_writer), proxy = await self._routes.open(host, port, tunnel=secure)
        except (Refused, *_BROKEN) as error:
            return self._report(writer, host, error)
        with contextlib.closing(far_writer):
            if secure:
                try:
                    await far_writer.start_tls(
                        self._routes.tls, server_hostname=host, ssl_handshake_timeout=CONNECT_SECONDS
                    )
                except OSError as error:
                    return self._report(writer, host, error)
            authority = join_host_port(host, port).removesuffix(":443" if secure else ":80")
            added = {b"host": authority.encode(), b"connection": b"close"}
            for name, value in (
                (b"authorization", self._routes.credential(scheme, host, port, path)),
                (b"proxy-authorization", proxy and proxy.authorization),
            ):
                if value:
                    added[name] = value.reveal().encode()
            dropped = {*_NOT_PASSED_ON, *added}
            kept = [
                pair
                for pair in request.headers
                if pair[0] not in dropped and not pair[0].startswith(b"proxy-")
            ]
            target = f"http://{authority}{path}" if proxy else path
            outgoing = h11.Request(method=request.method, target=target, headers=[*added.items(), *kept])
            far_writer.write(h11.Connection(h11.CLIENT).send(outgoing))
            # The installer must not send its next request here, whatever the server says.
            status, *lines = (await far_reader.readuntil(b"\r\n\r\n")).split(b"\r\n")
            lines = [line for line in lines if not line.lower().startswith((b"connection:", b"keep-alive:"))]
            writer.write(b"\r\n".join([status, b"Connection: close", *lines]))
            return await _copy(far_reader, writer)
