"""A server's life: start, serve until told to stop, drain, and stop all that it started."""

import asyncio
import contextlib
import logging
import os
import resource
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path

import uvloop

from sealrun_cli.server import private
from sealrun_cli.server.settings import ServerSettings
from sealrun_cli.server.transport import reachable_address, server_credentials
from sealrun_cli.server.wiring import Services
from sealrun_common.errors import StartupError
from sealrun_common.rpc.server import RpcServer
from sealrun_common.tasks import in_background
from sealrun_common.telemetry.main import TelemetrySettings, open_telemetry

_LAST_CALLS_SECONDS = 5
_MAX_DESCRIPTORS = 65_536
_log = logging.getLogger("sealrun")


def _prepare_process(settings: ServerSettings) -> None:
    # uvloop starts a program with a plain fork, in whose child gRPC's fork handlers can crash or hang.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StartupError(f"Can't make the data folder {settings.data_dir}: {error.strerror}.") from None
    if not os.access(settings.data_dir, os.W_OK):
        raise StartupError(f"Can't write to the data folder {settings.data_dir}. Try --data-dir.")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):  # Each ready sandbox holds a few descriptors.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MAX_DESCRIPTORS)), hard))


@contextlib.contextmanager
def _published(path: Path, text: str) -> Iterator[None]:
    partial = path.with_suffix(f".{os.getpid()}")
    partial.write_text(f"{text}\n")
    partial.rename(path)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


async def _serve(
    settings: ServerSettings, only: str | None, egress_hosts: Sequence[str], is_private: bool
) -> None:
    loop, stopping, main = asyncio.get_running_loop(), asyncio.Event(), asyncio.current_task()
    credentials, ready = server_credentials(settings), False

    def stop() -> None:
        if main is not None and not ready and not stopping.is_set():
            main.cancel()
        elif stopping.is_set() and ready and services.runner:
            services.runner.pipeline.runs.cancel_all("The server was told twice to stop.")
        stopping.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop)
    async with contextlib.AsyncExitStack() as stack:
        name = f"sealrun-{only}" if only else "sealrun"
        metrics_port = stack.enter_context(
            open_telemetry(TelemetrySettings(), name, settings.host, settings.log_level)
        )
        services = Services(settings, egress_hosts, stack)
        authenticate = await services.open(only)
        server = RpcServer(
            services.servicers, authenticate, settings.max_request_bytes, settings.max_connection_age_seconds
        )
        port = server.listen(settings.host, settings.port, credentials)
        address = reachable_address(settings.host, port)
        stack.push_async_callback(server.stop, 0)
        if runner := services.runner:
            runner.pipeline.egress.protect(port)
            if metrics_port is not None:
                runner.pipeline.egress.protect(metrics_port)
            await runner.cluster.join(runner.pipeline.settings.advertise_address or address)
            for check in runner.pipeline.backends.local.checks:
                if not check.passed:
                    _log.log(
                        logging.ERROR if check.required else logging.WARNING,
                        "%s %s",
                        check.detail,
                        check.remedy,
                    )
        await server.start()
        ready = True
        if is_private:
            stack.enter_context(
                _published(settings.data_dir / private.ADDRESS_FILE, f"{address} {os.getpid()}")
            )
            await stack.enter_async_context(
                in_background(private.until_unused(settings.data_dir, stopping.set))
            )
        else:
            stack.enter_context(
                _published(settings.data_dir / (f"{only}-address" if only else "address"), address)
            )
        _log.info("Serving %s on %s; data is in %s.", only or "all services", address, settings.data_dir)

        await stopping.wait()
        _log.info("Stopping.")
        await server.begin_drain()
        if runner:
            await runner.drain(0 if is_private else settings.drain_seconds)
        await server.stop(_LAST_CALLS_SECONDS if runner else settings.drain_seconds)


def run_server(
    settings: ServerSettings,
    only: str | None = None,
    egress_hosts: Sequence[str] = (),
    *,
    is_private: bool = False,
) -> None:
    _prepare_process(settings)
    with contextlib.suppress(asyncio.CancelledError):  # Stopped during start-up.
        uvloop.run(_serve(settings, only, egress_hosts, is_private))
