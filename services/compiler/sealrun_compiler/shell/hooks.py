"""The text that is added to a script so that its guest can follow it. The guest's `shell` defines the names.

No hook changes `$?`, `$_` or the trace of `set -x`, and each does nothing in a Bash that lacks its
definition, such as one that was handed a function.
"""

import re

from sealrun_compiler.shell.syntax import HOLE, Word

# An argument of `exit` that notes the line, and expands to nothing.
EXIT = " ${__sr_note+${__sr_note@P}}"
# Leads the commands of `>(...)` or `<(...)`, so that the step waits for them.
SUBSTITUTION = '{ __sr_join "$_" && : "$_"; } 2>/dev/null; '
# Leads the command of an ERR trap.
ERR_TRAP = """'{ __sr_failed "$_" && : "$_"; } 2>/dev/null; '"""

# Code that prints its own commands would show a hook, and a line number isn't worth that.
_SHOWS_COMMANDS = re.compile(
    r"BASH_COMMAND|\bDEBUG\b[ \t]*(?:$|;)|\b(?:declare|typeset)[ \t]+-p?f"
    r"|\bset[ \t]+-[A-Za-z]*v|-o[ \t]+verbose",
    re.MULTILINE,
)
_SHOWS_TRAPS = re.compile(
    r"PIPESTATUS|xtrace|\bset\b[^\n;]{0,200}[ \t]-[A-Za-z]*[xv]"
    r"|\btrap[ \t]*(?:-p|$|[;|>)])|\bDEBUG\b[ \t]*(?:$|;)",
    re.MULTILINE,
)


def may_fail(words: list[Word]) -> bool:
    """Whether a command is an `exit` with another code than a plain 0."""
    return words[0].shape == "exit" and [word.shape for word in words[1:]] != ["0"]


def err_trap_command(words: list[Word]) -> Word | None:
    """The command that this one sets as the ERR trap, if it does."""
    if words[0].shape != "trap":
        return None
    arguments = [word for word in words[1:] if word.shape != "--"]
    if not any(word.shape.upper() == "ERR" for word in arguments[1:]):
        return None
    command = arguments[0]
    is_command = command.shape.strip() and not command.shape.startswith((HOLE, "-", "~"))
    return command if is_command and command.shape.upper() != "ERR" and not command.shape.isdigit() else None


def unseen(code: str, hooks: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Without those that only serve to name a line, if the code could see them."""
    wanted = {text for _, text in hooks}
    seen = {
        text
        for text, shows in ((EXIT, _SHOWS_COMMANDS), (ERR_TRAP, _SHOWS_TRAPS))
        if text in wanted and shows.search(code)
    }
    return [(offset, text) for offset, text in hooks if text not in seen]
