"""Turns TypeScript into JavaScript with sucrase, which keeps each line's number and checks no types."""

import bisect
import functools
import json
import re
from collections.abc import Callable
from pathlib import Path

from py_mini_racer import MiniRacer

from sealrun_compiler.javascript.drafts import CodeError, Draft, Stretch, code_points
from sealrun_compiler.javascript.engine import isolate
from sealrun_compiler.javascript.tree import SyntaxNode, Tree
from sealrun_compiler.unit import line_starts

_HERE = Path(__file__).parent
_NAMESPACE = re.compile(r"\b(?:namespace|module)[ \t]+[\w$]")
_NAMESPACES = ("internal_module", "module")
_ONLY_TYPES = {"interface_declaration", "type_alias_declaration", "ambient_declaration", "empty_statement"}


@functools.cache
def _sucrase() -> MiniRacer:
    for script in (_HERE.parent / "vendor/sucrase.js", _HERE / "strip_types.js"):
        isolate().eval(script.read_text(encoding="utf-8") + "\n;0")
    return isolate()


def _holds_value(node: SyntaxNode) -> bool:
    if node.type in _NAMESPACES:
        body = node.field("body")
        return body is not None and any(map(_holds_value, body.parts()))
    if node.type in ("export_statement", "expression_statement"):
        return any(map(_holds_value, node.parts()))
    return node.type not in _ONLY_TYPES


def _refuse_namespaces(text: str) -> None:
    """sucrase drops a namespace without a word, whatever it holds."""
    if not _NAMESPACE.search(text):
        return
    for statement in Tree(text, is_typed=True).root.parts():
        for node in (statement, *statement.parts()):
            if node.type in _NAMESPACES and statement.type not in _ONLY_TYPES and _holds_value(node):
                message = "A namespace may hold only types. Use an object for its values."
                raise CodeError(message, node.start, "UNSUPPORTED_SYNTAX")


def _offsets(text: str) -> Callable[[int, int], int]:
    """From a line and a UTF-16 column, both from 0, to an offset."""
    starts = line_starts(text)
    wide = [match.start() for match in re.finditer("[\U00010000-\U0010ffff]", text)]
    wide_in_units = [offset + count for count, offset in enumerate(wide)]

    def offset(line: int, column: int) -> int:
        start = starts[min(line, len(starts) - 1)]
        units = start + bisect.bisect_left(wide, start) + column
        return units - bisect.bisect_left(wide_in_units, units)

    return offset


def enclose_nameless_function(draft: Draft) -> Draft:
    """A tool may be one function with no name, which is no statement to sucrase."""
    for statement in Tree(draft.text, is_typed=True).root.parts():
        if (
            statement.type == "expression_statement"
            and statement.raw_children[0].type == "function_expression"
        ):
            start = statement.start
            end = statement.child(0).code_end
            return draft.revised([(start, start, ";("), (end, end, ")")])
    return draft


def strip_types(draft: Draft) -> Draft:
    _refuse_namespaces(draft.text)
    result = json.loads(str(_sucrase().eval(f"stripTypes({json.dumps(draft.text)})")))
    if result.get("tooDeep"):
        raise RecursionError
    if "message" in result:
        raise CodeError(result["message"], code_points(draft.text, result["offset"]))
    code = result["code"]
    new = _offsets(code)
    old = _offsets(draft.text)
    # An anchor is an offset in the new text with its offset in the old, for each line and moved token.
    # Where two anchors are nearer or further apart than before, the text between them has changed.
    anchors = {new(line, 0): old(line, 0) for line in range(code.count("\n") + 1)}
    anchors |= {new(line, column): old(line, given) for line, column, given in result["shifts"]}
    stretches = []
    done = old_done = 0
    for start, old_start in sorted(anchors.items()):
        if old_start < old_done:  # Moved code, such as a parameter property's assignment.
            continue
        if start - done != old_start - old_done:
            kept = min(start - done, old_start - old_done)
            stretches.append(Stretch(done + kept, start, old_done + kept, old_start))
        done, old_done = start, old_start
    return Draft(code, draft, stretches)
