"""Which of their arguments Bash's own commands evaluate, and which variables they set.

`_BUILTINS` has a function for each such command, which reports that to the `EvaluationTracker`. Any other
command is taken for a call of a shell function.
"""

import re
from collections.abc import Callable

from sealrun_compiler.shell.evaluation import EvaluationTracker, split_assignment
from sealrun_compiler.shell.syntax import HOLE, Quoting, Use, Word

_NUMERIC_TESTS = frozenset({"-eq", "-ne", "-lt", "-le", "-gt", "-ge"})
_OPTIONS = re.compile(r"[-+][A-Za-z]")


def conditional(evaluation: EvaluationTracker, words: list[Word]) -> None:
    """`[[ ... ]]`."""
    for index, word in enumerate(words[1:-1], 1):
        if word.shape in _NUMERIC_TESTS:
            evaluation.arithmetic(words[index - 1])
            evaluation.arithmetic(words[index + 1])
        elif word.shape == "=~":
            evaluation.assign("BASH_REMATCH", words[index - 1])
    _test(evaluation, "[[", words)


def command(evaluation: EvaluationTracker, words: list[Word]) -> None:
    """Report a simple command, looking past `builtin` and `command` for its name."""
    first = 0
    while first + 1 < len(words) and words[first].shape in ("builtin", "command", "-p", "--"):
        first += 1
    name = words[first].shape
    arguments = words[first + 1 :]
    evaluation.last_command = name
    if name in _BUILTINS and name != "printf":
        _keep_whole(arguments)
    _BUILTINS.get(name, _call)(evaluation, name, arguments)


def _keep_whole(arguments: list[Word]) -> None:
    """Split into words, a value could bring its own `-v a[$(command)]` to `[ {{K}} = x ]`."""
    for word in arguments:
        for source in word.sources:
            if isinstance(source, Use) and source.may_split:
                source.quoting = Quoting.ONE_WORD


def _options(arguments: list[Word], with_values: str = "") -> tuple[dict[str, Word], list[Word]]:
    """Each option's letter with its value, and the other arguments."""
    options, index = {}, 0
    while index < len(arguments) and _OPTIONS.match((word := arguments[index]).shape):
        index += 1
        for at, letter in enumerate(word.shape[1:], 2):
            options[letter if word.shape[0] == "-" else f"+{letter}"] = word
            if letter in with_values:
                is_apart = at == len(word.shape) and index < len(arguments)
                if is_apart:
                    options[letter] = arguments[index]
                    index += 1
                else:
                    options[letter] = word.cut(at)
                break
    rest = arguments[index:]
    return options, rest[1:] if rest and rest[0].shape == "--" else rest


def _call(evaluation: EvaluationTracker, name: str, arguments: list[Word]) -> None:
    """Arguments become the function's positional parameters; those of `set` become the caller's own."""
    for word in arguments:
        if word.holes:
            evaluation.assign(evaluation.arguments(None if name == "set" else name), word)


def _test(evaluation: EvaluationTracker, name: str, arguments: list[Word]) -> None:
    """The operand of `-v` is a variable's name, whose subscript Bash evaluates."""
    for index, word in enumerate(arguments[:-1]):
        if word.shape == "-v" and not (index and arguments[index - 1].shape in ("=", "==", "!=")):
            evaluation.variable(arguments[index + 1])


def _let(evaluation: EvaluationTracker, name: str, arguments: list[Word]) -> None:
    for word in arguments:
        evaluation.arithmetic(word)


def _declare(evaluation: EvaluationTracker, name: str, arguments: list[Word]) -> None:
    options, words = _options(arguments)
    if "f" in options or "F" in options:
        return
    sets_attributes = name not in ("export", "readonly")
    letters = "".join(letter for letter in ("aAin" if sets_attributes else "aA") if letter in options)
    is_local = sets_attributes and evaluation.in_function and "g" not in options
    for word in words:
        assignment = split_assignment(word)
        variable = evaluation.variable(assignment.name if assignment else word)
        if sets_attributes and "A" not in options and "p" not in options:
            evaluation.unsettled.add(variable)
        if name != "local" or evaluation.in_function:
            evaluation.declare(variable, letters, is_local=is_local)
        if assignment:
            if assignment.subscript:  # As an argument, it is expanded once more than in an assignment.
                evaluation.arithmetic(assignment.subscript)
            declares = sets_attributes or "a" in options or "A" in options
            evaluation.assignment(assignment, declares=declares, associative="A" in options)


def _unset(evaluation: EvaluationTracker, name: str, arguments: list[Word]) -> None:
    options, words = _options(arguments)
    if "f" in options:
        return
    for word in words:
        evaluation.variable(word)
        evaluation.unsettled.add(word.shape)


def _read(evaluation: EvaluationTracker, name: str, arguments: list[Word]) -> None:
    options, words = _options(arguments, "adinNptu" if name == "read" else "dnOsuCc")
    if "a" in options:
        words.append(options["a"])
    variables = [evaluation.variable(word) for word in words]
    if name != "read" or "a" in options:
        for variable in variables:
            evaluation.declare(variable, "a", is_local=False)
    evaluation.readers += variables or ["REPLY" if name == "read" else "MAPFILE"]


def _print_or_wait(evaluation: EvaluationTracker, name: str, arguments: list[Word]) -> None:
    """`printf -v NAME` and `wait -p NAME` set a variable, so a value must not pass for that option."""
    letter = "v" if name == "printf" else "p"
    options, words = _options(arguments, letter)
    has_end = len(words) < len(arguments) and arguments[-len(words) - 1].shape == "--"
    leading = words[0].holes[0] if words and words[0].shape.startswith(HOLE) else []
    if not has_end and any(isinstance(source, Use) for source in leading):
        evaluation.option_ends.append(words[0].start)
    if letter in options:
        variable = evaluation.variable(options[letter])
        for word in words:
            evaluation.assign(variable, word)


def _getopts(evaluation: EvaluationTracker, name: str, arguments: list[Word]) -> None:
    for word in arguments[1:2]:
        evaluation.variable(word)


_BUILTINS: dict[str, Callable[[EvaluationTracker, str, list[Word]], None]] = {
    **dict.fromkeys(("declare", "typeset", "local", "export", "readonly"), _declare),
    **dict.fromkeys(("read", "mapfile", "readarray"), _read),
    **dict.fromkeys(("printf", "wait"), _print_or_wait),
    **dict.fromkeys(("test", "["), _test),
    "let": _let,
    "unset": _unset,
    "getopts": _getopts,
}
