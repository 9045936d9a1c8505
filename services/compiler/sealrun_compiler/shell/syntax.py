"""The types in which the parser notes what it finds.

A `Word` has a *shape*, which is its text without quotes, with a *hole* for each expansion. A hole's *sources*
are what may fill it: a bound mark (`Use`), a variable (`Read`) or the output of commands (`Output`). So
`"a$x{{K}}"` has the shape `a` HOLE HOLE. Offsets count in the whole code, even inside backquotes.
"""

import enum
from dataclasses import dataclass, field

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun_compiler.marks import Mark

HOLE = "\0"  # Stands, in a word's shape, for text that is only known when the step runs.


class Quoting(enum.Enum):
    """Each with the way to write a variable there, so that Bash expands it once and does no more."""

    BARE = "${%s}"
    ONE_WORD = '"${%s}"'
    SINGLE = "'\"${%s}\"'"  # Inside '...', which is closed and opened again.
    ANSI = "'\"${%s}\"$'"  # The same inside $'...'.


class Unparsable(Exception):
    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.message = message
        self.offset = offset


@dataclass(eq=False, slots=True)
class Use:
    """A mark that will be bound."""

    mark: Mark
    quoting: Quoting
    form: pb.Form.ValueType = pb.FORM_TEXT
    misplaced: str = ""  # Its place, if no value can stand there.
    may_split: bool = False  # Whether it is unquoted, so that Bash splits its value into words.
    is_duplicated: bool = False  # Whether it is the whole target of `>&`: a descriptor, or a file's name.
    lead: str = ""  # What must be written before it.


@dataclass(frozen=True, slots=True)
class Read:
    """A variable's value."""

    name: str
    offset: int


@dataclass(eq=False, slots=True)
class Output:
    """What commands print, which may be anything that they were given."""

    sources: list["Source"]
    offset: int


Source = Use | Read | Output


@dataclass(slots=True)
class Word:
    start: int
    parts: list[str] = field(default_factory=list)
    holes: list[list[Source]] = field(default_factory=list)  # What can fill each hole.
    is_quoted: bool = False
    elements: list["Word"] | None = None  # Of `name=(...)`.

    @property
    def shape(self) -> str:
        """The text without its quotes."""
        if len(self.parts) != 1:
            self.parts = ["".join(self.parts)]
        return self.parts[0]

    @property
    def sources(self) -> list[Source]:
        return [source for hole in self.holes for source in hole]

    def add_hole(self, sources: list[Source]) -> None:
        self.parts.append(HOLE)
        self.holes.append(sources)

    def cut(self, start: int, end: int | None = None) -> "Word":
        """A slice of the shape, with the holes that lie in it."""
        shape = self.shape[start:end]
        first = self.shape.count(HOLE, 0, start)
        return Word(self.start, [shape], self.holes[first : first + shape.count(HOLE)])


@dataclass(slots=True)
class Command:
    """A simple command."""

    words: list[Word] = field(default_factory=list)
    stdin: list[str] = field(default_factory=list)  # The text of its heredocs and here-strings.


@dataclass(slots=True)
class Findings:
    commands: list[Command] = field(default_factory=list)
    functions: set[str] = field(default_factory=set)  # The names of those that the script defines.
    uses: list[Use] = field(default_factory=list)
    edits: list[tuple[int, int, str]] = field(default_factory=list)  # Replacements around the uses.
    hooks: list[tuple[int, str]] = field(default_factory=list)  # Each with its offset; see `hooks`.
    comments: list[tuple[int, int]] = field(default_factory=list)  # The start and end of each.
    sources: list[Source] = field(default_factory=list)  # Those of each word so far, in order.
    # Whether Bash may never read the rest, or read it by other rules: after `exit`, `exec` or `alias`.
    may_stop_early: bool = False
