"""Follows bound values to the places where Bash evaluates text.

`$(( ))`, a subscript and their kin run any `a[$(command)]` in the text that they are given. A value that is
bound there gets a form that the runner checks; one that gets there by way of a variable gets a warning.
"""

import collections
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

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
class _Value:
    name: str
    word: Word
    function: str
    is_declared: bool
    letters: frozenset[str] | None  # The name's attributes then, unless later code may run first.


def split_assignment(word: Word) -> Assignment | None:
    if not (match := _ASSIGNMENT.match(word.shape)):
        return None
    subscript = None if match[2] is None else word.cut(*match.span(2))
    return Assignment(word.cut(*match.span(1)), subscript, word.cut(match.end()), word.elements)


class Evaluation:
    def __init__(self) -> None:
        # The letters of each name's attributes, by the function in which it is local ("" if global).
        self._attributes: dict[str, dict[str, set[str]]] = collections.defaultdict(dict)
        self._anywhere: dict[str, set[str]] = collections.defaultdict(set)
        self._anywhere.update({name: {"i"} for name in _BUILT_IN_INTEGERS})
        self._global: dict[str, set[str]] = collections.defaultdict(set)  # Leaves out those of locals.
        self._global.update({name: {"i"} for name in _BUILT_IN_INTEGERS})
        self._loops = 0
        self.unsettled: set[str] = set()  # Names that may not always be associative arrays.
        self.readers: list[str] = []  # The variables that commands fill from their input.
        self.option_ends: list[int] = []  # Where a `--` must keep a value from passing for an option.
        self.last_command = ""
        self._function = ""
        self._values: list[_Value] = []
        self._evaluated: list[Read | Output] = []
        self._keys: list[tuple[str, Word]] = []
        # An associative array's key is only text. That is relied on only where its declaration is sure
        # to have run: in the rest of the block in which it is a statement of its own.
        self._blocks: list[tuple[set[str], set[str]]] = []

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        self._blocks.append((set(), set()))
        try:
            yield
        finally:
            self._blocks.pop()

    @contextlib.contextmanager
    def function(self, name: str) -> Iterator[None]:
        outer, self._function = self._function, name
        try:
            with self.block():
                yield
        finally:
            self._function = outer

    @contextlib.contextmanager
    def loop(self) -> Iterator[None]:
        self._loops += 1
        try:
            yield
        finally:
            self._loops -= 1

    def begin_statement(self) -> None:
        self._blocks[-1][1].clear()

    def end_statement(self, *, is_certain: bool) -> None:
        settled, declared = self._blocks[-1]
        if is_certain:
            settled |= declared

    def declare(self, name: str, letters: str, *, is_local: bool) -> None:
        """Give a variable attributes, such as `i` for an integer and `a` for an array."""
        had = self._letters(name, self._function)
        if "A" in letters and (is_local or "A" in had or "a" not in had):  # Or else it may fail.
            self._blocks[-1][1].add(name)
        if is_local:
            self._attributes[name].setdefault(self._function, set())
        had = self._letters(name, self._function)
        had.update(letters)
        self._anywhere[name].update(letters)
        if not is_local:
            self._global[name].update(letters)

    def _letters(self, name: str, function: str) -> set[str]:
        """A function's own variable has its own attributes. Any other may be a caller's."""
        return self._attributes[name].get(function, self._anywhere[name])

    @property
    def in_function(self) -> bool:
        return bool(self._function)

    def _is_associative(self, name: str) -> bool:
        return any(name in settled for settled, _ in self._blocks)

    def read(self, name: str, offset: int) -> Read:
        is_argument = name in ("@", "*") or (name.isdigit() and name != "0")
        return Read(self.arguments() if is_argument else name, offset)

    def arguments(self, function: str | None = None) -> str:
        """The name under which a function's positional parameters are followed."""
        return f"@{self._function if function is None else function}"

    def assign(self, name: str, value: Word, *, is_declared: bool = False) -> None:
        # A function's body counts for its own locals only: other variables may have changed before a call.
        known = self._attributes[name].get(self._function) if self._function else self._global[name]
        letters = None if known is None or self._loops else frozenset(known)
        self._values.append(_Value(name, value, self._function, is_declared, letters))

    def assignment(
        self, assignment: Assignment, *, declares: bool = False, associative: bool = False
    ) -> None:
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
        """Give a command's input to the variables that it reads into."""
        for name in self.readers[first:] if given.sources else ():
            self.assign(name, Word(given.offset, holes=[[given]]))

    def arithmetic(self, word: Word) -> None:
        self._restrict(word.sources, pb.FORM_NUMBER)
        self._evaluated += (Read(name, word.start) for name in _OPERAND.findall(word.shape))

    def subscript(self, name: str, key: Word) -> None:
        if self._is_associative(name):
            self._keys.append((name, key))
        else:
            self.arithmetic(key)

    def variable(self, word: Word) -> str:
        """A word that a command takes as a variable, perhaps with a subscript. Returns its name."""
        name, bracket, _ = word.shape.partition("[")
        self._restrict(word.cut(0, len(name)).sources, pb.FORM_NAME)
        if bracket and self._is_associative(name):  # Here Bash may expand the key a second time.
            key = word.cut(len(name))
            self._restrict(key.sources, pb.FORM_NAME)
            self._keys.append((name, key))
        elif bracket:
            self.arithmetic(word.cut(len(name)))
        return name

    def indirection(self, sources: list[Source]) -> None:
        self._restrict(sources, pb.FORM_NAME)

    def descriptor(self, word: Word) -> None:
        self._restrict(word.sources, pb.FORM_NUMBER)

    def _restrict(self, sources: list[Source], form: pb.Form.ValueType) -> None:
        for source in sources:
            if not isinstance(source, Use):
                self._evaluated.append(source)
            elif source.form != pb.FORM_NUMBER:
                source.form = form

    def finish(self) -> list[tuple[Read | Output, Use]]:
        """Settle the forms. Returns what is evaluated though it may hold a bound value, and that value."""
        for name, key in self._keys:
            if name in self.unsettled:
                self.arithmetic(key)
        # A reference's first value is the name that it refers to; later ones go to that variable.
        aimed = {value.name for value in self._values if value.is_declared}
        for value in self._values:
            letters = self._letters(value.name, value.function)
            if value.letters is not None:
                later = letters if value.function else self._global[value.name]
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
        return [(each, origins[_node(each)]) for each in self._evaluated if _node(each) in origins]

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
                flows[_node(source)].append(target)
                if isinstance(source, Output) and source not in seen:
                    seen.add(source)
                    waiting.append((source, source.sources))
        reached = list(origins)
        for node in reached:
            for target in flows[node]:
                if target not in origins:
                    origins[target] = origins[node]
                    reached.append(target)
        return origins


def _node(source: Read | Output) -> object:
    return source.name if isinstance(source, Read) else source
