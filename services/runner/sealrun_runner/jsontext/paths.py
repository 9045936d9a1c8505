"""Finds the part of valid JSON text that a reference names, and spells it as a step needs it.

Only the containers on the path are taken apart, one level at a time, into views of their members' text. A
path that leads nowhere gives the object `NULL` itself, which tells it from a null that is really there.
"""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from sealrun_runner.jsontext.strings import escape, protect, restore, unescape, without_lone_surrogates

NULL = b"null"
Text = bytes | msgspec.Raw  # A Raw is a view into its parent's text, with no white space around it.

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
_DECODERS: dict[bytes, msgspec.json.Decoder[Any]] = {b"{": _OBJECT, b"[": _ARRAY}
_INDEX = re.compile(r"[0-9]{1,18}")
# A member costs tens of nanoseconds, in one call that holds the interpreter's lock throughout.
_MANY_COMMAS = 250_000
_COUNTED_BYTES = 256 * 1024
_FIRST = re.compile(rb"\s*(.)")


def first_character(text: Text) -> bytes:
    """The first character that isn't white space, which tells the value's type."""
    match = _FIRST.match(memoryview(text))
    return bytes(match[1]) if match else b""


def members(text: Text) -> dict[str, Any] | list[Any] | None:
    """The texts of an object's or an array's members; None for any other value."""
    decoder = _DECODERS.get(first_character(text))
    if decoder is None:
        return None
    try:
        found: dict[str, Any] | list[Any] = decoder.decode(text)
    except msgspec.DecodeError:
        found = decoder.decode(without_lone_surrogates(bytes(text)))
    return found


def as_index(segment: str) -> int | None:
    return int(segment) if _INDEX.fullmatch(segment) else None


def index_in(items: Sequence[object], segment: str) -> int | None:
    index = as_index(segment)
    return index if index is not None and index < len(items) else None


def member(container: dict[str, Any] | list[Any], segment: str) -> Any:
    """The member that a segment of a path names, an array's `length`, or else `NULL`."""
    if isinstance(container, dict):
        return container.get(segment, NULL)
    if segment == "length":
        return b"%d" % len(container)
    index = index_in(container, segment)
    return NULL if index is None else container[index]


def has_many_members(text: bytes) -> bool:
    """Commas inside strings are counted too, which is quicker than telling them apart."""
    counts = (
        text.count(b",", start, start + _COUNTED_BYTES) for start in range(0, len(text), _COUNTED_BYTES)
    )
    return any(total > _MANY_COMMAS for total in itertools.accumulate(counts))


class Selector:
    """Remembers what it has taken apart, so that many references into one value parse it once."""

    def __init__(self) -> None:
        # Both are keyed by the text's id, since hashing a large text would cost a pass over it.
        self._parsed: dict[int, tuple[Text, dict[str, Any] | list[Any] | None]] = {}
        self._costly: dict[int, tuple[bytes, bool]] = {}

    def is_costly(self, text: bytes) -> bool:
        """Whether taking this text apart, even in a thread, would hold up the other steps."""
        if len(text) <= _MANY_COMMAS:
            return False
        if id(text) not in self._costly:
            self._costly[id(text)] = (text, has_many_members(text))
        return self._costly[id(text)][1]

    def step(self, text: Text, segment: str) -> Text:
        """Follow one segment of a path. A string has a `length` too."""
        if id(text) not in self._parsed:
            self._parsed[id(text)] = (text, members(text))  # Holding the text keeps its id its own.
        container = self._parsed[id(text)][1]
        if container is not None:
            found: Text = member(container, segment)
            return found
        if segment == "length" and first_character(text) == b'"':
            return b"%d" % len(as_text(text).decode())
        return NULL

    def select(self, text: Text, path: Sequence[str]) -> Text:
        for segment in path:
            text = self.step(text, segment)
        return text


def compact(text: Text) -> bytes:
    """Without white space or needless escapes, so that it doesn't matter which encoder wrote it."""
    data = msgspec.json.format(without_lone_surrogates(bytes(text)), indent=-1)
    if b"\\u" not in data and b"\\/" not in data:
        return data
    parts = protect(data).split(b'"')
    parts[1::2] = [escape(unescape(part)) if b"\\" in part else restore(part) for part in parts[1::2]]
    return b'"'.join(parts)


def as_text(text: Text) -> bytes:
    """A string's own text; anything else as compact JSON."""
    if first_character(text) != b'"':
        return compact(text)
    return unescape(protect(without_lone_surrogates(bytes(text).strip()[1:-1])))
