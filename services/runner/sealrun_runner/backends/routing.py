"""Chooses a step's backend. A remote one is opened when it is first needed."""

import asyncio
import contextlib
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from sealrun_base.errors import FailedPrecondition, StartupError
from sealrun_runner.model.job import Backend


class Backends:
    def __init__(
        self, local: Backend, default: str, open_remote: Callable[[str], AbstractAsyncContextManager[Backend]]
    ) -> None:
        self.local, self._default, self._open_remote = local, default, open_remote
        self.opened = {local.name: local}
        self._opening = asyncio.Lock()
        self._stack = contextlib.AsyncExitStack()

    async def open(self, name: str) -> Backend:
        async with self._opening:
            if name not in self.opened:
                self.opened[name] = await self._stack.enter_async_context(self._open_remote(name))
        return self.opened[name]

    async def for_processes(self, tenants_choice: str) -> Backend:
        name = tenants_choice or self._default
        try:
            return self.opened.get(name) or await self.open(name)
        except StartupError as error:
            raise FailedPrecondition(
                "BACKEND_UNAVAILABLE", f"This tenant's backend is {name}. {error}"
            ) from None

    async def close(self) -> None:
        await self._stack.aclose()
