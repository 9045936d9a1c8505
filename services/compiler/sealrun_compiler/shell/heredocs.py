"""Reads heredocs. A quoted one with a mark in it becomes unquoted, with all its own text escaped."""

import re
import sys
from dataclasses import dataclass

from sealrun_compiler.shell.syntax import Output, Quoting, Unparsable, Word
from sealrun_compiler.shell.words import WordReader

_LINE = re.compile(r"[^\n]*")
_CONTINUED_LINE = re.compile(r"(?:[^\n\\]+|\\.?)*+", re.DOTALL)
_DELIMITER = re.compile(
    r"""(?:\$\([^()\n]*\)|\$'(?:[^'\\]|\\.)*+'|'[^']*'|\$?"(?:[^"\\]|\\.)*+"|\\.|[^ \t\n|&;()<>'"\\])++""",
    re.DOTALL,
)
_QUOTED = re.compile(
    r"""\$'(?P<ansi>(?:[^'\\]|\\.)*+)'|'(?P<single>[^']*)'|\$?"(?P<double>(?:[^"\\]|\\.)*)"|\\\n|\\(?P<char>.)""",
    re.DOTALL,
)
_ANSI_ESCAPE = re.compile(
    rb"\\(?:x[0-9a-fA-F]{1,2}|[0-7]{1,3}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8}|c.|.)", re.DOTALL
)
_ANSI_LETTERS = dict(zip(b"abeEfnrtv\\'\"?", b"\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
_ESCAPED_IN_DOUBLE_QUOTES = re.compile(r"""\\([\\$`"])""")
_NO_MARK = re.compile(r"[^{<]+")
_ESCAPES = str.maketrans({char: f"\\{char}" for char in "\\$`"})


@dataclass(frozen=True, slots=True)
class Heredoc:
    start: int  # Of the delimiter as written.
    end: int
    delimiter: str
    is_quoted: bool
    strips_tabs: bool
    content: Output  # Filled in once the body is read.
    texts: list[str]  # Gets the body as written.


def _ansi_bytes(escape: re.Match[bytes]) -> bytes:
    """What one escape of `$'...'` stands for."""
    letter = escape[0][1:2]
    rest = escape[0][2:]
    if letter in b"01234567":
        return bytes([int(letter + rest, 8) & 0xFF])
    if not rest:
        return bytes([_ANSI_LETTERS[letter[0]]]) if letter[0] in _ANSI_LETTERS else escape[0]
    if letter == b"c":
        return bytes([rest[0] & 0x1F])
    number = int(rest, 16)
    return bytes([number]) if letter == b"x" else chr(min(number, sys.maxunicode)).encode(errors="replace")


def _unquoted(part: re.Match[str]) -> str:
    if part["ansi"]:
        return _ANSI_ESCAPE.sub(_ansi_bytes, part["ansi"].encode()).decode(errors="replace")
    return part["single"] or part["char"] or _ESCAPED_IN_DOUBLE_QUOTES.sub(r"\1", part["double"] or "")


def open_heredoc(reader: WordReader, texts: list[str], *, strips_tabs: bool) -> Heredoc:
    """Read the delimiter after `<<`. The body follows on the next line, for `read_body`."""
    start = reader.at
    if not (written := reader.look(_DELIMITER)):
        raise Unparsable("This heredoc has no delimiter.", reader.offset)
    while reader.at < start + len(written):
        if mark := reader.mark(in_string=True):
            reader.use(mark, Quoting.BARE, Word(reader.offset)).misplaced = "a heredoc's delimiter"
        else:
            reader.at += 1
    delimiter = _QUOTED.sub(_unquoted, written)
    content = Output([], reader.offsets[start])
    reader.found.sources.append(content)
    return Heredoc(
        start, reader.at, delimiter, delimiter != written.replace("\\\n", ""), strips_tabs, content, texts
    )


def read_body(reader: WordReader, heredoc: Heredoc, *, in_substitution: bool) -> None:
    start, limit = reader.at, reader.end
    body_end, closer_end = _find_end(reader, heredoc, in_substitution=in_substitution)
    heredoc.texts.append(reader.text[start:body_end])
    body = Word(reader.offsets[start])
    reader.at, reader.end = start, body_end
    try:
        if heredoc.is_quoted:
            _literal_body(reader, body)
        else:
            reader.expanding_text(body, "")
    except Unparsable:
        pass  # Bash only finds out if it runs the command.
    finally:
        reader.at, reader.end = closer_end, limit
    heredoc.content.sources += body.sources
    if heredoc.is_quoted and body.holes:
        delimiter = f"{reader.prefix}END"
        line_ends = reader.text.count("\n", heredoc.start, heredoc.end)
        reader.edit(heredoc.start, heredoc.end, delimiter + "\\\n" * line_ends)
        if body_end < limit:
            reader.edit(body_end, closer_end, delimiter)
    reader.skip("\n")


def _find_end(reader: WordReader, heredoc: Heredoc, *, in_substitution: bool) -> tuple[int, int]:
    """Where the closing delimiter starts and ends."""
    while reader.peek():
        start = reader.at
        written = reader.take(_LINE if heredoc.is_quoted else _CONTINUED_LINE)
        line = written.replace("\\\n", "")
        text = line.lstrip("\t") if heredoc.strips_tabs else line
        if heredoc.delimiter in (text, line):
            return start, reader.at
        if in_substitution and text.startswith(f"{heredoc.delimiter})"):  # Bash warns, and accepts it.
            return start, start + len(line) - len(text) + len(heredoc.delimiter)
        reader.skip("\n")
    return reader.end, reader.end


def _literal_body(reader: WordReader, body: Word) -> None:
    """Read a quoted body. If it has a mark it will be unquoted, so escape the text around the marks."""
    stretches, start = [], reader.at
    while reader.peek():
        if mark := reader.mark(in_string=True):
            stretches.append((start, reader.at))
            reader.use(mark, Quoting.BARE, body)
            start = reader.at
        elif not reader.take(_NO_MARK):
            reader.at += 1
    if not stretches:
        return
    for first, last in [*stretches, (start, reader.at)]:
        text = reader.text[first:last]
        if (escaped := text.translate(_ESCAPES)) != text:
            reader.edit(first, last, escaped)
