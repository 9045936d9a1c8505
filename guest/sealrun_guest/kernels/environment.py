"""The variables that steps are given, such as their connections'. Each holds only while steps bring it."""

import os
import time
from collections.abc import Mapping


def difference(before: Mapping[str, str], now: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The names to take back, and then the variables to set.

    One that stays the same from step to step is left alone, so that the code's own change to it lasts.
    """
    withdrawn = [name for name, value in before.items() if now.get(name) != value]
    return withdrawn, {name: value for name, value in now.items() if before.get(name) != value}


class GivenVariables:
    def __init__(self) -> None:
        self._given: Mapping[str, str] = {}
        self._hidden: dict[str, str | None] = {}  # What each name held before it was given.

    def replace(self, variables: Mapping[str, str]) -> None:
        withdrawn, added = difference(self._given, variables)
        for name in withdrawn:
            hidden = self._hidden.pop(name, None)
            if os.environ.get(name) != self._given[name]:  # The code has made it its own.
                continue
            if hidden is None:
                del os.environ[name]
            else:
                os.environ[name] = hidden
        for name, value in added.items():
            self._hidden[name] = os.environ.get(name)
            os.environ[name] = value
        self._given = variables
        if "TZ" in added or "TZ" in withdrawn:
            time.tzset()
