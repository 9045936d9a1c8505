"""Finds an entry point that the code defines for a platform to call, as others do and sealrun doesn't."""

import re

from sealrun_compiler.javascript.tree import FUNCTION_VALUES, Place, Tree

_MAYBE = re.compile(r"\b(?:main|handler|exports|default)\b")
_ENTRY_NAMES = ("main", "handler")
_EXPORTED = re.compile(r"module\.exports(?:\.(?:main|handler|default))?|exports\.(?:main|handler|default)")
_FUNCTION_DECLARATIONS = ("function_declaration", "generator_function_declaration")


def find_uncalled(text: str) -> tuple[str, int] | None:
    """A warning's message and offset."""
    if not _MAYBE.search(text):
        return None
    tree = Tree(text)
    statements = list(tree.root.parts())
    if any(statement.type == "return_statement" for statement in statements):
        return None
    for statement in statements:
        name = _entry_point(statement, text)
        if name == "":
            advice = "Give it a name, and end with `return await main(params)`."
            return f"Nothing calls the function that the code exports. {advice}", statement.start
        if name and not _is_used(name, tree, text):
            return f"Nothing calls {name}(). End with `return await {name}(params)`.", statement.start
    return None


def _entry_point(statement: Place, text: str) -> str | None:
    """The name of the entry point that this statement defines or exports; empty if it has none."""

    def text_of(place: Place | None) -> str:
        return text[place.start : place.end] if place else ""

    place: Place | None = statement
    is_exported = False
    if statement.type == "export_statement":
        is_exported = any(node.type == "default" for node in statement.nodes)
        place = statement.field("declaration") or statement.field("value")
    elif statement.type == "expression_statement":
        assignment = statement.child(0)
        is_exported = assignment.type == "assignment_expression" and bool(
            _EXPORTED.fullmatch(text_of(assignment.field("left")))
        )
        place = assignment.field("right") if is_exported else None
    if place is None:
        return None
    if place.type in FUNCTION_VALUES:
        target = text_of(statement.child(0).field("left"))
        return None if target and text.count(target) > 1 else ""
    if place.type in _FUNCTION_DECLARATIONS:
        name = text_of(place.field("name"))
        return name if is_exported or name in _ENTRY_NAMES else None
    if place.type == "identifier":
        name = text_of(place)
        is_function = re.search(rf"function\s+{re.escape(name)}\b|{re.escape(name)}\s*=\s*(?:async|\()", text)
        return name if is_function else None
    for declarator in place.parts() if place.type.endswith("_declaration") else ():
        value, name = declarator.field("value"), text_of(declarator.field("name"))
        if value and value.type in FUNCTION_VALUES and name in _ENTRY_NAMES:
            return name
    return None


def _is_used(name: str, tree: Tree, text: str) -> bool:
    """Whether the name is more than declared and exported."""
    for match in re.finditer(rf"(?<![\w$]){re.escape(name)}(?![\w$])", text):
        place = tree.at(match.start())
        is_called = text.startswith("(", match.end()) and place.parent.type == "member_expression"
        if is_called or (place.type == "identifier" and not _is_declaration_or_export(place)):
            return True
    return False


def _is_declaration_or_export(place: Place) -> bool:
    owner = place.parent.type
    return owner in ("export_statement", "export_specifier", "assignment_expression") or place.fills("name")
