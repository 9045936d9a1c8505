"""Keeps what the server says of its health true."""

import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sealrun_base.rpc.server import RpcServer

CHECK_SECONDS = 0.5
_log = logging.getLogger("sealrun")

# A probe says in a sentence what is wrong, or returns None if all is well.
Probe = Callable[[], Awaitable[str | None]]


@dataclass(frozen=True, slots=True)
class Need:
    """Something that some services can't work without."""

    probe: Probe
    services: Sequence[str]  # Their full gRPC names.


def tolerating(seconds: float, probe: Probe, clock: Callable[[], float] = time.monotonic) -> Probe:
    """Reports a problem only once it has lasted that long."""
    last_healthy = clock()

    async def tolerant() -> str | None:
        nonlocal last_healthy
        problem = await probe()
        if problem is None:
            last_healthy = clock()
        return problem if clock() - last_healthy > seconds else None

    return tolerant


class Health:
    def __init__(self, server: RpcServer, needs: Sequence[Need], ready_file: Path | None) -> None:
        """`ready_file` exists while all is well, for probes that can't speak gRPC over TLS."""
        self._server = server
        self._needs = needs
        self._ready_file = ready_file
        self._problems: list[str] | None = None
        self._is_draining = False

    async def check(self) -> None:
        problems = []
        broken: set[str] = set()
        for need in self._needs:
            if problem := await need.probe():
                problems.append(problem)
                broken.update(need.services)
        if self._is_draining:
            return
        self._show_ready(not problems)
        if problems == self._problems:
            return
        if problems:
            _log.error("Not serving. %s", " ".join(problems))
        elif self._problems:
            _log.info("Serving again.")
        self._problems = problems
        await self._server.report_health(broken)

    def _show_ready(self, is_ready: bool) -> None:
        if self._ready_file is None:
            return
        with contextlib.suppress(OSError):  # The disk may be full, and the next check tries again.
            if not is_ready:
                self._ready_file.unlink()
            elif not self._ready_file.exists():
                self._ready_file.touch()

    def withdraw(self) -> None:
        self._is_draining = True
        self._show_ready(False)
