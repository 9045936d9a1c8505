"""Reads a Bash step's result from its stdout, before masking and before the log limit.

A script's result is its last line (`LastLine`). A function's follows the last `__SIM_RESULT__=` that starts a
line (`MarkerLine`), and its JSON may go on over further lines (`_MarkedValue`). After output with no line
end, the marker comes in the middle of a line; that counts only at the very end of the output (`_LateMarker`).

It runs on the event loop, so each piece of output takes a fixed number of steps in Python, whatever it holds.
"""

import re
from typing import Protocol

from sealrun_base.settings import KIB, MIB
from sealrun_runner.buffers.spool import Spool, Spools
from sealrun_runner.jsontext.extent import Extent, Verdict, container_pattern, without_escapes
from sealrun_runner.model.job import Job

MARKER = b"__SIM_RESULT__="

_MAX_RETURNED_BYTES = 16 * MIB  # Of text that was held as a result, and then turns out to be log.
_MAX_TRAILING_BLANK_BYTES = 4 * KIB
_MAX_UNDECIDED_BYTES = 64 * KIB
_MARKERS_TRIED = 8
# Results that a later one in the same piece of output replaces.
_REPLACED = re.compile(rb"\n(?:%b(?:[ \t]*+%b)?+[^\n]*+\n)++" % (MARKER, container_pattern(32)))
# The marker at the start of a word, a string or a heredoc's line.
_WRITES_MARKER = re.compile(
    r"""(?:["'=\n]|\\n|%s|(?:echo|printf)(?: -\w{1,3})? {1,9})\t{0,9}__SIM_RESULT__="""
)


class ResultLine(Protocol):
    text: Spool  # The text that counts so far; past the limit it is cut, one byte too long.
    found: bool
    is_in_doubt: bool  # Whether the output ends in a marker that was taken for data.

    def feed(self, data: bytes, *, last: bool = False) -> bytes:
        """Take the next of stdout, and return what of it is log."""


def result_reader(job: Job, spools: Spools) -> ResultLine:
    if job.dialect == "script":
        return LastLine(spools.new(), job.limits.result_bytes)
    return MarkerLine(spools, job.limits.result_bytes, job.source)


def _append_within_limit(text: Spool, data: bytes, limit: int) -> None:
    text.write(data[: limit + 1 - text.size])


class _MarkedValue:
    """What follows a marker: the rest of its line, and further lines if its JSON ends on one of them."""

    def __init__(self, text: Spool, limit: int) -> None:
        text.clear()
        self.text = text
        self._limit = limit
        self._extent: Extent | None = Extent()  # None once the current line is known to be the last.
        self._first_line_size: int | None = None
        self.has_ended = False

    def take(self, data: bytes, *, last: bool) -> tuple[bytes, bytes]:
        """Returns earlier output that turns out not to be part of it, and the rest of `data`.

        The rest starts with the line end that follows the value.
        """
        first_end = data.find(b"\n") if self._first_line_size is None else -1
        if first_end >= 0:
            self._first_line_size = self.text.size + first_end
        line_ends = 0
        if self._extent is not None:
            verdict, line_ends = self._extent.feed(data)
            if verdict is Verdict.OPEN and not last:
                _append_within_limit(self.text, data, self._limit)
                return b"", b""
            self._extent = None
            if verdict is not Verdict.CLOSED and first_end < 0 and self._first_line_size is not None:
                return self._keep_first_line(self._first_line_size), data
        *_, rest = data.split(b"\n", line_ends)
        end = data.find(b"\n", len(data) - len(rest))
        _append_within_limit(self.text, data if end < 0 else data[:end], self._limit)
        self.has_ended = end >= 0 or last
        return b"", b"" if end < 0 else data[end:]

    def _keep_first_line(self, size: int) -> bytes:
        """The JSON never ended. Returns the further lines, unless they are too many to be meant as a log."""
        self.has_ended = True
        if self.text.size > min(_MAX_RETURNED_BYTES, self._limit):
            return b"\n"
        held = self.text.read()
        self.text.clear()
        self.text.write(held[:size])
        return held[size:]


def _undecided_start(data: bytes) -> int:
    """Where the last, unfinished line has a marker or may yet have one; or else the length of `data`."""
    at = data.find(MARKER, data.rfind(b"\n") + 1)
    if at >= 0 and len(data) - at <= _MAX_UNDECIDED_BYTES:
        return at
    starts = range(max(0, len(data) - len(MARKER) + 1), len(data))
    return next((at for at in starts if MARKER.startswith(data[at:])), len(data))


def _has_paired_quotes(text: bytes) -> bool:
    return without_escapes(text).count(b'"') % 2 == 0


