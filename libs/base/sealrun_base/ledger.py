"""What each of a server's worker processes is using, in memory that they share.

Budgets are the machine's. A worker publishes its own use, and counts the others' against the same budget.
"""

import contextlib
import fcntl
import mmap
import os
import tempfile
from collections.abc import Iterator
from enum import IntEnum, auto
from typing import Self

_FIGURE_BYTES = 8


class Gauge(IntEnum):
    ACCEPTING = 0  # 1 while the worker takes calls from the others.
    CALLS = auto()  # The calls that it is working on itself, of those that any worker could take.
    MEMORY = auto()
    DISK = auto()
    RUNNING = auto()
    HELD = auto()
    REQUEST_BYTES = auto()
    BUSY = auto()
    MEMORY_IN_USE = auto()
    MEMORY_LARGEST = auto()
    QUEUED_BYTES = auto()


_GAUGES = len(Gauge)


class Ledger:
    """A row of figures for each worker, which only that worker writes. `Ledger()` is a lone process's."""

    def __init__(self, workers: int = 1, index: int = 0, descriptor: int | None = None) -> None:
        self.workers = workers
        self.index = index
        self.descriptor = descriptor
        memory = mmap.mmap(-1 if descriptor is None else descriptor, workers * _GAUGES * _FIGURE_BYTES)
        self._figures = memoryview(memory).cast("q")

    @staticmethod
    def allocate(workers: int) -> int:
        """The descriptor of new memory, from which each worker opens its `Ledger`."""
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("sealrun-ledger")
        else:
            descriptor, path = tempfile.mkstemp()
            os.unlink(path)
        os.write(descriptor, bytes(workers * _GAUGES * _FIGURE_BYTES))
        return descriptor

    @classmethod
    def shared(cls, workers: int) -> Self:
        """The first worker's, in new memory."""
        return cls(workers, 0, cls.allocate(workers))

    def publish(self, gauge: Gauge, amount: int) -> None:
        self._figures[self.index * _GAUGES + gauge] = amount

    def of_each(self, gauge: Gauge) -> list[int]:
        """Every worker's figure, by its index."""
        return self._figures[gauge::_GAUGES].tolist()

    def others(self, gauge: Gauge) -> int:
        """The sum of the other workers' figures."""
        if self.workers == 1:
            return 0
        figures = self.of_each(gauge)
        return sum(figures) - figures[self.index]

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Hold this from reading the others' use to publishing more, so that two can't take the same room.

        It blocks the other workers' event loops, so never await inside it. It can't be nested.
        """
        return contextlib.nullcontext() if self.descriptor is None else _locked(self.descriptor)

    def clear(self, index: int) -> None:
        """Free all that a worker held, once it has ended."""
        for gauge in Gauge:
            self._figures[index * _GAUGES + gauge] = 0


@contextlib.contextmanager
def _locked(descriptor: int) -> Iterator[None]:
    # Unlike flock, this lock belongs to a process, not to the open file that the workers share.
    fcntl.lockf(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.lockf(descriptor, fcntl.LOCK_UN)
