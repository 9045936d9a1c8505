"""Several server processes on one port, since one event loop keeps only about four cores busy.

The kernel spreads connections over them. Each is a runner of its own, with a further port at which the
others reach it.
"""

import asyncio
import contextlib
import json
import logging
import os
import socket
import sys
from collections.abc import AsyncIterator, Sequence
from dataclasses import asdict, dataclass, replace

from sealrun_cli.server.settings import ServerSettings
from sealrun_common.errors import StartupError
from sealrun_common.secret import Secret

_CORES_FOR_A_PROCESS = 4
_MOST_BY_DEFAULT = 8
_RESTART_SECONDS = 2
_log = logging.getLogger("sealrun")


@dataclass(frozen=True, slots=True)
class Crew:
    """The ports of all the processes, and which of them this one is. The first starts the others."""

    port: int
    own_ports: Sequence[int]
    index: int = 0


def _free_port(host: str, port: int, held: contextlib.ExitStack) -> int:
    try:
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        return int(held.enter_context(socket.create_server((host, port), family=family)).getsockname()[1])
    except OSError:
        raise StartupError(
            f"Can't listen on {host}:{port}. Is another server using it? Try --port."
        ) from None


def plan_crew(settings: ServerSettings, only: str | None) -> Crew | None:
    """None for a single process. A service on its own is scaled by replicas, unless told otherwise."""
    by_cores = 1 if only else min(_MOST_BY_DEFAULT, (os.cpu_count() or 1) // _CORES_FOR_A_PROCESS)
    if (count := settings.workers or by_cores) <= 1:
        return None
    # Once the port is shared, a second server could join it in silence. So it is tried unshared first.
    with contextlib.ExitStack() as held:
        port, *own_ports = (_free_port(settings.host, each, held) for each in (settings.port, *[0] * count))
    return Crew(port, own_ports)


class Members:
    """The processes other than the first."""

    def __init__(self, orders: Sequence[bytes], environments: Sequence[dict[str, str]]) -> None:
        self._running: set[asyncio.subprocess.Process] = set()
        self._stopping = asyncio.Event()
        self.tasks = [
            asyncio.create_task(self._keep(*each)) for each in zip(orders, environments, strict=True)
        ]

    async def _keep(self, order: bytes, environment: dict[str, str]) -> None:
        while not self._stopping.is_set():
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", __name__),
                stdin=asyncio.subprocess.PIPE,  # Its end tells the member that the first process has died.
                env=environment,
                start_new_session=True,
            )
            assert process.stdin
            process.stdin.write(order)
            self._running.add(process)
            if self._stopping.is_set():
                process.terminate()
            code = await process.wait()
            self._running.discard(process)
            if not self._stopping.is_set():
                _log.error("A worker process ended with status %d, and is started again.", code)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._stopping.wait(), _RESTART_SECONDS)

    def stop(self) -> None:
        """Have them drain. Doing it twice cancels their steps."""
        self._stopping.set()
        for process in self._running:
            with contextlib.suppress(ProcessLookupError):
                process.terminate()

    async def ended(self) -> None:
        if not self._stopping.is_set():
            self.stop()
        await asyncio.gather(*self.tasks)


@contextlib.asynccontextmanager
async def other_members(
    crew: Crew,
    only: str | None,
    egress_hosts: Sequence[str],
    database_url: Secret | None,
    metrics_port: int | None,
) -> AsyncIterator[Members]:
    orders, environments = [], []
    for index in range(1, len(crew.own_ports)):
        order = {"crew": asdict(replace(crew, index=index)), "only": only, "egress_hosts": list(egress_hosts)}
        orders.append(json.dumps(order).encode() + b"\n")
        environments.append(environment := dict(os.environ))
        if database_url is not None:
            environment["SEALRUN_DATABASE_URL"] = database_url.reveal()
        if metrics_port is not None:
            environment["SEALRUN_METRICS_PORT"] = str(metrics_port + index)
    members = Members(orders, environments)
    try:
        yield members
    finally:
        await members.ended()


if __name__ == "__main__":
    from sealrun_cli.server.command import startup_errors_explained
    from sealrun_cli.server.lifetime import run_server

    given = json.loads(sys.stdin.readline())
    with startup_errors_explained():
        run_server(ServerSettings(), given["only"], given["egress_hosts"], crew=Crew(**given["crew"]))
