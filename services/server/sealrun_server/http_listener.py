"""The socket of the HTTP API."""

import errno
import socket

from sealrun_base.errors import StartupError
from sealrun_server.settings import DEFAULT_HTTP_PORT, ServerSettings
from sealrun_server.transport import reachable_address

_BACKLOG = 2048
# Probes find a client that vanished without closing, so that its step is cancelled. Connections inherit them.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}


def _bind(host: str, port: int) -> socket.socket:
    family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
    listener = socket.create_server(
        (host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
    )
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            listener.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return listener


def open_listener(settings: ServerSettings) -> socket.socket:
    """A port that was asked for must be free. The default one gives way to any free port."""
    is_default = settings.http_port is None
    port = DEFAULT_HTTP_PORT if settings.http_port is None else settings.http_port
    if is_default and port == settings.port:
        port = 0
    try:
        return _bind(settings.host, port)
    except OSError as error:
        if is_default and error.errno == errno.EADDRINUSE:
            return _bind(settings.host, 0)
        raise StartupError(
            f"Can't listen on {settings.host}:{port}. Is another server using it? Try --http-port."
        ) from None


def url_of(listener: socket.socket, settings: ServerSettings) -> str:
    scheme = "https" if settings.tls_cert_file else "http"
    return f"{scheme}://{reachable_address(settings.host, listener.getsockname()[1])}"
