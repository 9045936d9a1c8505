"""The Bash front end. Each mark becomes an expansion of a shell variable, quoted as its place needs.

`parser` reads the commands, `words` their words and `heredocs` their heredocs, all through one `cursor`. They
build no tree: they note in `syntax.Findings` each use of a mark, and each edit that the text around it needs.
Quoting alone isn't enough, because Bash evaluates the text of a variable in arithmetic, in subscripts and in
some builtins. So the parser also tells `evaluation` and `builtins` where values flow, and those that reach
such a place must be numbers or names. `hooks` adds the text by which the guest follows the script,
and `programs` finds the commands and Python modules that it needs.
"""

import bisect

import tree_sitter
import tree_sitter_bash

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun_compiler.marks import Mark, Placeholder
from sealrun_compiler.shell import hooks
from sealrun_compiler.shell.evaluation import EvaluationTracker
from sealrun_compiler.shell.parser import Parser
from sealrun_compiler.shell.programs import find_programs
from sealrun_compiler.shell.syntax import HOLE, Findings, Read, Unparsable, Use
from sealrun_compiler.unit import Unit

_GRAMMAR = tree_sitter.Language(tree_sitter_bash.language())
_SECOND_OPINION_CHARS = 8 * 1024  # On broken code, tree-sitter's time is quadratic.
_ALWAYS_READ_CHARS = 128 * 1024  # Longer code with no mark or substitution gains little, and slowly.


def translate(unit: Unit) -> None:
    unit.runtime = pb.RUNTIME_SHELL
    unit.reaches_all_secrets = True
    if not unit.marks and len(unit.code) > _ALWAYS_READ_CHARS and not _has_substitution(unit.code):
        return
    known = {mark.start: mark for mark in unit.marks if unit.is_known(mark)}
    found = Findings()
    evaluation = EvaluationTracker()
    unread = len(unit.code)  # Where the parser gave up, if it did.
    try:
        # A NUL in the code must not pass for a hole in a word's shape.
        Parser(unit.code.replace(HOLE, "\1"), known, unit.prefix, found, evaluation).script()
    except Unparsable as error:
        unread = error.offset
        _report_syntax(unit, found, error, [mark for mark in known.values() if mark.start >= unread])
    except RecursionError:
        if known:
            raise
        return

    find_programs(found, unit.package_uses)
    for source, origin in evaluation.finish():
        holder = f"${source.name}" if isinstance(source, Read) and source.name.isidentifier() else "This"
        message = (
            f"{holder} may hold text from {unit.text(origin.mark)}, and here Bash evaluates it, which can "
            "run commands. Check first that it is a number or a name."
        )
        unit.warn("VALUE_EVALUATED", message, source.offset)
    for use in found.uses:
        if use.misplaced:
            unit.report_misplaced(use.mark, use.misplaced)
        else:
            unit.replace(use.mark.start, use.mark.end, use.lead + _expansion(unit, use))
    for offset in evaluation.option_ends:
        unit.replace(offset, offset, "-- ")
    for offset, hook in hooks.unseen(unit.code, found.hooks):
        unit.replace(offset, offset, hook)
    for start, end, text in found.edits:
        unit.replace(start, end, text)
    _report_unbound(unit, found, unread)


def _has_substitution(code: str) -> bool:
    return ">(" in code or "<(" in code


def _expansion(unit: Unit, use: Use) -> str:
    parameter = unit.bind(use.mark, use.form)
    if use.is_duplicated:
        # Bash expands a target that is no descriptor a second time, so the first only gives the variable.
        parameter += rf"/*[!0-9-]*/\"\${parameter}\""
    return use.quoting.value % parameter


def _report_syntax(unit: Unit, found: Findings, error: Unparsable, marks_after: list[Mark]) -> None:
    """Bash reads a script only as far as it runs it, so what is in doubt is left for Bash to judge."""
    is_certain = not found.may_stop_early and _tree_sitter_rejects(unit.code)
    report = unit.error if is_certain or marks_after else unit.warn
    report("SYNTAX_ERROR", error.message, error.offset)


def _tree_sitter_rejects(code: str) -> bool:
    if len(code) > _SECOND_OPINION_CHARS:
        return False
    return tree_sitter.Parser(_GRAMMAR).parse(code.encode()).root_node.has_error


def _report_unbound(unit: Unit, found: Findings, unread: int) -> None:
    """Report each placeholder outside comments that the parser didn't use."""
    comments = sorted(found.comments)
    used = {use.mark.start for use in found.uses}
    for mark in unit.marks:
        if not isinstance(mark, Placeholder) or mark.start in used:
            continue
        index = bisect.bisect_left(comments, (mark.start + 1,))
        if index and mark.start < comments[index - 1][1]:
            continue
        unit.note_placeholder(mark)
        if not unit.is_known(mark):
            unit.report_unknown(mark, bare=False)
        elif mark.start < unread:
            unit.error("SYNTAX_ERROR", f"The code around {unit.text(mark)} isn't valid Bash.", mark.start)
