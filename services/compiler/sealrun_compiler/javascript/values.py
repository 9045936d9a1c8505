"""Puts a variable in the place of each placeholder and reference.

A bare mark becomes the variable. In a string, `"a{{K}}b"` becomes `"a".concat(variable,"b")`, and in a
template it becomes `${variable}`. A regular expression is built at run time, and a tagged template goes
through a helper that fills in its strings.

What replaces a literal starts with the same kind of token, so no line joins the one before it for
want of a semicolon; and it names no global, which the code may have redeclared.
"""

import json
import re

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun_compiler.javascript.drafts import Change, Draft
from sealrun_compiler.javascript.locating import locate
from sealrun_compiler.javascript.names import is_declared
from sealrun_compiler.javascript.tree import SyntaxNode, literal_around
from sealrun_compiler.marks import Mark, Placeholder, Reference
from sealrun_compiler.unit import Unit

_WORD = re.compile(r"[\w$\\]")
_MEMBERS = ("method_definition", "field_definition", "public_field_definition")
_LINKS = ("member_expression", "subscript_expression", "call_expression")
_ASSIGNMENTS = ("assignment_expression", "augmented_assignment_expression")
_TYPES = ("literal_type", "property_signature", "method_signature", "type_query", "nested_type_identifier")
_MODULE_PARTS = ("import_statement", "export_statement", "import_require_clause")
# Gives a tag its arguments, with the values in the text. Each site keeps one array, as tags expect.
_TAG_HELPER = r"""
function PREFIXtag(strings, ...substitutions) {
  const values = { VALUES };
  const { freeze, defineProperty, constructor } = values.constructor;
  const sites = (PREFIXtag.sites ??= constructor("return new WeakMap")());
  const fill = (texts) => texts.map((text) => text?.replace(/PREFIX\d+_/g, (name) => values[name]));
  if (!sites.has(strings)) {
    sites.set(strings, freeze(defineProperty(fill(strings), "raw", { value: freeze(fill(strings.raw)) })));
  }
  return [sites.get(strings), ...substitutions];
}"""


def _is_key(node: SyntaxNode) -> bool:
    if node.parent.type in _MEMBERS:
        return node.fills("name", "property")
    return node.parent.type in ("pair", "pair_pattern") and node.fills("key")


def _is_constructed(node: SyntaxNode) -> bool:
    """Whether this starts what follows a `new`, where the first call's arguments are the constructor's."""
    while node.index == 0 and node.parent.type in _LINKS:
        node = node.parent
    return node.parent.type == "new_expression" and node.fills("constructor")


def _forbidden(node: SyntaxNode) -> str | None:
    """What this node stands as, in words for an error message, if no value can stand there."""
    owner = node.parent
    if owner.type in _MODULE_PARTS and node.fills("source"):
        return "an import path"
    if owner.type == "pair" and owner.parent.parent.type == "import_attribute":
        return "an import attribute"
    if owner.type in _TYPES or node.type in ("type_identifier", "template_literal_type"):
        return "part of a type"
    if (
        is_declared(node)
        or owner.type == "enum_body"
        or (owner.type == "enum_assignment" and node.fills("name"))
    ):
        return "a declared name"
    if owner.type == "update_expression" or (owner.type in _ASSIGNMENTS and node.fills("left")):
        return "assigned to"
    if node.type == "shorthand_property_identifier":
        return "a property with no key"
    return "a label" if node.type == "statement_identifier" else None


