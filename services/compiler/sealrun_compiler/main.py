"""Wires the compiler service together."""

import contextlib
from collections.abc import AsyncIterator

from sealrun_base.rpc.servicer import Servicer
from sealrun_compiler.pool import WorkerPool
from sealrun_compiler.servicer import CompilerServicer
from sealrun_compiler.settings import CompilerSettings

__all__ = ["CompilerSettings", "open_compiler"]


@contextlib.asynccontextmanager
async def open_compiler(settings: CompilerSettings) -> AsyncIterator[list[Servicer]]:
    """Yields at once: the first worker process starts in the background."""
    async with WorkerPool(settings) as pool:
        yield [CompilerServicer(pool, settings)]
