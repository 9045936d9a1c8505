"""Finds an entry point that the code defines for a platform to call, as others do and sealrun doesn't."""

import re

from sealrun_compiler.javascript.tree import FUNCTION_VALUES, SyntaxNode, Tree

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


def _entry_point(statement: SyntaxNode, text: str) -> str | None:
    """The name of the entry point that this statement defines or exports.

    It is empty for one without a name, and None if the statement has no entry point.
    """

    def text_of(node: SyntaxNode | None) -> str:
        return node.text_in(text) if node else ""

    node: SyntaxNode | None = statement
    is_exported = False
    if statement.type == "export_statement":
        is_exported = any(raw.type == "default" for raw in statement.raw_children)
        node = statement.field("declaration") or statement.field("value")
    elif statement.type == "expression_statement":
        assignment = statement.child(0)
        is_exported = assignment.type == "assignment_expression" and bool(
            _EXPORTED.fullmatch(text_of(assignment.field("left")))
        )
        node = assignment.field("right") if is_exported else None
    if node is None:
        return None
    if node.type in FUNCTION_VALUES:
        target = text_of(statement.child(0).field("left"))
        return None if target and text.count(target) > 1 else ""
    if node.type in _FUNCTION_DECLARATIONS:
        name = text_of(node.field("name"))
        return name if is_exported or name in _ENTRY_NAMES else None
    if node.type == "identifier":
        name = text_of(node)
        is_function = re.search(rf"function\s+{re.escape(name)}\b|{re.escape(name)}\s*=\s*(?:async|\()", text)
        return name if is_function else None
    if not node.type.endswith("_declaration"):
        return None
    for declarator in node.parts():
        value = declarator.field("value")
        name = text_of(declarator.field("name"))
        if value and value.type in FUNCTION_VALUES and name in _ENTRY_NAMES:
            return name
    return None


def _is_used(name: str, tree: Tree, text: str) -> bool:
    """Whether the name is more than declared and exported."""
    for match in re.finditer(rf"(?<![\w$]){re.escape(name)}(?![\w$])", text):
        node = tree.at(match.start())
        is_called = text.startswith("(", match.end()) and node.parent.type == "member_expression"
        if is_called or (node.type == "identifier" and not _is_declaration_or_export(node)):
            return True
    return False


def _is_declaration_or_export(node: SyntaxNode) -> bool:
    owner = node.parent.type
    return owner in ("export_statement", "export_specifier", "assignment_expression") or node.fills("name")
