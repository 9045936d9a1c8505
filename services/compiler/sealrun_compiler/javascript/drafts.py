"""The code after each pass, and the way back from a place in it to the code as written.

A `Draft` is a text, the draft that it was made from, and the stretches in which the two differ. Following
that chain maps an offset back, and `edits` flattens it into the column edits that the runner applies to
errors.
"""

import bisect
import itertools
from collections.abc import Iterable
from typing import NamedTuple

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun_compiler.unit import line_starts

Change = tuple[int, int, str]  # From, to, and the new text, which has as many line ends as the old.


class CodeError(Exception):
    """An error at an offset into the text that a pass was given."""

    def __init__(self, message: str, offset: int, reason: str = "SYNTAX_ERROR") -> None:
        super().__init__(message)
        self.message = message
        self.offset = offset
        self.reason = reason


class Stretch(NamedTuple):
    """Where some new text is, and what it stands for in the draft before."""

    start: int
    end: int
    old_start: int
    old_end: int


def code_points(text: str, units: int) -> int:
    """How many characters the first so many UTF-16 units of `text` hold."""
    return len(text[:units].encode("utf-16-le")[: 2 * units].decode("utf-16-le", "ignore"))


class Draft:
    def __init__(self, text: str, before: "Draft | None" = None, stretches: Iterable[Stretch] = ()) -> None:
        self.text = text
        self._before = before
        self._stretches = list(stretches)
        self._starts = [each.start for each in self._stretches]

    def revised(self, changes: Iterable[Change]) -> "Draft":
        """The next draft, with these changes made. Insertions at one offset keep their order."""
        parts: list[str] = []
        stretches: list[Stretch] = []
        done = shift = 0
        for start, end, text in sorted(changes, key=lambda each: each[:2]):
            if start < done:
                raise ValueError("changes overlap")
            parts += (self.text[done:start], text)
            stretches.append(Stretch(start + shift, start + shift + len(text), start, end))
            done = end
            shift = shift + len(text) - (end - start)
        return Draft("".join([*parts, self.text[done:]]), self, stretches) if stretches else self

    def written_offset(self, offset: int) -> int:
        """The same place in the code as written. All of a new text maps to the start of what it replaced."""
        if self._before is None:
            return offset
        if index := bisect.bisect_right(self._starts, offset):
            stretch = self._stretches[index - 1]
            offset = stretch.old_start if offset < stretch.end else stretch.old_end + offset - stretch.end
        return self._before.written_offset(offset)

    def _boundaries(self) -> set[int]:
        """The offsets at which some pass's new text starts or ends."""
        if self._before is None:
            return set()
        boundaries = {offset for each in self._stretches for offset in each[:2]}
        old_starts = [each.old_start for each in self._stretches]
        for offset in self._before._boundaries():
            if index := bisect.bisect_right(old_starts, offset):
                stretch = self._stretches[index - 1]
                offset = stretch.end + max(0, offset - stretch.old_end)
            boundaries.add(offset)
        return boundaries

    def edits(self) -> list[pb.Edit]:
        """All the passes as one list of edits.

        The text is cut at every boundary and line start. Each piece is then either as written or new, and
        mapping its two ends back shows which.
        """
        if self._before is None:
            return []
        first = self._before
        while first._before:
            first = first._before
        starts = line_starts(self.text)
        written_starts = line_starts(first.text)
        written_starts += [len(first.text) + 1] * (len(starts) + 1 - len(written_starts))
        boundaries = sorted(
            {min(each, len(self.text)) for each in self._boundaries()}.union(starts, [len(self.text)])
        )
        edits: list[pb.Edit] = []
        line = 0
        shift = 0  # What to add to a column of this line to get the written one, by the edits so far.
        for start, end in itertools.pairwise(boundaries):
            if line < len(starts) and start == starts[line]:
                line, shift = line + 1, 0
            column = start - starts[line - 1] + 1
            low = written_starts[line - 1]
            written_start = self.written_offset(start)
            written_last = self.written_offset(end - 1)
            written_column = min(max(written_start, low), written_starts[line] - 1) - low + 1
            expected = column + shift
            if written_column > expected:  # Text was removed here.
                edits.append(_edit(line, column, 0, expected, written_column - expected))
                shift = written_column - column
                expected = written_column
            # One new character spans as much as an old one, but what follows it is in the same place.
            is_new = (
                written_last - written_start != end - 1 - start or self.written_offset(end) == written_start
            )
            if is_new or written_column < expected:
                length = end - start - (self.text[end - 1] == "\n")
                edits.append(_edit(line, column, length, expected, 0))
                shift -= length
        return _joined(edits)


def _edit(line: int, column: int, length: int, written_column: int, written_length: int) -> pb.Edit:
    return pb.Edit(
        line=line, column=column, length=length, written_column=written_column, written_length=written_length
    )


def _joined(edits: list[pb.Edit]) -> list[pb.Edit]:
    """An insertion and the removal that follows it are one replacement."""
    joined: list[pb.Edit] = []
    for edit in edits:
        last = joined[-1] if joined else None
        if last and not edit.length and (last.line, last.column + last.length) == (edit.line, edit.column):
            last.written_length += edit.written_length
        elif edit.length or edit.written_length:
            joined.append(edit)
    return joined
