"""Several server processes on one port, since one event loop keeps only about four cores busy.

The kernel spreads connections over them, and a busy one relays calls to the others. Each is a runner of its
own, with a further port for other machines' runners and Unix sockets for this server's other workers.
"""

import asyncio
import contextlib
import json
import logging
import os
import socket
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace

from sealrun_base.errors import StartupError
from sealrun_base.ledger import Ledger
from sealrun_base.secret import Secret
from sealrun_base.tasks import in_background, log_failure
from sealrun_sandbox.cpus import usable_cpus
from sealrun_sandbox.scratch import own_folder
from sealrun_server.reader import SettingsReader
from sealrun_server.settings import ServerSettings

_CORES_FOR_A_PROCESS = 4
_MOST_BY_DEFAULT = 8
_RESTART_SECONDS = 2
_log = logging.getLogger("sealrun")


def socket_path(folder: str, descriptor: int, name: str) -> str:
    """A socket's path has room for about 100 bytes, which the data folder's alone may pass."""
    return f"/proc/self/fd/{descriptor}/{name}" if sys.platform == "linux" else f"{folder}/{name}"


@contextlib.contextmanager
def sockets_folder(settings: ServerSettings) -> Iterator[tuple[str, int]]:
    """A folder that only the server's user can enter, and a descriptor that refers to it."""
    with own_folder(settings.data_dir.absolute() / "scratch") as folder:
        folder.chmod(0o700)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            yield str(folder), descriptor
        finally:
            os.close(descriptor)


@dataclass(frozen=True, slots=True)
class WorkerPlan:
    """What all the workers share, and which of them this one is. The first starts the others."""

    port: int
    own_ports: Sequence[int]
    ledger_descriptor: int
    sockets_descriptor: int  # It refers to the folder that holds their Unix sockets.
    sockets_folder: str
    index: int = 0

    @property
    def descriptors(self) -> tuple[int, int]:
        return self.ledger_descriptor, self.sockets_descriptor

    def open_ledger(self) -> Ledger:
        return Ledger(len(self.own_ports), self.index, self.ledger_descriptor)

    def _path(self, name: str) -> str:
        return socket_path(self.sockets_folder, self.sockets_descriptor, name)

    def socket_of(self, index: int) -> str:
        """A worker's gRPC address, for calls about a session or a request that it holds."""
        return f"unix:{self._path(str(index))}"

    @property
    def all_sockets(self) -> str:
        """One gRPC address whose calls go to each worker in turn."""
        return "unix:" + ",".join(self._path(str(index)) for index in range(len(self.own_ports)))

    @property
    def relay_sockets(self) -> list[str]:
        return [self._path(f"{index}-relay") for index in range(len(self.own_ports))]


@dataclass(frozen=True, slots=True)
class WorkerLaunch:
    """What the first worker tells another on its standard input. It may hold the database's password."""

    plan: WorkerPlan
    only: str | None
    overrides: dict[str, object] = field(repr=False)
    egress_hosts: list[str]

    def to_line(self) -> str:
        return json.dumps(asdict(self), default=os.fspath) + "\n"

    @classmethod
    def from_line(cls, line: str) -> "WorkerLaunch":
        fields = json.loads(line)
        return cls(plan=WorkerPlan(**fields.pop("plan")), **fields)


def _free_port(host: str, port: int, held: contextlib.ExitStack) -> int:
    try:
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        return int(held.enter_context(socket.create_server((host, port), family=family)).getsockname()[1])
    except OSError:
        raise StartupError(
            f"Can't listen on {host}:{port}. Is another server using it? Try --port."
        ) from None


def worker_count(settings: ServerSettings, only: str | None) -> int:
    """A service on its own is scaled by replicas, unless told otherwise."""
    by_cores = 1 if only else min(_MOST_BY_DEFAULT, usable_cpus() // _CORES_FOR_A_PROCESS)
    return settings.workers or max(1, by_cores)


@contextlib.contextmanager
def planned_workers(settings: ServerSettings, count: int) -> Iterator[WorkerPlan]:
    # Once the port is shared, a second server could join it in silence. So it is tried unshared first.
    with contextlib.ExitStack() as held:
        port = _free_port(settings.host, settings.port, held)
        own_ports = [_free_port(settings.host, 0, held) for _ in range(count)]
    with sockets_folder(settings) as (folder, descriptor):
        yield WorkerPlan(
            port=port,
            own_ports=own_ports,
            ledger_descriptor=Ledger.allocate(count),
            sockets_descriptor=descriptor,
            sockets_folder=folder,
        )


class WorkerSupervisor:
    """Runs the workers other than the first, and restarts any that ends."""

    def __init__(
        self,
        plan: WorkerPlan,
        ledger: Ledger,
        only: str | None,
        reader: SettingsReader,
        database_url: Secret | None,
        metrics_port: int | None,
        http_port: int | None,
    ) -> None:
        self._plan = plan
        self._ledger = ledger
        self._only = only
        self._reader = reader
        self._database_url = database_url
        self._metrics_port = metrics_port
        self._http_port = http_port
        self._running: set[asyncio.subprocess.Process] = set()
        self._stopping = asyncio.Event()

    def _launch(self, index: int) -> WorkerLaunch:
        # The number of builds at once is the machine's, so the first worker makes them all.
        overrides = {**self._reader.overrides, "build_workers": 0}
        if self._database_url is not None:
            overrides["database_url"] = self._database_url.reveal()
        if self._metrics_port is not None:
            overrides["metrics_port"] = self._metrics_port + index
        if self._http_port is not None:
            overrides["http_port"] = self._http_port  # They too must keep their steps from it.
        return WorkerLaunch(
            plan=replace(self._plan, index=index),
            only=self._only,
            overrides=overrides,
            egress_hosts=list(self._reader.egress_hosts),
        )

    async def _run(self, index: int) -> int:
        command = [sys.executable, "-P", "-m", "sealrun_server.worker_main"]
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.PIPE,  # Its end tells the worker that the first one has died.
            pass_fds=self._plan.descriptors,
            start_new_session=True,
        )
        assert process.stdin
        process.stdin.write(self._launch(index).to_line().encode())
        self._running.add(process)
        if self._stopping.is_set():
            process.terminate()
        try:
            return await process.wait()
        finally:
            self._running.discard(process)
            self._ledger.clear(index)

    async def _supervise(self, index: int, ended: asyncio.Event) -> None:
        try:
            while not self._stopping.is_set():
                try:
                    status = await self._run(index)
                except OSError as error:
                    log_failure("Starting a worker process", error)
                else:
                    if not self._stopping.is_set():
                        _log.error("A worker process ended with status %d, and is started again.", status)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._stopping.wait(), _RESTART_SECONDS)
        finally:
            ended.set()

    def stop(self) -> None:
        """Have them drain. Doing it twice cancels their steps."""
        self._stopping.set()
        for process in self._running:
            with contextlib.suppress(ProcessLookupError):
                process.terminate()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        endings = {index: asyncio.Event() for index in range(1, len(self._plan.own_ports))}
        async with contextlib.AsyncExitStack() as stack:
            for index, ended in endings.items():
                await stack.enter_async_context(in_background(self._supervise(index, ended)))
            try:
                yield
            finally:
                if not self._stopping.is_set():
                    self.stop()
                for ended in endings.values():
                    await ended.wait()
