"""A step's code: its language, and a fault shown at its place in it."""

import re
import unicodedata
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from sealrun_cli.failure import BadInput, note
from sealrun_cli.reading import label, read_text


class LanguageChoice(StrEnum):
    javascript = "javascript"
    typescript = "typescript"
    python = "python"
    shell = "shell"
    bash = "bash"


class DialectChoice(StrEnum):
    function = "function"
    tool = "tool"
    script = "script"


LanguageOption = Annotated[
    LanguageChoice | None,
    typer.Option("--language", "-l", case_sensitive=False, help="By default from the file's extension."),
]
DialectOption = Annotated[
    DialectChoice, typer.Option("--dialect", "-d", help="How the code reads inputs and gives its result.")
]

_EXTENSIONS = {
    **dict.fromkeys((".js", ".mjs", ".cjs"), LanguageChoice.javascript),
    **dict.fromkeys((".ts", ".mts", ".cts"), LanguageChoice.typescript),
    ".py": LanguageChoice.python,
    **dict.fromkeys((".sh", ".bash"), LanguageChoice.shell),
}
_INTERPRETERS = {
    "node": LanguageChoice.javascript,
    "python": LanguageChoice.python,
    "bash": LanguageChoice.shell,
    "sh": LanguageChoice.shell,
}
_SHEBANG = re.compile(rf"#!.*?[/ ]({'|'.join(_INTERPRETERS)})[0-9.]*(\s|$)")
_CONTEXT = 100  # Characters on each side of a fault in a very long line.


def _blank(character: str) -> str:
    """Return white space that is as wide on a terminal as this character, to line up a caret."""
    if character == "\t":
        return character
    if unicodedata.combining(character):
        return ""
    is_wide = unicodedata.east_asian_width(character) in "WF"
    return "  " if is_wide else " "


@dataclass(frozen=True)
class Source:
    name: str
    code: str
    language: LanguageChoice

    @classmethod
    def read(cls, path: Path, language: LanguageChoice | None) -> "Source":
        code = read_text(path)
        language = language or _EXTENSIONS.get(path.suffix.lower())
        if language is None and (match := _SHEBANG.match(code)):
            language = _INTERPRETERS[match[1]]
        if language is None:
            raise BadInput(
                f"Can't tell the language of {label(path)}. Give --language, or name it .js, .ts, .py or .sh."
            )
        return cls(label(path), code, language)

    def show(self, severity: str, message: str, line: int, column: int) -> None:
        """Print a diagnostic as `FILE:LINE:COLUMN`, which editors follow, with a caret under its line."""
        place = self.name
        if line:
            place += f":{line}:{column}" if column else f":{line}"
        colour = "red" if severity == "error" else "yellow"
        note(f"{place}: {typer.style(severity + ':', fg=colour, bold=True)} {message}")
        lines = self.code.replace("\r\n", "\n").split("\n")
        if not 0 < line <= len(lines):
            return
        start = max(0, column - 1 - _CONTEXT)
        text = lines[line - 1][start : start + 2 * _CONTEXT]
        note(f"{line:>5} | {text}")
        if column:
            indent = "".join(map(_blank, text[: column - 1 - start]))
            note(f"{'':>5} | {indent}{typer.style('^', fg=colour, bold=True)}")
