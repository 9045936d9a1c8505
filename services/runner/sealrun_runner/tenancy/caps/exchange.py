"""The background loop in which a runner trades its part of the caps with the others."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from sealrun_base.tasks import log_failure

_RETRY_SECONDS = 0.5


async def keep_exchanging(exchange: Callable[[], Awaitable[float | None]], is_due: asyncio.Event) -> None:
    """`exchange` returns the seconds until the next round, or None if only `is_due` calls for one."""
    is_failing = False
    while True:
        is_due.clear()
        try:
            pause = await exchange()
        except Exception as error:
            if not is_failing:
                log_failure("Sharing caps with the other runners", error)
            is_failing = True
            await asyncio.sleep(_RETRY_SECONDS)
            continue
        is_failing = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(pause):
                await is_due.wait()
