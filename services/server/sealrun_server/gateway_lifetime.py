"""A gateway's life, on its own or as the child of a server: start, serve until told to stop, and drain."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import socket
import sys
from collections.abc import Mapping

import grpc
import uvloop

from sealrun_base import telemetry
from sealrun_base.copies import RELEASE_SECONDS, release_freed_memory
from sealrun_base.rpc.authenticators import cached, remote_authenticator
from sealrun_base.rpc.peers import is_serving, open_channel
from sealrun_base.tasks import every, in_background
from sealrun_base.telemetry.lag import measure_loop_lag
from sealrun_base.telemetry.main import TelemetrySettings, open_telemetry
from sealrun_gateway.main import Gateway, GatewaySettings, Services
from sealrun_server.gateway_child import GatewayLaunch
from sealrun_server.http_listener import open_listener, url_of
from sealrun_server.process import prepare_process, published
from sealrun_server.reader import SettingsReader
from sealrun_server.settings import ServerSettings
from sealrun_server.transport import Channels, peer_address, server_credentials

_SERVICES = ("compiler", "secrets", "builder", "runner")
# The runner ends its steps when the drain's time is over, and their outcomes must still get through.
_LAST_REPLIES_SECONDS = 5
_log = logging.getLogger("sealrun")


def _open_channels(
    settings: ServerSettings, launch: GatewayLaunch | None, stack: contextlib.AsyncExitStack
) -> Mapping[str, grpc.aio.Channel]:
    if launch is not None:
        channel = open_channel(launch.target)
        stack.push_async_callback(channel.close, None)
        return dict.fromkeys(_SERVICES, channel)
    channels = Channels(settings)
    stack.push_async_callback(channels.close)
    return {name: channels.to_service(peer_address(settings, name), heeds_health=True) for name in _SERVICES}


async def _serve(reader: SettingsReader, listener: socket.socket, launch: GatewayLaunch | None) -> None:
    settings = reader.read(ServerSettings)
    loop = asyncio.get_running_loop()
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(
            open_telemetry(
                reader.read(TelemetrySettings),
                "sealrun-gateway",
                settings.host,
                settings.log_level,
                reader.environment,
            )
        )
        channels = _open_channels(settings, launch, stack)
        gateway = Gateway(
            Services(channels, cached(remote_authenticator(channels["secrets"]))),
            reader.read(GatewaySettings),
            is_healthy=lambda: is_serving(channels["runner"]),
            tls_cert_file=settings.tls_cert_file,
            tls_key_file=settings.tls_key_file,
        )
        grace = settings.drain_seconds + _LAST_REPLIES_SECONDS

        def on_signal() -> None:
            nonlocal grace
            gateway.stop(grace)
            grace = 0  # A second signal doesn't wait.

        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, on_signal)
        await stack.enter_async_context(in_background(every(RELEASE_SECONDS, release_freed_memory)))
        if telemetry.is_measuring():
            await stack.enter_async_context(in_background(measure_loop_lag()))
        if launch is not None:
            # Standard input ends only if the server was killed, and then its gateway exits too.
            loop.add_reader(sys.stdin.fileno(), os._exit, 1)
        else:
            url = url_of(listener, settings)
            stack.enter_context(published(settings.data_dir / "gateway-address", url))
            _log.info("Serving the HTTP API on %s.", url)
        gc.freeze()
        await gateway.serve(listener)


def run_gateway(reader: SettingsReader, launch: GatewayLaunch | None = None) -> None:
    """Serve HTTP until a signal says to stop. Without a `launch`, the gateway is on its own."""
    settings = reader.read(ServerSettings)
    prepare_process(settings)
    server_credentials(settings)  # It refuses bad TLS files, and plain text beyond loopback.
    listener = socket.socket(fileno=launch.listener_descriptor) if launch else open_listener(settings)
    with listener:
        uvloop.run(_serve(reader, listener, launch))
