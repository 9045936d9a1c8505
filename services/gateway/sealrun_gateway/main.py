"""Serves the gateway on uvicorn, within an event loop and with signals that belong to the server."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

import uvicorn

from sealrun_gateway.app import build_app
from sealrun_gateway.protocol import BoundedHttpProtocol
from sealrun_gateway.services import Services
from sealrun_gateway.settings import GatewaySettings

__all__ = ["Gateway", "GatewaySettings", "Services"]

# Longer than balancers and clients keep an idle connection, so that none sends a request into a closing one.
_IDLE_SECONDS = 620


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


class Gateway:
    def __init__(
        self,
        services: Services,
        settings: GatewaySettings,
        *,
        is_healthy: Callable[[], Awaitable[bool]],
        tls_cert_file: Path | None,
        tls_key_file: Path | None,
    ) -> None:
        config = uvicorn.Config(
            build_app(services, settings, is_healthy),
            http=BoundedHttpProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,  # A path or query may hold an id that is a credential.
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            ssl_certfile=tls_cert_file,
            ssl_keyfile=tls_key_file,
        )
        self._server = _Uvicorn(config)

    async def serve(self, listener: socket.socket) -> None:
        """Returns once `stop` was called and the running requests have ended."""
        await self._server.serve([listener])

    def stop(self, grace: float) -> None:
        """Take no more requests, and cut those that still run after `grace` seconds."""
        self._server.should_exit = True
        asyncio.get_running_loop().call_later(grace, self._cut_connections)

    def _cut_connections(self) -> None:
        for connection in list(self._server.server_state.connections):
            connection.transport.abort()
