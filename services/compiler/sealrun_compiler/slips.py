"""Names the text that was probably meant as a reference or a placeholder: `<apii.data>`, `{{order.id}}`.

Only a language's front end can tell such text from a comment, a comparison or a type's arguments. So the
code is translated a second time, on trial, as if each suspect were a mark. Those that get bound are slips.
Code with no suspect pays for none of this.
"""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator

from sealrun.type.v1 import code_pb2
from sealrun_base.languages import block_key
from sealrun_base.suggestions import nearest_name
from sealrun_compiler.marks import Mark, Placeholder, Reference, find_look_alikes
from sealrun_compiler.unit import Unit

_MAX_SUSPECTS = 200
_MAX_REPORTED = 20
_LISTED_BLOCKS = 10
_VERY_SIMILAR = 0.8
# The last part of a host's or a file's name, as in `<example.com>`, `#include <stdio.h>` and `cat <a.txt>b`.
_HOST_OR_FILE = re.compile(
    r"com|org|net|io|edu|gov|dev|app|ai|co|uk|de|fr|jp|test|local|h|hh|hpp|c|cpp|py|js|ts|sh|sql|md|txt|log"
    r"|csv|tsv|json|jsonl|xml|html|ya?ml|toml|ini|conf|pdf|png|jpe?g|gif|svg|xlsx?|docx?|zip|gz|tar|in|out|tmp"
)
# Code that fills templates of its own, in which `{{user.name}}` is as it should be.
_TEMPLATE_ENGINE = re.compile(
    r"\{%|\{\{[#/]|\$\{\{|jinja|django|handlebars|mustache|nunjucks|liquid|chevron|pystache", re.IGNORECASE
)
_FIRST_NAME = re.compile(r"\w+")


def report_slips(unit: Unit, translate: Callable[[Unit], None]) -> None:
    if unit.dialect == code_pb2.DIALECT_SCRIPT:
        return
    errors = unit.syntax_errors()
    found = list(itertools.islice(_look_alikes(unit), _MAX_SUSPECTS))
    has_templates = bool(found and _TEMPLATE_ENGINE.search(unit.code))
    likely = {each for each in found if _is_likely(unit, each, has_templates=has_templates)}
    suspects = found if errors else [each for each in found if each in likely]
    if not suspects:
        return
    trial = _trial(unit, suspects, translate)
    slips = [each for each in suspects if each in trial.used]
    if errors and slips and errors[0] not in trial.syntax_errors():
        cause = min(slips, key=lambda each: max(each.start - errors[0], errors[0] - each.end))
        reason, problem, hint = _describe(unit, cause)
        unit.explain_syntax_error(reason, f"{problem}. {hint}", cause.start)
        slips.remove(cause)
    for slip in [each for each in slips if each in likely][:_MAX_REPORTED]:
        reason, problem, hint = _describe(unit, slip)
        unit.warn(reason, f"{problem}, so it stays as written. {hint}", slip.start)


def _look_alikes(unit: Unit) -> Iterator[Mark]:
    starts = [0, *(mark.end for mark in unit.marks)]
    ends = [*(mark.start for mark in unit.marks), len(unit.code)]
    for start, end in zip(starts, ends, strict=True):
        for each in find_look_alikes(unit.code, start, end):
            if isinstance(each, Placeholder) or unit.dialect == code_pb2.DIALECT_FUNCTION:
                yield each


def _is_likely(unit: Unit, suspect: Mark, *, has_templates: bool) -> bool:
    """Whether it deserves a warning even though the code around it is valid."""
    if isinstance(suspect, Placeholder):
        if unit.code[suspect.start - 1 : suspect.start] == "{":  # Python's `f"{{{a.b}}}"`: a field in braces.
            return False
        head = _FIRST_NAME.findall(suspect.name)[0]
        return head in unit.inputs or block_key(head) in unit.blocks or not has_templates
    if not unit.blocks:
        return False
    text, last = unit.text(suspect), suspect.path[-1]
    is_something_else = (
        _HOST_OR_FILE.fullmatch(last)
        or last[:1].isupper()  # A class or a component: `<models.User>`.
        or suspect.block[0].isdigit()  # A version or an address: `<1.5>`.
        or unit.code[suspect.start - 1 : suspect.start].isalnum()
        or f"</{text[1:]}" in unit.code
        # A link in a docstring: :ref:`the guide <options.available>`.
        or (unit.language == code_pb2.LANGUAGE_PYTHON and unit.code.startswith("`", suspect.end))
    )
    if is_something_else:
        return nearest_name(block_key(suspect.block), unit.blocks, _VERY_SIMILAR) is not None
    return True


def _trial(unit: Unit, suspects: list[Mark], translate: Callable[[Unit], None]) -> Unit:
    # Every placeholder counts as known, because an unknown one would end the translation early.
    marks = sorted([*unit.marks, *suspects], key=lambda each: each.start)
    names = [each.name for each in marks if isinstance(each, Placeholder)]
    trial = Unit(unit.code, unit.language, unit.dialect, inputs=names)
    trial.marks = marks
    with contextlib.suppress(RecursionError):
        translate(trial)
    return trial


def _describe(unit: Unit, slip: Mark) -> tuple[str, str, str]:
    """A reason, the problem, and what to do about it."""
    text = unit.text(slip)[:200]
    if isinstance(slip, Reference):
        return "UNKNOWN_BLOCK", f"{text} names no block", _block_hint(unit, slip)
    return "DOTTED_PLACEHOLDER", f"{text} is no placeholder, which is one name", _placeholder_hint(unit, slip)


def _block_hint(unit: Unit, slip: Reference) -> str:
    if key := nearest_name(block_key(slip.block), unit.blocks):
        path = unit.text(slip)[1 + len(slip.block) : -1]
        return f"Did you mean <{unit.blocks[key]}{path}>?"
    if slip.block in unit.inputs:
        return f"{slip.block} is an input: {_how_to_read(unit, slip.block)}."
    if not unit.blocks:
        return "The step was given no blocks."
    names = sorted(unit.blocks.values())
    more = ", ..." if len(names) > _LISTED_BLOCKS else ""
    return f"The blocks are: {', '.join(names[:_LISTED_BLOCKS])}{more}."


def _placeholder_hint(unit: Unit, slip: Placeholder) -> str:
    head, last = _FIRST_NAME.findall(slip.name)[0], slip.name.rpartition(".")[2]
    if head in unit.inputs:
        return f"For a part of the input, {_how_to_read(unit, head)}."
    if key := nearest_name(block_key(head), unit.blocks):
        return f"Did you mean <{unit.blocks[key]}{slip.name[len(head) :]}>?"
    if last in unit.inputs or (head in ("env", "secrets", "params", "inputs") and last.isidentifier()):
        return f"Did you mean {{{{{last}}}}}?"
    if name := nearest_name(head, sorted(unit.inputs)):
        return f"For a part of the input {name}, {_how_to_read(unit, name)}."
    return "To write such text literally, split it across two strings."


def _how_to_read(unit: Unit, name: str) -> str:
    if unit.language == code_pb2.LANGUAGE_SHELL:
        return f"give '{{{{{name}}}}}' to jq"
    return f'read params["{name}"]' if unit.language == code_pb2.LANGUAGE_PYTHON else f"read params.{name}"
