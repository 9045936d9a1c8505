"""Puts a request's nested values into JSON text, at the places that their JSON pointers name.

`graft` takes apart only the arrays and objects on a pointer's way. When one of those may have millions of
members, even that would hold the interpreter's lock too long, so a child process runs `graft_all` and the
runner gets back the finished text, with an outline of where stored values and files belong in it.
"""

import io
import json
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from sealrun_runner.jsontext.paths import NULL, Text, index_in, members
from sealrun_runner.values.rows import WrongShape

TEXT_SIZE = struct.Struct("!Q")  # Ends the output of `graft_all`.


class Graft(NamedTuple):
    pointer: str
    size: int | None  # Of the nested value's JSON text; None for a stored value, a file or a table.


class Outline(msgspec.Struct):
    """Where a value lies in the text. It is either a gap, or a container that has a gap somewhere in it."""

    start: int
    end: int
    graft_number: int | None = None  # For a gap: which of the grafts fills it.
    members: dict[str, "Outline"] = {}  # For a container: those with a gap, by key or index, in order.


@dataclass(frozen=True, slots=True)
class _Gap:
    graft_number: int


def graft(root: Any, pointer: str, leaf: object) -> Any:
    """Return `root` with `leaf` at the pointer's place, which may be a new key of an object.

    The containers on the way become lists and dictionaries. Raises WrongShape if there is no such place.
    """
    if not pointer.startswith("/"):
        raise WrongShape(f"{pointer[:100]!r} is no JSON pointer: it must start with `/`")
    holder = [root]  # Gives the root a parent, so that it can be replaced as any member is.
    parent: Any = holder
    key: str | int = 0
    segments = [each.replace("~1", "/").replace("~0", "~") for each in pointer[1:].split("/")]
    for depth, segment in enumerate(segments, 1):
        node = parent[key]
        if isinstance(node, bytes | msgspec.Raw):
            node = parent[key] = members(node)
        if isinstance(node, dict) and (segment in node or depth == len(segments)):
            parent, key = node, segment
        elif isinstance(node, list) and (index := index_in(node, segment)) is not None:
            parent, key = node, index
        else:
            raise WrongShape(f"{pointer[:100]!r} names no place in the JSON text")
    parent[key] = leaf
    return holder[0]


def graft_all(source: Text, grafts: Sequence[Graft]) -> Iterator[bytes]:
    """`source` is the texts of the grafts that have one, and then the text to put them in.

    The output is the new text, with null in each gap; then its `Outline` as JSON, or null if it has no gap;
    and then `TEXT_SIZE`.
    """
    unread = memoryview(source)
    leaves: list[Text | _Gap] = []
    for number, (_, size) in enumerate(grafts):
        if size is None:
            leaves.append(_Gap(number))
        else:
            leaves.append(bytes(unread[:size]))
            unread = unread[size:]
    root = bytes(unread)
    for (pointer, _), leaf in zip(grafts, leaves, strict=True):
        root = graft(root, pointer, leaf)
    text = io.BytesIO()
    outline = _write(root, text)
    yield text.getvalue()
    yield msgspec.json.encode(outline)
    yield TEXT_SIZE.pack(text.tell())


def _write(node: Any, text: io.BytesIO) -> Outline | None:
    """Write a tree as JSON, and return its outline if it has a gap."""
    if isinstance(node, bytes | msgspec.Raw):
        text.write(node)
        return None
    start = text.tell()
    if isinstance(node, _Gap):
        text.write(NULL)
        return Outline(start, text.tell(), graft_number=node.graft_number)
    is_object = isinstance(node, dict)
    with_gaps = {}
    text.write(b"{" if is_object else b"[")
    for position, (key, member) in enumerate(node.items() if is_object else enumerate(node)):
        if position:
            text.write(b",")
        if is_object:
            text.write(json.dumps(key, ensure_ascii=False).encode() + b":")
        if outline := _write(member, text):
            with_gaps[str(key)] = outline
    text.write(b"}" if is_object else b"]")
    return Outline(start, text.tell(), members=with_gaps) if with_gaps else None
