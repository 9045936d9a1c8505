"""Hides IPython's syntax from the Python front end, for the steps of a stateful session.

Magics and shell commands are blanked out in a copy of the code of the same length, so that every offset
holds for both. The guest gets the code as written, and IPython translates it there.
"""

import re
from collections.abc import Iterator

Span = tuple[int, int]

_INDENT = re.compile(r"(?:[ \t]*\n)*([ \t]*)")
_TO_LINE_END = r"(?:\\\n|[^\n])*"
# Each is matched where a statement starts, and its one group is the part that isn't Python.
_COMMAND = re.compile(rf"[ \t\f]*(?:[\w.,()\[\] \t]{{1,200}}=[ \t]*(?=!|%\w)|(?=[!%?]))({_TO_LINE_END})")
_HELP = re.compile(r"[ \t\f]*([\w.*%\[\]]{1,200}\?\??)[ \t]*$", re.MULTILINE)
_CELL_MAGIC = re.compile(r"\s*(%%(\w+)[^\n]*)")
# In a cell of one line, a magic needs no `%`.
_BARE_MAGIC = re.compile(
    r"\s*((?:pip|cd|ls|cat|cp|mv|rm|mkdir|env|run|time|timeit)[ \t]+(?![=(,])[^\n=]*(?:==[^\n=]*)*)\s*\Z"
)
_TOKEN = re.compile(
    r"""\#[^\n]*|\\\n|[\n()\[\]{}]
    |'''(?:[^\\']|\\.|'(?!''))*+(?:''')?|\"\"\"(?:[^\\"]|\\.|"(?!""))*+(?:\"\"\")?
    |'(?:[^\\'\n]|\\.)*+'?|"(?:[^\\"\n]|\\.)*+"?""",
    re.VERBOSE | re.DOTALL,
)
_MAGICS_OF_PYTHON = frozenset({"time", "timeit", "capture", "prun"})
_IMPORT = re.compile(r"^[ \t]*(?:import|from)[ \t]+(\w+)", re.MULTILINE)
_INSTALL = re.compile(r"\bpip3?[ \t][^\n]{0,100}?\binstall\b((?:\\\n|[^\n])*)")


def find_magics(code: str) -> list[Span]:
    """The stretches that only IPython can read."""
    if cell := _CELL_MAGIC.match(code):
        return [(cell.start(1), len(code))]
    if bare := _BARE_MAGIC.match(code):
        return [bare.span(1)]
    return list(_line_magics(code)) if re.search(r"[!%?]", code) else []


def _line_magics(code: str) -> Iterator[Span]:
    at = 0
    while at < len(code):
        if found := _COMMAND.match(code, at) or _HELP.match(code, at):
            yield found.span(1)
            at = found.end()
        at = _next_statement(code, at)


def _next_statement(code: str, at: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(code, at):
        if token[0] == "\n" and depth <= 0:
            return token.end()
        depth += (token[0] in "([{") - (token[0] in ")]}")
    return len(code)


def plain_python(code: str, magics: list[Span]) -> str:
    """The code with a 0 for each magic, and without the indent that a notebook ignores."""
    parts: list[str] = []
    done = 0
    for start, end in magics:
        parts += (code[done:start], "0", re.sub(r"[^\n]", " ", code[start + 1 : end]))
        done = end
    plain = "".join([*parts, code[done:]])
    if indent := _INDENT.findall(code)[0]:
        # After a form feed, Python counts a line's indent from nothing.
        plain = re.sub(f"(?m)^{indent}", "\f" * len(indent), plain)
    return plain


def imports_under_magic(code: str) -> set[str]:
    """What the code imports below a cell magic that runs it, such as `%%time`."""
    cell = _CELL_MAGIC.match(code)
    return set(_IMPORT.findall(code)) if cell and cell[2] in _MAGICS_OF_PYTHON else set()


def provided_modules(code: str, magics: list[Span]) -> set[str]:
    """The modules that need no installing: the kernel's own, and those that the code installs by name."""
    provided = {"IPython", "matplotlib_inline"}
    for start, end in magics:
        for arguments in _INSTALL.findall(code, start, end):
            provided.update(re.findall(r"\w+", arguments.replace("-", "_")))
    return provided
