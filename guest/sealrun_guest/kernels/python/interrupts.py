"""Turns SIGINT into a KeyboardInterrupt in the step's code, and nowhere in the kernel's own."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator

from ..children import StepChildren


class Interrupts:
    def __init__(self) -> None:
        self._is_allowed = False
        self._is_pending = False
        self._children: StepChildren | None = None

    def listen(self) -> None:
        signal.signal(signal.SIGINT, self._handle)

    def forget(self) -> None:
        """A signal that came between steps was meant for one that had already ended."""
        self._is_pending = False

    def _handle(self, number: int, frame: object) -> None:
        self._is_pending = True
        self._raise_if_due()

    def _raise_if_due(self) -> None:
        if self._is_pending and self._is_allowed:
            self._is_pending = False
            if self._children is not None:
                self._children.signal(signal.SIGINT)
            raise KeyboardInterrupt

    def start_step(self) -> None:
        self.listen()  # An earlier step, or a library that it used, may have taken the signal.
        self._children = StepChildren(os.getpid())

    @contextlib.contextmanager
    def allowed(self) -> Iterator[None]:
        try:
            self._is_allowed = True
            self._raise_if_due()
            yield
        finally:
            self._is_allowed = False

    @contextlib.contextmanager
    def put_off(self) -> Iterator[None]:
        """For work that must not be cut short, such as writing a frame."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        was_allowed, self._is_allowed = self._is_allowed, False
        try:
            yield
        finally:
            self._is_allowed = was_allowed
        self._raise_if_due()
