"""A build's log on its way to the database: its start and its end, however much lies between."""

import re
from collections.abc import Awaitable, Callable

_END_CHARACTERS = 64 * 1024
_ROW_CHARACTERS = 64 * 1024
# Colours, and what else could steer the terminal that shows the log.
_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    return _CONTROLS.sub("", text)


class BuildLog:
    def __init__(self, limit: int, store: Callable[[int, str], Awaitable[None]]) -> None:
        self._bytes_left = limit
        self._store = store
        self._unsent = ""
        self._sending = ""  # Kept as it is until it is stored, since storing may be repeated.
        self._position = 0
        self._end = ""
        self._skipped = False

    def write(self, lines: str) -> None:
        lines = printable(lines).removesuffix("\n") + "\n"
        self._bytes_left -= len(lines.encode())
        if self._bytes_left >= 0:
            self._unsent += lines
            return
        self._end += lines
        if len(self._end) > _END_CHARACTERS:
            self._end = self._end[-_END_CHARACTERS:].partition("\n")[2]
            self._skipped = True

    def close(self) -> None:
        if self._skipped:
            self._unsent += "[The log is too long; part of it is left out.]\n"
        self._unsent += self._end
        self._end = ""
        self._skipped = False

    async def flush(self) -> None:
        """Store what has been written. Two calls must not overlap."""
        while self._sending or self._unsent:
            if not self._sending:
                cut = self._unsent.find("\n", _ROW_CHARACTERS) + 1 or len(self._unsent)
                self._sending = self._unsent[:cut]
                self._unsent = self._unsent[cut:]
            await self._store(self._position, self._sending)
            self._sending = ""
            self._position = self._position + 1
