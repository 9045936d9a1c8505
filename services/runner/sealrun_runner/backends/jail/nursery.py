"""One template, and the cells that it keeps ready. Their number follows demand."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sealrun_base.errors import ServiceError
from sealrun_runner.backends.jail.cell import Cell, CellKind, cell_failed
from sealrun_runner.backends.jail.template import JailHost, Template, TemplateKind
from sealrun_sandbox.images.layout import ImageLayout

_MAX_READY = 8  # Of one kind.
_MAX_KINDS = 8
_FIRST_KINDS = 2  # These are stocked at once. Further ones only when they are asked for again.
_REFILL_DELAY = 0.016  # Seconds. A short step then ends before its successor's making competes with it.
_REPLY_DELAY = 0.002  # On a quiet runner, a step's reply then leaves before its cell's end competes with it.
_REMOVAL_DELAY = 0.1
_MAX_UNREMOVED = 128
_log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Shelf:
    ready: deque[Cell] = field(default_factory=deque)
    coming: int = 0
    busy: int = 0
    wanted: int = 1
    peak: int = 0  # The most that were busy at once since the last trim.


class Nursery:
    def __init__(self, host: JailHost, image: ImageLayout, kind: TemplateKind, scratch: Path) -> None:
        self._host, self._image, self._kind, self._scratch = host, image, kind, scratch
        self._template: Template | None = None
        self._starting = asyncio.Lock()
        self._shelves: dict[CellKind, _Shelf] = {}
        self._recent_kinds: deque[CellKind] = deque(maxlen=_MAX_KINDS)
        self._making: set[asyncio.Task[None]] = set()
        self._removing: set[asyncio.Task[None]] = set()
        self._dead: list[Cell] = []
        self._unremoved = 0
        self._closed = False
        self.users = 0  # Cells that are taken or asked for.
        self.last_use = time.monotonic()

    async def _running_template(self) -> Template:
        async with self._starting:
            if self._template is None or not self._template.alive:
                if self._template is not None:
                    await self._template.stop()
                self._template = None
                self._template = await Template.start(self._host, self._image, self._kind, self._scratch)
            return self._template

    async def _make(self, kind: CellKind, rehearse: bool = False) -> Cell:
        while self._unremoved > _MAX_UNREMOVED:
            await asyncio.wait(self._removing, return_when=asyncio.FIRST_COMPLETED)
        template = await self._running_template()
        try:
            cell = Cell(self._host, kind, self._scratch)
        except OSError as error:
            raise cell_failed(error.strerror or type(error).__name__) from None
        try:
            await cell.start(template, rehearse)
        except BaseException:
            self._remove(cell)
            raise
        return cell

    async def take(self, kind: CellKind) -> Cell:
        """`release` must follow."""
        self.users += 1
        try:
            cell = self._ready_cell(kind) or await self._make_or_retry(kind)
        except BaseException:
            self.users -= 1
            raise
        if (shelf := self._shelves.get(kind)) is not None:
            shelf.busy += 1
            shelf.peak = max(shelf.peak, shelf.busy)
            shelf.wanted = min(_MAX_READY, max(shelf.wanted, shelf.busy + 1))
            asyncio.get_running_loop().call_later(_REFILL_DELAY if shelf.ready else 0, self._refill, kind)
        return cell

    async def _make_or_retry(self, kind: CellKind) -> Cell:
        try:
            return await self._make(kind)
        except ServiceError as error:
            if error.reason != "SANDBOX_UNAVAILABLE":
                raise
        await asyncio.sleep(0.05)  # Its template may have died a moment ago.
        return await self._make(kind)

    def _ready_cell(self, kind: CellKind) -> Cell | None:
        if kind not in self._shelves and kind.workspace is None and len(self._shelves) < _MAX_KINDS:
            if len(self._shelves) < _FIRST_KINDS or kind in self._recent_kinds:
                self._shelves[kind] = _Shelf()
            else:
                self._recent_kinds.append(kind)
        shelf = self._shelves.get(kind)
        while shelf and shelf.ready:
            if (cell := shelf.ready.popleft()).alive:
                return cell
            self._remove(cell)
        return None

    def release(self, cell: Cell) -> None:
        self.users -= 1
        self.last_use = time.monotonic()
        if (shelf := self._shelves.get(cell.kind)) is not None:
            shelf.busy = max(0, shelf.busy - 1)
        self._remove(cell, after_reply=not self.users)

    def _refill(self, kind: CellKind) -> None:
        shelf = self._shelves.get(kind)
        while shelf and not self._closed and len(shelf.ready) + shelf.coming < shelf.wanted:
            shelf.coming += 1
            _own(self._making, self._stock(kind, shelf))

    async def _stock(self, kind: CellKind, shelf: _Shelf) -> None:
        try:
            cell = await self._make(kind, rehearse=bool(shelf.ready) and not self.users)
        except ServiceError as error:  # The next step tries again, and gets the error itself.
            _log.warning("%s", error.message)
        else:
            shelf.ready.append(cell)
        finally:
            shelf.coming -= 1

    def _remove(self, cell: Cell, after_reply: bool = False) -> None:
        if after_reply:
            asyncio.get_running_loop().call_later(_REPLY_DELAY, self._kill_dead)
        else:
            cell.kill()
        self._unremoved += 1
        self._dead.append(cell)
        if len(self._dead) == 1:
            _own(self._removing, self._remove_dead())

    def _kill_dead(self) -> None:
        for cell in self._dead:
            cell.kill()

    async def _remove_dead(self) -> None:
        """Several at once: a thread's start costs as much as a cell's removal, and the kernel batches too."""
        await asyncio.sleep(_REMOVAL_DELAY)
        self._kill_dead()
        cells, self._dead = self._dead, []
        try:
            await asyncio.to_thread(_remove_all, cells)
        finally:
            self._unremoved -= len(cells)

    def trim(self, keep: frozenset[CellKind] = frozenset()) -> None:
        """Shrink to the demand since the last trim."""
        for kind, shelf in list(self._shelves.items()):
            shelf.wanted = min(_MAX_READY, shelf.peak + 1 if shelf.peak else int(kind in keep))
            shelf.peak = shelf.busy
            while len(shelf.ready) > shelf.wanted:
                self._remove(shelf.ready.pop())
            if not (shelf.wanted or shelf.coming):
                del self._shelves[kind]

    async def close(self) -> None:
        self._closed = True
        for task in self._making:
            task.cancel()
        await asyncio.gather(*self._making, return_exceptions=True)
        for shelf in self._shelves.values():
            while shelf.ready:
                self._remove(shelf.ready.pop())
        if self._template is not None:
            await self._template.stop()
        await asyncio.gather(*self._removing)


def _remove_all(cells: list[Cell]) -> None:
    for cell in cells:
        try:
            cell.remove()
        except OSError as error:
            _log.error("A sandbox's folder couldn't be removed: %s", error.strerror)


def _own(tasks: set[asyncio.Task[None]], work: Coroutine[Any, Any, None]) -> None:
    tasks.add(task := asyncio.create_task(work))
    task.add_done_callback(tasks.discard)
