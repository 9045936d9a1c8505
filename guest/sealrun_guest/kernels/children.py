"""Tells the processes that a step started from those that earlier steps left in the background."""

import contextlib
import os

from .. import family


class StepChildren:
    """Make one as the step starts. `parent` is the interpreter's process."""

    def __init__(self, parent: int) -> None:
        self._parent = str(parent)
        self._earlier = set(family.children_by_parent().get(self._parent, ()))

    def signal(self, number: int) -> None:
        """Send a signal to each of the step's processes, and to their descendants."""
        children = family.children_by_parent()
        started = set(children.get(self._parent, ())) - self._earlier
        for pid in family.trees(started, children):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), number)
