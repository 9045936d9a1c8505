"""Follows bound values to the places where Bash evaluates text: a small taint analysis.

`$(( ))`, a subscript and their kin run any `a[$(command)]` in the text that they are given. A mark that
stands in such a place gets the form of a number or a name, which the runner checks before the step runs. A
value that gets there by way of a variable or a command's output gets a warning.

The parser calls `EvaluationTracker` as it reads. Whether an assignment is evaluated depends on the variable's
attributes, which may be declared later, so `finish` decides those. Attributes are the letters of `declare`:
`i` integer, `a` array, `A` associative array and `n` reference to another variable.
"""

import collections
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun_compiler.shell.syntax import HOLE, Output, Read, Source, Use, Word

_ASSIGNMENT = re.compile(r"([A-Za-z_\0][\w\0]*+)(?:\[(.*?)\])?\+?=", re.ASCII | re.DOTALL)
_KEYED = re.compile(r"\[(.*?)\]\+?=", re.DOTALL)
_OPERAND = re.compile(r"(?<![\w#])[A-Za-z_]\w*+(?!\s*=[^=])", re.ASCII)
_BUILT_IN_INTEGERS = ("RANDOM", "SRANDOM", "OPTIND", "HISTCMD", "SECONDS", "BASHPID", "MAILCHECK")


@dataclass(frozen=True, slots=True)
class Assignment:
    name: Word
    subscript: Word | None
    value: Word
    elements: list[Word] | None


@dataclass(frozen=True, slots=True)
class _AssignedValue:
    name: str
    word: Word
    function: str
    is_declared: bool
    letters: frozenset[str] | None  # The name's attributes then, unless later code may run first.


@dataclass(slots=True)
class _Block:
    """The associative arrays that one list of commands declares."""

    settled: set[str] = field(default_factory=set)  # By statements that are certain to have run.
    pending: set[str] = field(default_factory=set)  # By the statement that is being read.


def split_assignment(word: Word) -> Assignment | None:
    if not (match := _ASSIGNMENT.match(word.shape)):
        return None
    subscript = None if match[2] is None else word.cut(*match.span(2))
    return Assignment(word.cut(*match.span(1)), subscript, word.cut(match.end()), word.elements)