class _LateMarker:
    """Holds back a marker in the middle of a line, with its value, for as long as no other output follows."""

    def __init__(self, text: Spool, limit: int) -> None:
        self._text = text
        self._limit = limit
        self.value: _MarkedValue | None = None
        self._blanks = b""  # After the value.
        self._unread = b""  # The end of an unfinished line, from where it has or may yet have a marker.

    def release(self) -> bytes:
        """All that is held is log after all."""
        unread = self._unread
        self._unread = b""
        return self._release_value() + unread

    def _release_value(self) -> bytes:
        log = self._blanks
        self._blanks = b""
        if self.value is not None:
            log = MARKER + b"".join(self._text.chunks(0, min(self._text.size, _MAX_RETURNED_BYTES))) + log
        self.value = None
        return log

    def feed(self, data: bytes, *, last: bool) -> bytes:
        log = b""
        data = self._unread + data
        end = len(data) if last else _undecided_start(data)
        data, self._unread = data[:end], data[end:]
        if (at := self._find(data, last=last)) >= 0:
            log = self._release_value() + data[:at]
            data = data[at + len(MARKER) :]
            self.value = _MarkedValue(self._text, self._limit)
        if self.value is not None:
            if not self.value.has_ended:
                data = b"".join(self.value.take(data, last=last))
            if not data.strip() and len(self._blanks) + len(data) <= _MAX_TRAILING_BLANK_BYTES:
                self._blanks += data
                return log
            log += self._release_value()
        return log + data

    def _find(self, data: bytes, *, last: bool) -> int:
        """The last marker that isn't inside a JSON string, as far as can be told yet; or -1."""
        at, undecided = len(data), -1
        is_inside_value = self.value is not None and not self.value.has_ended
        for _ in range(_MARKERS_TRIED):
            if (at := data.rfind(MARKER, 0, at)) < 0:
                break
            line, line_end, _rest = data[at:].partition(b"\n")
            if is_inside_value and not (line_end or last):
                continue
            if _has_paired_quotes(line):
                return at
            undecided = undecided if line_end or last else at
        return undecided


class MarkerLine:
    """The function dialect: the last line that starts with the marker. Every such line leaves the log.

    If the code writes the marker, one at the very end of the output counts in the middle of a line too.
    """

    def __init__(self, spools: Spools, limit: int, source: str) -> None:
        self.text = spools.new()
        self.found = False
        self.is_in_doubt = False
        self._limit = limit
        self._value: _MarkedValue | None = None  # One that hasn't ended yet.
        self._at_line_start = True
        self._held = b""  # The start of a line that may yet become the marker.
        mentions = source.count(MARKER.decode())
        writers = len(_WRITES_MARKER.findall(source)) if mentions else 0
        self._late = _LateMarker(spools.new(), limit) if writers else None
        # Only then is a marker in the middle of a line likely to be the code's, after it has given a result.
        self._writes_again = writers > 1 and writers == mentions

    def feed(self, data: bytes, *, last: bool = False) -> bytes:
        data = self._held + data
        self._held = b""
        log, data = self._continue_value(data, last=last)
        # With a line end before it, a marker at the very start is found as any other is.
        text = (b"\n" if self._at_line_start else b" ") + data
        if (at := text.rfind(b"\n" + MARKER)) >= 0:
            log += _REPLACED.sub(b"\n", text[: at + 1])[1:]
            if self._late is not None:
                log = self._late.release() + log
            self.found = True
            self._value = _MarkedValue(self.text, self._limit)
            _, data = self._continue_value(text[at + 1 + len(MARKER) :], last=last)
            return log + self._pass_on(b"", data, last=last)
        return self._pass_on(log, data, last=last)

    def _continue_value(self, data: bytes, *, last: bool) -> tuple[bytes, bytes]:
        """Returns earlier output that is log after all, and the part of `data` that follows the value."""
        if self._value is None:
            return b"", data
        earlier, data = self._value.take(data, last=last)
        if self._value.has_ended:
            self._value = None
        self._at_line_start = not earlier or earlier.endswith(b"\n")
        return (earlier[1:], data) if earlier else (b"", data[1:])

    def _pass_on(self, log: bytes, data: bytes, *, last: bool) -> bytes:
        """`data` has no marker at the start of a line."""
        start = data.rfind(b"\n") + 1
        if (start or self._at_line_start) and not last and MARKER.startswith(data[start:]):
            data, self._held, self._at_line_start = data[:start], data[start:], True
        elif data:
            self._at_line_start = False
        if self._late is None:
            return log + data
        log = self._late.feed(log + data, last=last)
        return log + self._settle_late_marker(self._late) if last else log

    def _settle_late_marker(self, late: _LateMarker) -> bytes:
        """At the end of the output, take a held marker for the result, or else return it as log."""
        if late.value is None:
            return b""
        text = late.value.text
        if text.size <= MIB and not _has_paired_quotes(text.read()):  # It was inside a string.
            return late.release()
        if self.found and not self._writes_again:
            self.is_in_doubt = True
            return late.release()
        self.text = text
        self.found = True
        return b""


class LastLine:
    """The script dialect: the last line that isn't blank. It stays in the log."""

    def __init__(self, text: Spool, limit: int) -> None:
        self.text = text
        self.found = False
        self.is_in_doubt = False
        self._limit = limit
        self._line_ended = True

    def feed(self, data: bytes, *, last: bool = False) -> bytes:
        end = len(data.rstrip())
        start = data.rfind(b"\n", 0, end) + 1
        if end and (start or self._line_ended):
            self.text.clear()
            self.found = True
            self._line_ended = False
        if not self._line_ended:
            line, line_end, _ = data[start:].partition(b"\n")
            _append_within_limit(self.text, line, self._limit)
            self._line_ended = bool(line_end)
        return data
