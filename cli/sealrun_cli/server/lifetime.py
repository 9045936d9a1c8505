"""A server's life: start, serve until told to stop, drain, and stop all that it started."""

import asyncio
import contextlib
import ctypes
import fcntl
import logging
import os
import re
import resource
import signal
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import grpc
import uvloop

from sealrun_cli.server import private
from sealrun_cli.server.crew import Crew, Members, other_members, plan_crew
from sealrun_cli.server.settings import ServerSettings
from sealrun_cli.server.transport import reachable_address, server_credentials
from sealrun_cli.server.wiring import Services
from sealrun_common.errors import StartupError
from sealrun_common.rpc.server import RpcServer
from sealrun_common.tasks import in_background
from sealrun_common.telemetry.main import TelemetrySettings, open_telemetry

if TYPE_CHECKING:
    from sealrun_runner.main import Runner

_LAST_CALLS_SECONDS = 5
_MAX_DESCRIPTORS = 65_536
_M_ARENA_MAX = -8
_log = logging.getLogger("sealrun")


def _prepare_process(settings: ServerSettings) -> None:
    # uvloop starts a program with a plain fork, in whose child gRPC's fork handlers can crash or hang.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 2)  # Or each thread that ever held a large value's chunks keeps their memory.
    # Beside a busy thread, the event loop waits this long after each system call.
    sys.setswitchinterval(0.0002)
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
    """The lock tells clients that the file isn't one that a killed server left."""
    partial = path.with_suffix(f".{os.getpid()}")
    with partial.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(text, file=file, flush=True)
        partial.rename(path)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


@dataclass
class _Life:
    settings: ServerSettings
    only: str | None
    egress_hosts: Sequence[str]
    is_private: bool
    crew: Crew | None
    credentials: grpc.ServerCredentials | None
    _stopping: asyncio.Event = field(default_factory=asyncio.Event)
    _runner: "Runner | None" = None
    _members: Members | None = None
    _starting: asyncio.Task[None] | None = None

    def _on_signal(self) -> None:
        if self._starting is not None and not self._stopping.is_set():
            self._starting.cancel()
        elif self._stopping.is_set() and self._runner:
            self._runner.pipeline.runs.cancel_all("The server was told twice to stop.")
        if self._members:
            self._members.stop()
        self._stopping.set()

    async def live(self) -> None:
        loop, self._starting = asyncio.get_running_loop(), asyncio.current_task()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._on_signal)
        if self.crew and self.crew.index:
            loop.add_reader(sys.stdin.fileno(), os._exit, 1)  # The first process was killed.
        async with contextlib.AsyncExitStack() as stack:
            server = await self._start(stack)
            self._starting = None
            await self._stopping.wait()
            _log.info("Stopping.")
            await server.begin_drain()
            if self._runner:
                await self._runner.drain(0 if self.is_private else self.settings.drain_seconds)
            await server.stop(_LAST_CALLS_SECONDS if self._runner else self.settings.drain_seconds)

    async def _start(self, stack: contextlib.AsyncExitStack) -> RpcServer:
        settings, only, crew = self.settings, self.only, self.crew
        credentials = self.credentials
        name = f"sealrun-{only}" if only else "sealrun"
        metrics_port = stack.enter_context(
            open_telemetry(TelemetrySettings(), name, settings.host, settings.log_level)
        )
        services = Services(settings, self.egress_hosts, stack)
        authenticate = await services.open(only)
        server = RpcServer(
            services.servicers,
            authenticate,
            settings.max_request_bytes,
            settings.max_connection_age_seconds,
            shares_port=crew is not None,
        )
        port = server.listen(settings.host, crew.port if crew else settings.port, credentials)
        own_port = server.listen(settings.host, crew.own_ports[crew.index], credentials) if crew else None
        stack.push_async_callback(server.stop, 0)
        if services.runner:
            await self._join(services.runner, port, own_port, metrics_port)
        await server.start()
        if crew is None or not crew.index:
            if crew:
                others = other_members(crew, only, self.egress_hosts, services.database_url, metrics_port)
                self._members = await stack.enter_async_context(others)
            await self._announce(reachable_address(settings.host, port), stack)
        return server

    async def _join(
        self, runner: "Runner", port: int, own_port: int | None, metrics_port: int | None
    ) -> None:
        self._runner, crew = runner, self.crew or Crew(port, [port])
        for index, each in enumerate(crew.own_ports):
            runner.pipeline.egress.protect(each)
            if metrics_port is not None:
                runner.pipeline.egress.protect(metrics_port - crew.index + index)
        runner.pipeline.egress.protect(port)
        for peer in (
            self.settings.compiler_address,
            self.settings.builder_address,
            self.settings.secrets_address,
        ):
            for each in re.findall(r":([0-9]+)(?:,|$)", peer):  # It may be on this machine.
                runner.pipeline.egress.protect(int(each))
        address = runner.pipeline.settings.advertise_address or reachable_address(self.settings.host, port)
        await runner.cluster.join(f"{address.rpartition(':')[0]}:{own_port}" if own_port else address)
        for check in runner.pipeline.backends.local.checks:
            if not (check.passed or crew.index):
                _log.log(
                    logging.ERROR if check.required else logging.WARNING, "%s %s", check.detail, check.remedy
                )

    async def _announce(self, address: str, stack: contextlib.AsyncExitStack) -> None:
        folder = self.settings.data_dir
        if self.is_private:
            stack.enter_context(_published(folder / private.ADDRESS_FILE, f"{address} {os.getpid()}"))
            await stack.enter_async_context(in_background(private.until_unused(folder, self._stopping.set)))
        else:
            stack.enter_context(
                _published(folder / (f"{self.only}-address" if self.only else "address"), address)
            )
        _log.info("Serving %s on %s; data is in %s.", self.only or "all services", address, folder)


def run_server(
    settings: ServerSettings,
    only: str | None = None,
    egress_hosts: Sequence[str] = (),
    *,
    is_private: bool = False,
    crew: Crew | None = None,
) -> None:
    _prepare_process(settings)
    credentials = server_credentials(settings)
    if crew is None and not is_private:
        crew = plan_crew(settings, only)
    with contextlib.suppress(asyncio.CancelledError):  # Stopped during start-up.
        uvloop.run(_Life(settings, only, egress_hosts, is_private, crew, credentials).live())
