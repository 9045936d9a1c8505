"""Runs code that awaits at the top level, and the tasks that it starts, to their end.

Only such code imports this module, because asyncio is slow to load.
"""

import ast
import asyncio
import gc
import sys
from collections.abc import Coroutine, Iterator
from types import FrameType
from typing import Any

from .program import FILENAME, Program
from .stacks import awaiting_frames

_RECHECK_SECONDS = 0.02
# A task that waits here has nothing to do until another gives it something.
_IDLE_PLACES = frozenset({"Queue.get", "Event.wait", "Condition.wait", "Server.serve_forever"})
_RACE_CALLBACKS = frozenset({"_on_completion", "_handle_completion"})


class _Task(asyncio.Task[Any]):
    is_raced = False

    def add_done_callback(self, callback: Any, **options: Any) -> None:
        # The code that gives a task to `asyncio.wait` or `as_completed` says itself how long to wait for it.
        if getattr(callback, "__name__", "") in _RACE_CALLBACKS and _caller(sys._getframe(1)):
            self.is_raced = True
        super().add_done_callback(callback, **options)


def run(module: Coroutine[Any, Any, object], program: Program) -> None:
    asyncio.run(_TaskTracker(program).finish(module))


class _TaskTracker:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._endless_lines: set[int] | None = None
        self._running: set[_Task] = set()
        self._failed: list[_Task] = []
        self._unseen_errors: list[BaseException] = []

    async def finish(self, module: Coroutine[Any, Any, object]) -> None:
        loop = asyncio.get_running_loop()
        loop.set_task_factory(self._new_task)
        loop.set_exception_handler(self._on_loop_error)
        await module
        await asyncio.sleep(0)  # A task that was just made takes its first step.
        while True:
            self._raise_unseen_failure()
            busy = [task for task in self._running if not self._lingers(task)]
            if not busy:
                break
            await asyncio.wait(busy, timeout=_RECHECK_SECONDS)
        if self._failed:  # `gather` may have taken the error, into a future that nobody awaited.
            await asyncio.sleep(0)
            for each in gc.get_objects():
                if _is_gathering(each) and _has_unseen_failure(each):
                    self._on_loop_error(loop, {"future": each, "exception": each.exception()})
            self._raise_unseen_failure()

    def _on_loop_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if _is_gathering(context.get("future")) and isinstance(context.get("exception"), Exception):
            self._unseen_errors.append(context["exception"])
        else:
            loop.default_exception_handler(context)

    def _new_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        if _caller(sys._getframe(1)) is None:  # A library's own, such as one that keeps a connection alive.
            return asyncio.Task(coroutine, loop=loop, **options)
        task = _Task(coroutine, loop=loop, **options)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: _Task) -> None:
        self._running.discard(task)
        if _has_unseen_failure(task):
            self._failed.append(task)

    def _raise_unseen_failure(self) -> None:
        for task in self._failed:
            if _has_unseen_failure(task) and not task.is_raced:
                task.result()
        if self._unseen_errors:
            raise self._unseen_errors[0]

    def _lingers(self, task: _Task) -> bool:
        """Whether the step may end without this task, as it is raced, idle or in an endless loop."""
        if task.is_raced:
            return True
        waiter = getattr(task, "_fut_waiter", None)
        if waiter is None or waiter.done():  # It is about to run.
            return False
        frames = awaiting_frames(task)
        if frames and frames[-1].f_code.co_qualname in _IDLE_PLACES:
            return True
        if len(frames) < 2 or frames[-1].f_code is not asyncio.sleep.__code__:
            return False
        if self._endless_lines is None:
            self._endless_lines = set(_endless_lines(self._program.tree()))
        sleeper = frames[-2]
        return sleeper.f_code.co_filename == FILENAME and sleeper.f_lineno in self._endless_lines


def _is_gathering(future: object) -> bool:
    """Whether it is what `asyncio.gather` returned for some of the step's own tasks."""
    if type(future).__name__ != "_GatheringFuture":
        return False
    return any(isinstance(each, _Task) for each in getattr(future, "_children", ()))


def _has_unseen_failure(task: asyncio.Future[Any]) -> bool:
    """Asking for the exception itself would count as seeing it."""
    return bool(getattr(task, "_log_traceback", False))


def _caller(frame: FrameType | None) -> FrameType | None:
    """The frame that called into asyncio, if it is the step's own code."""
    while frame and frame.f_globals.get("__package__") == "asyncio":
        frame = frame.f_back
    return frame if frame and frame.f_code.co_filename == FILENAME else None


def _endless_lines(module: ast.Module) -> Iterator[int]:
    """The lines of each `while True` that has no way out and takes no work items, such as a heartbeat."""
    for node in ast.walk(module):
        is_unconditional = isinstance(node, ast.While) and getattr(node.test, "value", None) in (True, 1)
        if isinstance(node, ast.While) and is_unconditional and not any(map(_may_end_work, ast.walk(node))):
            yield from range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _may_end_work(node: ast.AST) -> bool:
    match node:
        case ast.Break() | ast.Return() | ast.Raise() | ast.Yield():
            return True
        case ast.Attribute(attr="get_nowait" | "pop" | "popleft") | ast.Name(id="next" | "anext"):
            return True
        case ast.Await(value=ast.Call(func=ast.Attribute(attr="get"), args=[], keywords=[])):
            return True
    return False
