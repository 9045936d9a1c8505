"""The Python front end.

Each mark becomes a slot, which the guest fills once Python has parsed the code: the binding's identifier,
a letter (`v` a variable, `s` text in a literal or an attribute's name, `f` in a `str.format` template, `p` in
a `%` template, `d` in a `string.Template`), the UTF-8 length of the text that it replaces, and `__`.
"""

import ast
import keyword
import re

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun.type.v1 import code_pb2
from sealrun_compiler.marks import Mark, Placeholder
from sealrun_compiler.python.advice import find_lost_work
from sealrun_compiler.python.draft import Draft, padding
from sealrun_compiler.python.scanner import Place, Scanner
from sealrun_compiler.python.survey import Survey
from sealrun_compiler.unit import TooManyUses, Unit

_WORD_BEFORE = re.compile(r"\w*\Z")
_WORD = re.compile(r"\w*")
_LONGEST_KEYWORD = 8


def translate(unit: Unit) -> None:
    unit.runtime = pb.RUNTIME_PYTHON
    marks, bare = _live_marks(unit)
    draft = Draft(unit, marks, bare)
    module = draft.parse()
    if module is None:
        unit.reaches_all_secrets = "environmentVariables" in unit.code
        return
    survey = Survey(module, draft)
    unit.imports, unit.reaches_all_secrets = survey.imports, survey.reaches_all_secrets
    for mark in marks:
        if mark in survey.fields or not unit.is_known(mark):
            continue
        if mark in survey.ambiguous:
            _warn_of_braces(unit, mark)
        if mark not in bare:
            _write_slot(unit, mark, survey.template_letters.get(mark, "s"))
        elif mark in survey.values:
            _write_slot(unit, mark, "v", *padding(unit.code, mark))
        elif mark in survey.attributes:
            _write_slot(unit, mark, "s", *padding(unit.code, mark))
        elif mark in survey.patterns:
            _write_slot(unit, mark, "s", '"', '"')
        else:
            unit.misplaced(mark, survey.misplaced.get(mark, "a declared name"))
    if unit.failed:
        return
    for reason, message, statement in find_lost_work(module, unit.dialect):
        unit.warn(reason, message, draft.written_offset(statement))
    if not survey.patterns:  # In the draft, such a pattern would match everything.
        if unit.dialect == code_pb2.DIALECT_FUNCTION:
            _drop_top_level_returns(module)
        draft.check(module)


def _warn_of_braces(unit: Unit, mark: Mark) -> None:
    name = unit.text(mark).strip("{} \t")
    message = (
        f"{unit.text(mark)} is filled from the secret or input {name}, but the code has a {name} too."
        f" For the code's, write {{{name}}}. For the braces themselves, split them across two strings."
    )
    unit.warn("AMBIGUOUS_PLACEHOLDER", message, mark.start)


def _live_marks(unit: Unit) -> tuple[list[Mark], set[Mark]]:
    """The marks that aren't just text, and those of them that are outside strings."""
    marks: list[Mark] = []
    bare: set[Mark] = set()
    if not unit.marks:
        return marks, bare
    scanner = Scanner(unit.code, unit.marks).scan()
    for mark, place in scanner.places:
        unit.notice(mark)
        if isinstance(mark, Placeholder):
            if place is Place.BRACED and (mark.name in scanner.names or not unit.is_known(mark)):
                continue
            if not unit.is_known(mark):
                unit.unknown(mark, bare=place is Place.CODE)
                if place is Place.STRING:
                    continue
        if len(marks) == unit.max_uses:
            raise TooManyUses(mark.start)
        marks.append(mark)
        if place is not Place.STRING:
            if not _is_part_of_a_name(unit.code, mark):
                bare.add(mark)
            elif unit.is_known(mark):
                unit.misplaced(mark, "part of a name or a number")
    return marks, bare


def _is_part_of_a_name(code: str, mark: Mark) -> bool:
    before = _WORD_BEFORE.findall(code[max(mark.start - _LONGEST_KEYWORD - 1, 0) : mark.start])[0]
    after = _WORD.findall(code[mark.end : mark.end + _LONGEST_KEYWORD + 1])[0]
    return any(
        word and not (keyword.iskeyword(word) or word in ("match", "case")) for word in (before, after)
    )


def _write_slot(unit: Unit, mark: Mark, letter: str, before: str = "", after: str = "") -> None:
    identifier = unit.bind(mark, pb.FORM_NATIVE if letter == "v" else pb.FORM_TEXT)
    # The guest takes what surrounds a slot for code as written, so the slot answers for that much less.
    length = len(unit.text(mark).encode()) - len(before + after)
    unit.replace(mark.start, mark.end, f"{before}{identifier}{letter}{length}__{after}")


def _drop_top_level_returns(module: ast.Module) -> None:
    """The guest allows them, which `compile` wouldn't."""
    waiting: list[ast.AST] = [module]
    while waiting:
        node = waiting.pop()
        for field in ("body", "orelse", "finalbody", "handlers", "cases"):
            block = getattr(node, field, [])
            for index, each in enumerate(block):
                if isinstance(each, ast.Return):
                    block[index] = ast.copy_location(ast.Expr(each.value) if each.value else ast.Pass(), each)
                elif not isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                    waiting.append(each)
