"""Finds the line on which a JSON value ends, in output that comes in pieces. It doesn't check the JSON.

It deletes the strings, and keeps a running sum of the brackets until that is zero. A character that JSON
can't have outside a string ends the search. It runs on the event loop, so it loops over nothing in Python.
"""

import enum
import itertools
import operator
import re

_BETWEEN = rb" \t\r\n,:0-9.eE+\-truefalsn"  # What JSON may have outside its strings, besides brackets.
_FOREIGN = re.compile(rb"[^%b\[\]{}]" % _BETWEEN)
_STRING = re.compile(rb'"[^"\n]*+"')
_DEPTH_CHANGES = [(byte in b"[{") - (byte in b"]}") for byte in range(256)]
_ALL_BUT_BRACKETS_AND_LINE_ENDS = bytes(set(range(256)) - set(b"[]{}\n"))


def container_pattern(depth: int) -> bytes:
    """A regular expression for what `Extent` takes for a whole array or object, nested at most so deeply."""
    inner = b"|" + container_pattern(depth - 1) if depth > 1 else b""
    return rb'[\[{](?:[%b]++|"(?:[^"\\\n]++|\\.)*+"%b)*+[\]}]' % (_BETWEEN, inner)


def without_escapes(text: bytes) -> bytes:
    """Every quote that is left opens or closes a string."""
    return text.replace(b"\\\\", b"__").replace(b'\\"', b"__")


class Verdict(enum.Enum):
    OPEN = enum.auto()  # The value may go on in later output.
    CLOSED = enum.auto()
    NO_CONTAINER = enum.auto()  # The text isn't an array or object of JSON.


class Extent:
    def __init__(self) -> None:
        self._depth = 0
        self._carried = b""  # The quote of a string that is still open, and any backslash that it ends in.

    def feed(self, data: bytes) -> tuple[Verdict, int]:
        """If the value closes in `data`, the number is that of the line ends before its closing bracket."""
        if not self._depth:
            data = data.lstrip(b" \t")
            if data and data[0] not in b"[{":
                return Verdict.NO_CONTAINER, 0
        outside = _STRING.sub(b"", without_escapes(self._carried + data))
        self._carried = b""
        foreign = _FOREIGN.search(outside)
        if foreign:
            outside, rest = outside[: foreign.start()], outside[foreign.start() :]
            if rest.startswith(b'"') and b"\n" not in rest:
                # It is a string that goes on in the next piece, and so not foreign after all.
                self._carried = b'"\\' if rest.endswith(b"\\") else b'"'
                foreign = None
        brackets = outside.translate(None, _ALL_BUT_BRACKETS_AND_LINE_ENDS)
        changes = list(map(_DEPTH_CHANGES.__getitem__, brackets))
        try:
            closer = operator.indexOf(itertools.accumulate(changes), -self._depth)
        except ValueError:
            self._depth += sum(changes)
            return Verdict.NO_CONTAINER if foreign else Verdict.OPEN, 0
        return Verdict.CLOSED, brackets.count(b"\n", 0, closer)
