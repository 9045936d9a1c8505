"""The event loop of top-level `await`. It lasts as the variables do, and its tasks go on between steps."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any


class EventLoop:
    """It runs only for code that awaits, so that other code may still call `asyncio.run`."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None

    def run(self, code: Coroutine[Any, Any, object]) -> None:
        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        task = self._loop.create_task(code)
        try:
            self._loop.run_until_complete(task)
        except (KeyboardInterrupt, SystemExit) as ending:
            if task.done():
                raise
            # The code was waiting. Cancelling it runs its clean-up, and tells where it was.
            task.cancel()
            try:
                self._loop.run_until_complete(task)
            except asyncio.CancelledError as cancelled:
                raise ending.with_traceback(cancelled.__traceback__) from None
            raise

    def run_until_readable(self, fd: int) -> None:
        """Returns at once if no step has awaited."""
        if self._loop is None or self._loop.is_closed():
            return
        self._loop.add_reader(fd, self._loop.stop)
        with contextlib.suppress(KeyboardInterrupt, SystemExit):  # A background task ends only itself.
            self._loop.run_forever()
        self._loop.remove_reader(fd)
