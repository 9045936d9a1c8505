"""Finds the uses of names that the guest supplies, such as `require` and `environmentVariables`.

The code may declare a variable of the same name, so a use counts only outside every scope that does.
"""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterator

from sealrun_compiler.javascript.tree import COMMENTS, FUNCTION_VALUES, SyntaxNode, Tree, literal_around

# For each kind of node, the field that holds a name which it declares; None if any part does.
_DECLARES = {
    **dict.fromkeys(["variable_declarator", "class", "class_declaration", "enum_declaration"], "name"),
    **dict.fromkeys(["function_declaration", "generator_function_declaration", "function_signature"], "name"),
    **dict.fromkeys(["function_expression", "generator_function", "internal_module"], "name"),
    **dict.fromkeys(["arrow_function", "catch_clause"], "parameter"),
    **dict.fromkeys(["required_parameter", "optional_parameter"], "pattern"),
    **dict.fromkeys(["assignment_pattern", "object_assignment_pattern", "for_in_statement"], "left"),
    **dict.fromkeys(["formal_parameters", "array_pattern", "object_pattern", "rest_pattern"]),
    **dict.fromkeys(["import_clause", "import_specifier", "namespace_import", "import_require_clause"]),
    **dict.fromkeys(["export_specifier", "namespace_export"]),
    "pair_pattern": "value",
}


def _any_spelling(word: str) -> str:
    """An identifier may have a Unicode escape for any of its letters."""
    return "".join(rf"(?:{letter}|\\u(?i:00{ord(letter):x}|\{{0*+{ord(letter):x}\}}))" for letter in word)


# A direct `eval` sees every variable.
_WAYS_TO_SECRETS = re.compile(
    rf"(?<![\w$])(?:{_any_spelling('environmentVariables')}|{_any_spelling('eval')})(?![\w$])"
)
_VARIABLES = ("identifier", "shorthand_property_identifier", "shorthand_property_identifier_pattern")
_REQUIRE = re.compile(r"(?<![\w$])require(?![\w$])")


def is_declared(node: SyntaxNode) -> bool:
    if node.parent.type not in _DECLARES:
        return False
    field = _DECLARES[node.parent.type]
    return field is None or node.fills(field)


def mentions_secrets(code: str) -> bool:
    return bool(_WAYS_TO_SECRETS.search(code))


def reaches_secrets(code: str) -> bool:
    """Whether a mention is more than text. In doubt, it is."""
    if not mentions_secrets(code):
        return False
    tree = Tree(code)
    if tree.root.raw.has_error:
        return True
    nodes = (tree.at(match.start()) for match in _WAYS_TO_SECRETS.finditer(code))
    return any(
        not (node.type in COMMENTS or node.type == "property_identifier" or literal_around(node))
        for node in nodes
    )


def _scope_of(name: SyntaxNode, text: str) -> SyntaxNode | None:
    """Where a declared name holds; None if that changes nothing about what `require` loads."""
    while name.parent.type.endswith("_pattern"):
        name = name.parent
    owner = name.parent
    if owner.type == "variable_declarator":
        value = owner.field("value")
        callee = value.field("function") if value else None
        if callee and text.endswith("createRequire", 0, callee.end):
            return None
        return name.function if owner.parent.type == "variable_declaration" else name.block
    if owner.type == "for_in_statement":
        kind = owner.field("kind")
        return kind and (name.function if kind.type == "var" else owner)
    if owner.type in FUNCTION_VALUES or owner.type in ("class", "catch_clause"):
        return owner
    if owner.type == "formal_parameters":
        return owner.parent
    return None if owner.type == "assignment_expression" else owner.block


def free_uses(tree: Tree, text: str, names: re.Pattern[str]) -> Iterator[SyntaxNode]:
    """Each use of a variable with such a name that the code doesn't itself declare."""
    uses: dict[str, list[SyntaxNode]] = defaultdict(list)
    shadowed: dict[str, list[SyntaxNode]] = defaultdict(list)
    for match in names.finditer(text):
        node = tree.at(match.start())
        if node.type not in _VARIABLES or node.end != match.end():
            continue
        if not is_declared(node):
            uses[match[0]].append(node)
        elif scope := _scope_of(node, text):
            shadowed[match[0]].append(scope)
    for name, nodes in uses.items():
        starts = sorted(scope.start for scope in shadowed[name])
        ends = sorted(scope.end for scope in shadowed[name])
        for node in nodes:
            # As many of those scopes have ended as have started, so the use is inside none.
            if bisect.bisect_right(starts, node.start) == bisect.bisect_right(ends, node.start):
                yield node


def require_calls(tree: Tree, text: str) -> Iterator[SyntaxNode]:
    """Each call of the guest's `require` or `require.resolve`, as against one that the code declares."""
    for node in free_uses(tree, text, _REQUIRE):
        callee = node.parent if text.startswith(".resolve(", node.end) else node
        if callee.parent.type == "call_expression" and callee.fills("function"):
            yield callee.parent
