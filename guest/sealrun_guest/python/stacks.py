"""Finds where running code is: in its threads, and in the coroutines that it awaits."""

import sys
from types import FrameType
from typing import Any

from .program import FILENAME

_MAX_TASKS_FOLLOWED = 100  # Tasks may wait for one another in a circle.


def awaiting_frames(task: Any) -> list[FrameType]:
    """From a task's coroutine inwards, and on through the tasks that it waits for."""
    frames: list[FrameType] = []
    for _ in range(_MAX_TASKS_FOLLOWED):
        coroutine = task.get_coro() if hasattr(task, "get_coro") else None
        while frame := getattr(coroutine, "cr_frame", None):
            frames.append(frame)
            coroutine = getattr(coroutine, "cr_await", None)
        gathered = (each for each in getattr(task, "_children", ()) if not each.done())
        task = getattr(task, "_fut_waiter", None) or next(gathered, None)
        if task is None:
            break
    return frames


def thread_frames(frame: FrameType | None) -> list[FrameType]:
    """From the outermost inwards. If the thread is idle in an event loop, they go on into what it awaits."""
    frames: list[FrameType] = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    frames.reverse()
    for index in reversed(range(len(frames))):
        code = frames[index].f_code
        if code.co_filename == FILENAME:
            break
        if code.co_qualname == "BaseEventLoop.run_until_complete":
            return frames[:index] + _awaited(frames[index].f_locals.get("future"))
    return frames


def _awaited(main_task: Any) -> list[FrameType]:
    """The main task's frames, or else, once the code itself has ended, those of a task that it started."""
    if not hasattr(main_task, "get_loop"):
        return []
    for task in (main_task, *sys.modules["asyncio"].all_tasks(main_task.get_loop())):
        frames = awaiting_frames(task)
        if any(frame.f_code.co_filename == FILENAME for frame in frames):
            return frames
    return []
