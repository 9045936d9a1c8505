"""Cuts work on a tenant's bytes into pieces so short that other steps don't notice it.

What a byte costs depends on the data, by a factor of a hundred, so pieces are sized by the time they take.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import TypeVar

from sealrun_base.settings import KIB

_PIECE_SECONDS = 0.0005  # The CPU time that one piece should take.
_SMALLEST_BYTES = KIB
_FIRST_BYTES = 4 * KIB
_LARGEST_BYTES = 64 * KIB
# Data that needs smaller pieces than this also leaves the loop idle between them.
_COSTLY_BYTES = 16 * KIB
_REST_SECONDS = 0.001
_HANDOVER_SECONDS = 0.0001

T = TypeVar("T")
Item = TypeVar("Item")


class Pace:
    """Learns how large a piece may be for one stream of work, and pauses between pieces."""

    def __init__(self) -> None:
        self._size = _FIRST_BYTES
        self._busy = 0.0  # Seconds of work since the last pause.

    def _needs_pause(self, size: int, seconds: float) -> bool:
        """Fit the size of the next piece to the time that this one took, and say whether to pause now."""
        if seconds > _PIECE_SECONDS * 1.5:
            self._size = max(_SMALLEST_BYTES, int(size * _PIECE_SECONDS / seconds))
        elif size == self._size and seconds < _PIECE_SECONDS:
            self._size = min(_LARGEST_BYTES, size * 3 // 2)
        self._busy += seconds
        if self._busy < _PIECE_SECONDS / 2:
            return False
        self._busy = 0.0
        return True

    async def map(self, work: Callable[[bytes], T], data: bytes) -> AsyncIterator[T]:
        """On the event loop: what `work` makes of each piece of `data`."""
        start = 0
        while piece := data[start : start + self._size]:
            start += len(piece)
            began = time.thread_time()
            made = work(piece)
            seconds = time.thread_time() - began
            yield made
            if self._needs_pause(len(piece), seconds):
                is_costly = len(piece) < _COSTLY_BYTES and seconds > _PIECE_SECONDS / 2
                await asyncio.sleep(_REST_SECONDS if is_costly else 0)

    async def map_items(self, work: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        """On the event loop: what `work` makes of each item, for items that can't be cut into pieces."""
        results: list[T] = []
        for item in items:
            if self._busy >= _PIECE_SECONDS:
                self._busy = 0.0
                await asyncio.sleep(_REST_SECONDS)
            began = time.thread_time()
            results.append(work(item))
            self._busy += time.thread_time() - began
        return results

    def pieces(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """In a thread: the chunks in pieces, with pauses in which the event loop can run."""
        for chunk in chunks:
            start = 0
            while piece := chunk[start : start + self._size]:
                start += len(piece)
                began = time.thread_time()
                yield piece
                if self._needs_pause(len(piece), time.thread_time() - began):
                    time.sleep(_HANDOVER_SECONDS)
