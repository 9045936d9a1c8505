"""Where a Bash step failed: the notes that Bash leaves as it stops, and their reading.

The compiler puts hooks into the code (see its `shell.hooks`), and `setup` defines them. A note is taken by a
prompt expansion, `${variable@P}`, that comes to nothing: unlike a command, that leaves `$?`, `$_`, PIPESTATUS
and the trace of `set -x` as they were.
"""

import contextlib
import os
import re

from .. import paths
from ..messages import Place
from .names import SCRIPT

_NOTES = f"{paths.PRIVATE}/stopped"
_MAX_NOTE_BYTES = 8 * 1024

_USES_ERREXIT = re.compile(r"\bset\b[^\n;]{0,200}[ \t]-[A-Za-z]*e|errexit")
# Code that would see a trap of ours: it lists its traps, or traces in a way that can't be silenced.
_SEES_TRAPS = re.compile(
    r"\btrap[ \t]*(?:-p[ \t]*(?:ERR\b|$|[;|>)])|$|[;|>)])|\btrap\b.*\bDEBUG\b"
    r"|\bset[ \t]+-[A-Za-z]*v|-o[ \t]+verbose",
    re.MULTILINE,
)
# Code that `set -E` would change: it sets an ERR trap, runs text that may, or looks at its options.
_SEES_ERRTRACE = re.compile(
    r"\bERR\b|\btrap\b.*\b(?i:err)\b|\$\{?-|SHELLOPTS|\bset[ \t]+[-+]o[ \t]*(?:$|[;|>)])"
    r"|(?:^|[;&|({]|\b(?:then|do|else))[ \t]*(?:source|\.|eval)[ \t]",
    re.MULTILINE,
)

# A note is three rows: the stack's line numbers, files and functions, innermost first.
_WRITE_NOTE = (
    '{ builtin printf "%s\t" "$LINENO" "${BASH_LINENO[@]}"; builtin echo; '
    'builtin printf "%s\t" "${BASH_SOURCE[@]}"; builtin echo; '
    f'builtin printf "%s\t" "${{FUNCNAME[@]}}"; builtin echo; }} >>{_NOTES}'
)
# The expansion is itself a subshell. A note from a deeper one isn't wanted, since the script may go on.
_NOTE = f"__sr_note='$({{ ((BASH_SUBSHELL == 1)) && {_WRITE_NOTE}; }} 2>/dev/null)'\n"
# The key exists only under `set -e`, when a failure is the end. A loop over nothing runs no command.
_ERR_TRAP = (
    "declare -A __sr_fatal=([with-e]=1)\n"
    "trap 'for __sr_none in ${__sr_fatal[with-${-//[!e]}]+${__sr_note@P}}; do :; done' ERR\n"
)
# Leads the code's own ERR trap. If that also serves other signals, for them the line is always 1.
_OWN_TRAP = (
    "__sr_failed() { local __sr_status=$?; "
    "if [[ $- == *e* ]] && ((BASH_SUBSHELL == 0 && BASH_LINENO[0] > 1)); then "
    f"{_WRITE_NOTE}; fi; return $__sr_status; }}\n"
)


def setup(source: str) -> str:
    """Bash code that defines what this script needs to say where it failed; for most scripts, nothing."""
    code = ""
    if _USES_ERREXIT.search(source) and not _SEES_TRAPS.search(source):
        code += _ERR_TRAP if _SEES_ERRTRACE.search(source) else f"{_ERR_TRAP}set -E\n"
    if code or "__sr_note" in source:
        code += _NOTE
    if "__sr_failed" in source:
        code += _OWN_TRAP
    return code


def forget() -> None:
    """In a stateful session, before the next step."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_NOTES)


def read() -> Place:
    """The line and stack of the first note, since any later one comes from the script's clean-up."""
    try:
        # The step could have put anything there.
        with open(os.open(_NOTES, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
            text = (file.read(_MAX_NOTE_BYTES) or b"").decode(errors="replace")
        lines, files, functions = (row.split("\t")[:-1] for row in text.split("\n")[:3])
        frames = [
            (function or "main", int(line))
            for line, name, function in zip(lines, files, functions, strict=False)
            if name == SCRIPT
        ]
    except (OSError, ValueError):
        return Place()
    if not frames:
        return Place()
    stack = "\n".join(f"at {function} ({SCRIPT}:{line})" for function, line in frames)
    return Place(line=frames[0][1], stack=stack if len(frames) > 1 else "")