class Binder:
    """`bind` gives the changes. `restore_enums` and `helpers` finish the work after the later passes."""

    def __init__(self, unit: Unit, text: str, is_typed: bool) -> None:
        self._unit = unit
        self._text = text
        self._is_typed = is_typed
        self._changes: list[Change] = []
        self._in_tags: set[str] = set()
        self._in_enums: dict[str, str] = {}  # The expression that each stand-in stands for.
        self.written: dict[str, str] = {}  # Each variable's first use.

    def bind(self) -> list[Change]:
        if not self._unit.marks:
            return []
        literals: dict[int, tuple[SyntaxNode, list[tuple[Mark, str]]]] = {}
        for mark, node in locate(self._text, self._unit.marks, self._is_typed):
            if not (literal := literal_around(node)):
                self._bare(mark, node)
            elif name := self._in_literal(mark, literal):
                literals.setdefault(literal.start, (literal, []))[1].append((mark, name))
        for literal, uses in literals.values():
            if literal.raw_children[-1].is_missing:
                continue  # It is never closed, which V8 will report.
            if literal.type == "string" and literal.parent.type == "enum_assignment":
                self._enum_value(literal, uses)
            elif literal.type == "string":
                self._string(literal, uses)
            elif literal.type == "regex":
                self._regex(literal, uses)
            elif literal.fills("arguments"):
                self._tagged(literal, uses)
            else:
                self._changes += [(self._start(mark), mark.end, f"${{{name}}}") for mark, name in uses]
        return self._changes

    def helpers(self) -> str:
        """Function declarations, to go below the last line."""
        helper = _TAG_HELPER.replace("PREFIX", self._unit.prefix)
        return helper.replace("VALUES", ",".join(sorted(self._in_tags))) if self._in_tags else ""

    def restore_enums(self, text: str) -> list[Change]:
        """Put back the expressions that `_enum_value` hid from sucrase, now that the types are gone."""
        if not self._in_enums:
            return []
        stand_ins = re.finditer(rf'"{self._unit.prefix}enum[0-9]+_"', text)
        return [(*match.span(), self._in_enums[match[0]]) for match in stand_ins]

    def _enum_value(self, literal: SyntaxNode, uses: list[tuple[Mark, str]]) -> None:
        """A member that is no plain string gets a reverse mapping, so a string stands in for now."""
        first = len(self._changes)
        self._string(literal, uses)
        changes = [
            (start - literal.start, end - literal.start, text) for start, end, text in self._changes[first:]
        ]
        expression = Draft(self._text[literal.start : literal.end]).revised(changes).text
        stand_in = f'"{self._unit.prefix}enum{len(self._in_enums)}_"'
        self._in_enums[stand_in] = expression.replace("\\\n", "")
        self._changes[first:] = [(literal.start, literal.end, stand_in + "\n" * expression.count("\n"))]

    def _variable(self, mark: Mark, form: pb.Form.ValueType) -> str:
        name = self._unit.bind(mark, form)
        self.written.setdefault(name, self._unit.text(mark))
        return name

    def _start(self, mark: Mark) -> int:
        """Where a mark's replacement starts: it takes in a backslash that escapes the first character."""
        start = mark.start
        while start and self._text[start - 1] == "\\":
            start -= 1
        return mark.start - (mark.start - start) % 2

    def _bare(self, mark: Mark, node: SyntaxNode) -> None:
        """Replace a mark outside any literal. As a key or a property's name, it becomes a computed one."""
        if what := _forbidden(node):
            self._unit.report_misplaced(mark, what)
        elif isinstance(mark, Placeholder) and not self._unit.is_known(mark):
            self._unit.report_unknown(mark, bare=True)
        elif _is_key(node):
            name = self._variable(mark, pb.FORM_TEXT)
            self._changes.append((mark.start, mark.end, f"{self._open_key(node)}{name}]"))
        elif node.parent.type == "member_expression" and node.fills("property"):
            if (dot := node.token_before()) and dot.type == ".":
                self._changes.append((dot.start, dot.end, ""))
            self._changes.append((mark.start, mark.end, f"[{self._variable(mark, pb.FORM_TEXT)}]"))
        else:
            before = " " if mark.start and re.match(r"[\w$.#}>]", self._text[mark.start - 1]) else ""
            after = " " if _WORD.match(self._text, mark.end) else ""
            self._changes.append(
                (mark.start, mark.end, before + self._variable(mark, pb.FORM_NATIVE) + after)
            )

    @staticmethod
    def _open_key(key: SyntaxNode) -> str:
        # A bracket would index the value of a field on the line before.
        return ";[" if key.parent.parent.type == "class_body" and key.index == 0 else "["

    def _in_literal(self, mark: Mark, literal: SyntaxNode) -> str | None:
        """The variable for a mark in a literal's text, unless the mark stays as it is."""
        if isinstance(mark, Reference) and mark.is_text_in_strings:
            return None
        if literal.type == "regex" and self._start(mark) < mark.start:
            return None
        if isinstance(mark, Placeholder) and not self._unit.is_known(mark):
            self._unit.report_unknown(mark, bare=False)
            is_plain_template = literal.type == "template_string" and not literal.fills("arguments")
            if is_plain_template and self._text[mark.start - 1] == "$":  # Or it would be a substitution.
                self._changes.append((mark.start, mark.start, "\\"))
            return None
        if what := _forbidden(literal):
            self._unit.report_misplaced(mark, what)
            return None
        return self._variable(mark, pb.FORM_TEXT)

    def _string(self, literal: SyntaxNode, uses: list[tuple[Mark, str]]) -> None:
        quote = self._text[literal.start]
        is_key = _is_key(literal)
        closing = ")"
        if is_key:
            self._changes.append((literal.start, literal.start, self._open_key(literal)))
            closing = ")]"
        elif _is_constructed(literal):
            self._changes.append((literal.start, literal.start, "("))
            closing = "))"
        for index, (mark, name) in enumerate(uses):
            joint = "," if index else ".concat("
            self._changes.append((self._start(mark), mark.end, f"{quote}{joint}{name},{quote}"))
        self._changes.append((literal.end - 1, literal.end, quote + closing))

    def _regex(self, literal: SyntaxNode, uses: list[tuple[Mark, str]]) -> None:
        pattern = literal.field("pattern")
        flags = literal.field("flags")
        assert pattern
        pieces, done = [], pattern.start
        for mark, name in uses:
            pieces += [json.dumps(self._text[done : mark.start]), name]
            done = mark.end
        pieces.append(json.dumps(self._text[done : pattern.end]))
        letters = json.dumps(self._text[flags.start : flags.end] if flags else "")
        built = f'/(?:)/.constructor("".concat({",".join(pieces)}),{letters})'
        if _is_constructed(literal):
            built = f"({built})"
        self._changes.append((literal.start, literal.end, built))

    def _tagged(self, literal: SyntaxNode, uses: list[tuple[Mark, str]]) -> None:
        if _is_constructed(literal.parent):
            # The call that takes the template's place would give its arguments to `new`.
            self._changes.append((literal.parent.start, literal.parent.start, "("))
            self._changes.append((literal.end, literal.end, ")"))
        self._changes.append((literal.start, literal.start + 1, f"(...{self._unit.prefix}tag`"))
        self._changes += [(mark.start, mark.end, name) for mark, name in uses]
        self._changes.append((literal.end - 1, literal.end, "`)"))
        self._in_tags.update(name for _, name in uses)
