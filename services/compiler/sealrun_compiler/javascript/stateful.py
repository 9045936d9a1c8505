"""Makes a step's top-level names outlive it, and its last expression its value, for a stateful session.

Each declaration becomes an assignment to a variable of the session, which the guest makes when the step calls
`__sealrun_declare`. So a later step may declare a name again, and earlier functions then see the new value.
"""

import json
import re
from collections.abc import Iterator

from sealrun_compiler.javascript.drafts import Change
from sealrun_compiler.javascript.tree import SyntaxNode, Tree

_FUNCTIONS = ("function_declaration", "generator_function_declaration")
_NAMES = ("identifier", "shorthand_property_identifier_pattern")
# The part of a pattern that holds its names, where the others are keys or default values.
_NAMING_FIELD = {"pair_pattern": "value", "assignment_pattern": "left", "object_assignment_pattern": "left"}
_VAR = re.compile(r"(?<![\w$.])var(?![\w$])")
_WORD = re.compile(r"[\w$]+")


def keep_unused_imports(text: str) -> list[Change]:
    """For TypeScript, where an import that the step doesn't use would be dropped as a type's."""
    if "import" not in text:
        return []
    imports = [each for each in Tree(text, is_typed=True).root.parts() if each.type == "import_statement"]
    ends = [0, *(each.end for each in imports)]
    starts = [*(each.start for each in imports), len(text)]
    used = {word for end, start in zip(ends, starts, strict=True) for word in _WORD.findall(text, end, start)}
    changes = []
    for statement in imports:
        if unused := [name for name in _imported_values(statement, text) if name not in used]:
            changes.append((statement.code_end, statement.code_end, f";void[{','.join(unused)}];"))
    return changes


def _imported_values(node: SyntaxNode, text: str) -> Iterator[str]:
    if any(raw.type == "type" for raw in node.raw_children):
        return
    if node.type == "identifier":
        yield node.text_in(text)
    elif node.type == "import_specifier":
        yield node.child(len(node.raw_children) - 1).text_in(text)
    else:
        for part in node.parts():
            yield from _imported_values(part, text)


def enclose_object(text: str) -> list[Change]:
    """As at a console, code that is one object literal is that, and no block."""
    code = text.strip()
    if not (code.startswith("{") and code.endswith("}")) or Tree(f"({code})").root.raw.has_error:
        return []
    start = text.index("{")
    return [(start, start, "("), (start + len(code), start + len(code), ")")]


def keep_names(text: str) -> list[Change]:
    """`text` is valid as the body of an async function."""
    return _Rewriter(text).changes()


class _Rewriter:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tree = Tree(text)
        self._changes: list[Change] = []
        self._names: list[str] = []
        self._hoisted: list[str] = []

    def changes(self) -> list[Change]:
        statements = [each for each in self._tree.root.parts() if each.type != "empty_statement"]
        for statement in statements:
            if statement.type == "lexical_declaration":
                self._variables(statement)
            elif statement.type in _FUNCTIONS:
                self._function(statement)
            elif statement.type == "class_declaration":
                self._insert(statement.start, f";{self._declare(statement)}=")
                self._insert(statement.code_end, ";")
        self._vars()
        if statements and statements[-1].type == "expression_statement":
            value = statements[-1].child(0)
            self._insert(value.start, ";return __sealrun_last((")
            self._insert(value.code_end, "))")
        if not self._names:
            return self._changes
        top = next(each.start for each in statements if not each.is_directive)
        opening = f";__sealrun_declare({json.dumps(self._names)});{''.join(self._hoisted)}"
        return [(top, top, opening), *self._changes]

    def _insert(self, offset: int, text: str) -> None:
        self._changes.append((offset, offset, text))

    def _declare(self, declaration: SyntaxNode) -> str:
        name = declaration.field("name")
        assert name
        self._names.append(name.text_in(self._text))
        return self._names[-1]

    def _function(self, function: SyntaxNode) -> None:
        """It stays where it is, inside a function that is hoisted in its place and called first of all."""
        name = function.field("name")
        if name is None or name.text_in(self._text).startswith("__sealrun_"):
            return
        define = f"__sealrun_define{function.start}"
        self._insert(function.start, f"function {define}(){{{self._declare(function)}=")
        self._insert(function.code_end, "}")
        self._hoisted.append(f"{define}();")

    def _vars(self) -> None:
        """A `var` belongs to the top level from inside any block."""
        for match in _VAR.finditer(self._text):
            keyword = self._tree.at(match.start())
            if keyword.type != "var" or not keyword.function.is_root:
                continue
            if keyword.parent.type == "variable_declaration":
                self._variables(keyword.parent)
            elif target := keyword.parent.field("left"):  # In `for (var x of ...)`.
                self._names += self._names_in(target)
                self._changes.append((keyword.start, keyword.end, ""))

    def _variables(self, declaration: SyntaxNode) -> None:
        keyword = declaration.child(0)
        declarators = list(declaration.parts())
        self._changes.append((keyword.start, keyword.end, "void("))
        for declarator in declarators:
            self._names += self._names_in(declarator.child(0))
            if keyword.type != "var" and declarator.field("value") is None:
                self._insert(declarator.code_end, "=void 0")
        end = declarators[-1].code_end
        has_semicolon = declaration.code_end > end or declaration.parent.type == "for_statement"
        self._insert(end, ")" if has_semicolon else ");")

    def _names_in(self, pattern: SyntaxNode) -> Iterator[str]:
        if pattern.type in _NAMES:
            yield pattern.text_in(self._text)
        elif pattern.type in _NAMING_FIELD:
            if part := pattern.field(_NAMING_FIELD[pattern.type]):
                yield from self._names_in(part)
        else:
            for part in pattern.parts():
                yield from self._names_in(part)
