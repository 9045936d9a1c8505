"""Chooses a step's backend. A remote one is opened when it is first needed."""

import asyncio
import contextlib
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from sealrun_base.errors import FailedPrecondition, StartupError
from sealrun_runner.backends.interface import Backend
from sealrun_runner.backends.local import LocalBackends
from sealrun_runner.model.runtimes import RUNTIMES, Runtime

OpenRemote = Callable[[str], AbstractAsyncContextManager[Backend]]


class Backends:
    def __init__(self, local: LocalBackends, default: str, open_remote: OpenRemote) -> None:
        self.local = local.jails
        self._isolates = local.isolates
        self._default = default
        self._open_remote = open_remote
        self._opened: dict[str, Backend] = {self.local.name: self.local}
        self._opening = asyncio.Lock()
        self._stack = contextlib.AsyncExitStack()

    @property
    def has_remote(self) -> bool:
        return len(self._opened) > 1

    async def open(self, name: str) -> Backend:
        async with self._opening:
            if name not in self._opened:
                self._opened[name] = await self._stack.enter_async_context(self._open_remote(name))
        return self._opened[name]

    async def for_runtime(self, runtime: Runtime, tenants_choice: str = "") -> Backend:
        if RUNTIMES[runtime].in_isolate:
            return self._isolates
        return await self.for_processes(tenants_choice)

    async def for_processes(self, tenants_choice: str) -> Backend:
        name = tenants_choice or self._default
        try:
            return self._opened.get(name) or await self.open(name)
        except StartupError as error:
            message = f"This tenant's backend is {name}. {error}"
            raise FailedPrecondition("BACKEND_UNAVAILABLE", message) from None

    async def close(self) -> None:
        await self._stack.aclose()