class EvaluationTracker:
    def __init__(self) -> None:
        # The letters of each name's attributes, by the function in which it is local ("" if global).
        self._local_letters: dict[str, dict[str, set[str]]] = collections.defaultdict(dict)
        # Every letter that each name is given, in any function.
        self._letters_anywhere: dict[str, set[str]] = collections.defaultdict(set)
        self._letters_anywhere.update({name: {"i"} for name in _BUILT_IN_INTEGERS})
        # The same without the letters of local variables.
        self._global_letters: dict[str, set[str]] = collections.defaultdict(set)
        self._global_letters.update({name: {"i"} for name in _BUILT_IN_INTEGERS})
        self._loop_depth = 0
        self.unsettled: set[str] = set()  # Names that may not always be associative arrays.
        self.readers: list[str] = []  # The variables that commands fill from their input.
        self.option_ends: list[int] = []  # Where a `--` must keep a value from passing for an option.
        self.last_command = ""
        self._function = ""
        self._values: list[_AssignedValue] = []
        self._evaluated: list[Read | Output] = []
        self._associative_keys: list[tuple[str, Word]] = []
        # An associative array's key is only text. That is relied on only where its declaration is sure
        # to have run: in the rest of the block in which it is a statement of its own.
        self._blocks: list[_Block] = []

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        self._blocks.append(_Block())
        try:
            yield
        finally:
            self._blocks.pop()

    @contextlib.contextmanager
    def function(self, name: str) -> Iterator[None]:
        outer = self._function
        self._function = name
        try:
            with self.block():
                yield
        finally:
            self._function = outer

    @contextlib.contextmanager
    def loop(self) -> Iterator[None]:
        self._loop_depth += 1
        try:
            yield
        finally:
            self._loop_depth -= 1

    def begin_statement(self) -> None:
        self._blocks[-1].pending.clear()

    def end_statement(self, *, is_certain: bool) -> None:
        block = self._blocks[-1]
        if is_certain:
            block.settled |= block.pending

    def declare(self, name: str, letters: str, *, is_local: bool) -> None:
        """Give a variable attributes, such as `i` for an integer and `a` for an array."""
        had = self._letters(name, self._function)
        if "A" in letters and (is_local or "A" in had or "a" not in had):  # Or else it may fail.
            self._blocks[-1].pending.add(name)
        if is_local:
            self._local_letters[name].setdefault(self._function, set())
        had = self._letters(name, self._function)
        had.update(letters)
        self._letters_anywhere[name].update(letters)
        if not is_local:
            self._global_letters[name].update(letters)

    def _letters(self, name: str, function: str) -> set[str]:
        """A function's own variable has its own attributes. Any other may be a caller's."""
        return self._local_letters[name].get(function, self._letters_anywhere[name])

    @property
    def in_function(self) -> bool:
        return bool(self._function)

    def _is_associative(self, name: str) -> bool:
        return any(name in block.settled for block in self._blocks)

    def read(self, name: str, offset: int) -> Read:
        """The source for an expansion of this variable or positional parameter."""
        is_argument = name in ("@", "*") or (name.isdigit() and name != "0")
        return Read(self.arguments() if is_argument else name, offset)

    def arguments(self, function: str | None = None) -> str:
        """The name under which a function's positional parameters are followed."""
        return f"@{self._function if function is None else function}"

    def assign(self, name: str, value: Word, *, is_declared: bool = False) -> None:
        """Note that a variable may get this value. `is_declared` says that `declare` or its like gave it."""
        # A function's body counts for its own locals only: other variables may have changed before a call.
        known = (
            self._local_letters[name].get(self._function) if self._function else self._global_letters[name]
        )
        letters = None if known is None or self._loop_depth else frozenset(known)
        self._values.append(_AssignedValue(name, value, self._function, is_declared, letters))

    def assignment(
        self, assignment: Assignment, *, declares: bool = False, associative: bool = False
    ) -> None:
        """Note `name=value`, `name[key]=value` or `name=(...)`."""
        name = assignment.name.shape
        if assignment.subscript:
            self.subscript(name, assignment.subscript)
            declares = False
        if (assignment.subscript or assignment.elements is not None) and not associative:
            self.declare(name, "a", is_local=False)
        if assignment.elements is None:
            self.assign(name, assignment.value, is_declared=declares)
        for element in assignment.elements or ():
            if (keyed := _KEYED.match(element.shape)) and not associative:
                self.subscript(name, element.cut(*keyed.span(1)))
            self.assign(name, element.cut(keyed.end()) if keyed else element)

    def feed(self, first: int, given: Output) -> None:
        """Give a command's input to the variables that it reads into, which are `readers[first:]`."""
        if not given.sources:
            return
        for name in self.readers[first:]:
            self.assign(name, Word(given.offset, holes=[[given]]))

    def arithmetic(self, word: Word) -> None:
        """Note that Bash evaluates this word as arithmetic, and so each variable that it names too."""
        self._restrict(word.sources, pb.FORM_NUMBER)
        self._evaluated += (Read(name, word.start) for name in _OPERAND.findall(word.shape))

    def subscript(self, name: str, key: Word) -> None:
        """A subscript is arithmetic, unless the array is known to be associative."""
        if self._is_associative(name):
            self._associative_keys.append((name, key))
        else:
            self.arithmetic(key)

    def variable(self, word: Word) -> str:
        """A word that a command takes as a variable, perhaps with a subscript. Returns its name."""
        name, bracket, _ = word.shape.partition("[")
        self._restrict(word.cut(0, len(name)).sources, pb.FORM_NAME)
        if bracket and self._is_associative(name):  # Here Bash may expand the key a second time.
            key = word.cut(len(name))
            self._restrict(key.sources, pb.FORM_NAME)
            self._associative_keys.append((name, key))
        elif bracket:
            self.arithmetic(word.cut(len(name)))
        return name

    def indirection(self, sources: list[Source]) -> None:
        """Note that `${!name}` takes these for a variable's name."""
        self._restrict(sources, pb.FORM_NAME)

    def descriptor(self, word: Word) -> None:
        """Note that this word must be a file descriptor, as after `2>&`."""
        self._restrict(word.sources, pb.FORM_NUMBER)

    def _restrict(self, sources: list[Source], form: pb.Form.ValueType) -> None:
        """Require this form of the marks among the sources, and note the other sources as evaluated."""
        for source in sources:
            if not isinstance(source, Use):
                self._evaluated.append(source)
            elif source.form != pb.FORM_NUMBER:
                source.form = form

    def finish(self) -> list[tuple[Read | Output, Use]]:
        """Settle the forms. Returns what is evaluated though it may hold a bound value, and that value."""
        for name, key in self._associative_keys:
            if name in self.unsettled:
                self.arithmetic(key)
        # A reference's first value is the name that it refers to; later ones go to that variable.
        aimed = {value.name for value in self._values if value.is_declared}
        for value in self._values:
            letters = self._letters(value.name, value.function)
            if value.letters is not None:
                later = letters if value.function else self._global_letters[value.name]
                if "i" in later - value.letters:  # Then `+=` would evaluate what it holds.
                    self._evaluated.append(Read(value.name, value.word.start))
                letters = (letters & {"n"}) | value.letters
            if "i" in letters:
                self.arithmetic(value.word)
            elif "n" in letters and (value.is_declared or value.name not in aimed):
                self.variable(value.word)
            elif letters & {"a", "A"} and value.is_declared and value.word.shape.startswith((HOLE, "(")):
                # To `declare`, an array's value that turns out to be in parentheses is a list to expand.
                self._restrict(value.word.sources, pb.FORM_NUMBER)
        origins = self._origins()
        return [(each, origins[_flow_node(each)]) for each in self._evaluated if _flow_node(each) in origins]

    def _origins(self) -> dict[object, Use]:
        """For each variable and output that can hold a bound value's text, one such value."""
        flows: dict[object, list[object]] = collections.defaultdict(list)
        origins: dict[object, Use] = {}
        waiting: list[tuple[object, list[Source]]] = [(None, list(self._evaluated))]
        waiting += [(each.name, each.word.sources) for each in self._values]
        seen: set[Output] = set()
        while waiting:
            target, sources = waiting.pop()
            for source in sources:
                if isinstance(source, Use):
                    if source.form == pb.FORM_TEXT:
                        origins[target] = source
                    continue
                flows[_flow_node(source)].append(target)
                if isinstance(source, Output) and source not in seen:
                    seen.add(source)
                    waiting.append((source, source.sources))
        # A breadth-first search along the flows: `reached` grows while it is read.
        reached = list(origins)
        for node in reached:
            for target in flows[node]:
                if target not in origins:
                    origins[target] = origins[node]
                    reached.append(target)
        return origins


def _flow_node(source: Read | Output) -> object:
    """All reads of one variable are one node in the graph of flows."""
    return source.name if isinstance(source, Read) else source
