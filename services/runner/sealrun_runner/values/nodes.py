"""The tree in which the runner holds a step's value: JSON text, with stored values and files as leaves.

Most values are one piece of text. Only the containers that hold a nested value are taken apart.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from sealrun_runner.jsontext.paths import Text, as_index
from sealrun_runner.values.store import Stored


@dataclass(frozen=True, slots=True)
class StoredPart:
    """Stored JSON, or what a path names in it. Inline JSON of very many members is treated alike."""

    stored: Stored | bytes
    path: tuple[str, ...] = ()


class Patch(NamedTuple):
    """A node that takes the place of a stretch of text."""

    start: int
    end: int
    node: "Node"


@dataclass(frozen=True, slots=True)
class PatchedText:
    """An array or object that holds nested values, but is kept as text because it has so many members."""

    text: bytes  # Of the whole value, in which this container lies at `path`, from `start` to `end`.
    path: tuple[str, ...]
    start: int
    end: int
    patches: dict[str, Patch]  # By key or index, in the order of the text.

    def member(self, segment: str) -> "Node":
        is_array = self.text.startswith(b"[", self.start)
        patch = self.patches.get(str(as_index(segment)) if is_array else segment)
        return patch.node if patch else StoredPart(self.text, (*self.path, segment))


# A bare `Stored` is a file.
Node: TypeAlias = "Text | Stored | StoredPart | PatchedText | dict[str, Node] | list[Node]"
