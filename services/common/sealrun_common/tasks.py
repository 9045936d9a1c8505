"""Background work that has an owner."""

import asyncio
import contextlib
import logging
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any

from sealrun_common.errors import ServiceError

_log = logging.getLogger(__name__)


def log_failure(what: str, error: BaseException) -> None:
    if isinstance(error, ServiceError):
        _log.warning("%s failed: %s", what, error.message)
    else:  # An exception's own text could quote a value, so only its type and frames are logged.
        frames = "".join(traceback.format_tb(error.__traceback__))
        _log.error("%s failed with %s\n%s", what, type(error).__qualname__, frames)


def _name(work: object) -> str:
    return getattr(getattr(work, "func", work), "__qualname__", "Background work")


@contextlib.asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run `work` for the length of the block."""

    def report(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log_failure(_name(work), error)

    task = asyncio.create_task(work)
    task.add_done_callback(report)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def every(seconds: float, work: Callable[[], Awaitable[object]]) -> None:
    """Do `work` now and then again and again. A failure is logged, and the next round tries anew."""
    while True:
        try:
            await work()
        except Exception as error:
            log_failure(_name(work), error)
        await asyncio.sleep(seconds)
