"""Reads a Bash step's result from its stdout, before masking and before the log limit."""

from typing import Protocol

from sealrun_runner.spool import Spool

MARKER = b"__SIM_RESULT__="


class ResultLine(Protocol):
    text: Spool  # The line that counts so far; past the limit it is cut, one byte too long.
    found: bool

    def feed(self, data: bytes, *, last: bool = False) -> bytes:
        """Take the next of stdout, and return what of it is log."""


class _Line:
    def __init__(self, text: Spool, limit: int) -> None:
        self.text, self.found, self._limit = text, False, limit

    def _start(self) -> None:
        self.text.clear()
        self.found = True

    def _add(self, data: bytes) -> None:
        self.text.write(data[: self._limit + 1 - self.text.size])


class MarkerLine(_Line):
    """The function dialect: the last line that starts with the marker. Every such line leaves the log."""

    def __init__(self, text: Spool, limit: int) -> None:
        super().__init__(text, limit)
        self._inside = False
        self._at_line_start = True
        self._held = b""  # The start of a line that may yet become the marker.

    def feed(self, data: bytes, *, last: bool = False) -> bytes:
        data, self._held, log, at = self._held + data, b"", [], 0
        while at < len(data):
            if self._inside:
                end = data.find(b"\n", at)
                self._add(data[at:] if end < 0 else data[at:end])
                self._inside, self._at_line_start = end < 0, True
                at = len(data) if end < 0 else end + 1
            elif self._at_line_start and data.startswith(MARKER, at):
                self._start()
                self._inside, at = True, at + len(MARKER)
            elif self._at_line_start and not last and MARKER.startswith(data[at : at + len(MARKER)]):
                self._held, at = data[at:], len(data)
            else:
                # On to the next marker, or else to the last line, which may be the start of one.
                end = data.find(b"\n" + MARKER, at) + 1 or data.rfind(b"\n", at) + 1
                self._at_line_start = end > 0
                log.append(data[at : end or None])
                at = end or len(data)
        return b"".join(log)


class LastLine(_Line):
    """The script dialect: the last line that isn't blank. It stays in the log."""

    def __init__(self, text: Spool, limit: int) -> None:
        super().__init__(text, limit)
        self._line_ended = True

    def feed(self, data: bytes, *, last: bool = False) -> bytes:
        end = len(data.rstrip())
        start = data.rfind(b"\n", 0, end) + 1
        if end and (start or self._line_ended):
            self._start()
            self._line_ended = False
        if not self._line_ended:
            line, line_end, _ = data[start:].partition(b"\n")
            self._add(line)
            self._line_ended = bool(line_end)
        return data
