"""A position in Bash code, and the steps that every part of the parser takes."""

import re
from collections.abc import Mapping, Sequence

from sealrun_compiler.marks import Mark, Reference
from sealrun_compiler.shell.evaluation import EvaluationTracker
from sealrun_compiler.shell.syntax import Findings, Quoting, Unparsable, Use, Word

_PAREN_OR_QUOTED = re.compile(r"""[()]|\\.|'[^']*+'|"(?:[^"\\]|\\.)*+\"""", re.DOTALL)


class Cursor:
    """`at` is an index into `text`, and `offset` is the same place in the whole code.

    They differ only inside backquotes, whose text is unescaped and read by a parser of its own. `sees` and
    `look` match text and a pattern without moving; `skip` and `take` move past what they match.
    """

    def __init__(
        self,
        text: str,
        marks: Mapping[int, Mark],
        prefix: str,
        found: Findings,
        evaluation: EvaluationTracker,
        offsets: Sequence[int] | None = None,
        backquotes: int = 0,
    ) -> None:
        """For the unescaped inside of backquotes, `offsets` has each character's place in the code."""
        self.text = text
        self.at = 0
        self.end = len(text)
        self.marks = marks
        self.prefix = prefix
        self.found = found
        self.evaluation = evaluation
        self.offsets = offsets or range(len(text) + 1)
        self.backquotes = backquotes
        # Where each `(` is closed. It is remembered so that nested parentheses take linear time.
        self._closers: dict[int, int] = {}

    def peek(self, ahead: int = 0) -> str:
        return self.text[self.at + ahead] if self.at + ahead < self.end else ""

    def sees(self, text: str | tuple[str, ...]) -> bool:
        return self.text.startswith(text, self.at, self.end)

    def skip(self, text: str) -> bool:
        if seen := self.sees(text):
            self.at += len(text)
        return seen

    def look(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self.text, self.at, self.end)
        return match[0] if match else ""

    def take(self, pattern: re.Pattern[str]) -> str:
        text = self.look(pattern)
        self.at += len(text)
        return text

    def take_one(self) -> str:
        char = self.peek()
        self.at += len(char)
        return char

    @property
    def offset(self) -> int:
        return self.offsets[self.at]

    def unclosed(self, opener: str, start: int) -> Unparsable:
        return Unparsable(f"This {opener} is never closed.", self.offsets[start])

    def mark(self, ahead: int = 0, *, in_string: bool = False) -> Mark | None:
        """The known mark that starts so many characters ahead, if it counts as one there."""
        mark = self.marks.get(self.offsets[self.at + ahead]) if self.at + ahead < self.end else None
        return None if in_string and isinstance(mark, Reference) and mark.is_text_in_strings else mark

    def use(self, mark: Mark, quoting: Quoting, word: Word) -> Use:
        """Note that the mark at the cursor is bound as a hole in `word`, and move past it."""
        use = Use(mark, quoting)
        self.found.uses.append(use)
        word.add_hole([use])
        while self.at < self.end and self.offset < mark.end:
            self.at += 1
        return use

    def edit(self, start: int, end: int, text: str) -> None:
        """Replace a stretch of `text`, with new text that is escaped for the backquotes around it."""
        for _ in range(self.backquotes):
            text = text.replace("\\", "\\\\").replace("`", "\\`")
        self.found.edits.append((self.offsets[start], self.offsets[end], text))

    def opens_arithmetic(self, at: int) -> bool:
        """Whether `((` starts here and ends in `))`. If it doesn't, it is a subshell in a subshell."""
        if not self.text.startswith("((", at, self.end):
            return False
        if at + 1 not in self._closers:
            opened: list[int] = []
            for token in _PAREN_OR_QUOTED.finditer(self.text, at + 1, self.end):
                if token[0] == "(":
                    opened.append(token.start())
                elif token[0] == ")":
                    self._closers[opened.pop()] = token.end()
                    if not opened:
                        break
            self._closers.update(dict.fromkeys(opened, self.end))
        after = self._closers[at + 1]
        return after == self.end or self.text[after] == ")"
