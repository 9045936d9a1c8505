"""The gateway of a server that runs all the services.

It is a process of its own, so that no HTTP body is handled on a runner's event loop. The server only holds
its socket, and starts it when a connection waits there, so one that gets no HTTP request pays nothing.
"""

import asyncio
import contextlib
import json
import logging
import os
import socket
import sys
from collections.abc import AsyncIterator, Mapping
from dataclasses import asdict, dataclass

from sealrun_base.tasks import in_background, log_failure

_RESTART_SECONDS = 1
_LAST_REPLIES_SECONDS = 2
_log = logging.getLogger("sealrun")


@dataclass(frozen=True, slots=True)
class GatewayLaunch:
    """What the server tells its gateway on its standard input."""

    listener_descriptor: int
    sockets_descriptor: int  # It refers to the folder that `target` names.
    target: str  # The gRPC address of the workers' Unix sockets.
    overrides: Mapping[str, object]

    def to_line(self) -> str:
        return json.dumps(asdict(self), default=os.fspath) + "\n"

    @classmethod
    def from_line(cls, line: str) -> "GatewayLaunch":
        return cls(**json.loads(line))


class GatewayChild:
    def __init__(self, listener: socket.socket, launch: GatewayLaunch) -> None:
        self._listener = listener
        self._launch = launch
        self._process: asyncio.subprocess.Process | None = None
        self._is_stopping = False

    async def _run(self) -> int:
        command = [sys.executable, "-P", "-m", "sealrun_server.gateway_main"]
        self._process = process = await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.PIPE,  # Its end tells the gateway that the server has died.
            pass_fds=(self._launch.listener_descriptor, self._launch.sockets_descriptor),
            start_new_session=True,
        )
        assert process.stdin
        process.stdin.write(self._launch.to_line().encode())
        if self._is_stopping:
            process.terminate()
        return await process.wait()

    async def _until_called(self) -> None:
        readable = asyncio.Event()
        loop = asyncio.get_running_loop()
        loop.add_reader(self._listener.fileno(), readable.set)
        await readable.wait()
        if not self._is_stopping:
            loop.remove_reader(self._listener.fileno())

    async def _supervise(self) -> None:
        while not self._is_stopping:
            await self._until_called()
            if self._is_stopping:
                return
            try:
                status = await self._run()
            except OSError as error:
                log_failure("Starting the HTTP gateway", error)
            else:
                if self._is_stopping:
                    return
                _log.error("The HTTP gateway ended with status %d, and is started again.", status)
            await asyncio.sleep(_RESTART_SECONDS)

    def stop(self) -> None:
        """Have it drain."""
        if self._is_stopping:
            return
        self._is_stopping = True
        if self._process is not None:
            with contextlib.suppress(ProcessLookupError):
                self._process.terminate()
        # New clients are refused once the gateway too has closed its copy.
        asyncio.get_running_loop().remove_reader(self._listener.fileno())
        self._listener.close()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with in_background(self._supervise()):
                yield
        finally:
            self.stop()
            if self._process is not None:
                try:
                    await asyncio.wait_for(self._process.wait(), _LAST_REPLIES_SECONDS)
                except TimeoutError:
                    self._process.kill()
                    await self._process.wait()
