"""What the code does with the names that the guest supplies."""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterator

from sealrun_compiler.javascript.tree import COMMENTS, FUNCTION_VALUES, Place, Tree, literal_around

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


def is_declared(place: Place) -> bool:
    if place.parent.type not in _DECLARES:
        return False
    field = _DECLARES[place.parent.type]
    return field is None or place.fills(field)


def mentions_secrets(code: str) -> bool:
    return bool(_WAYS_TO_SECRETS.search(code))


def reaches_secrets(code: str) -> bool:
    """Whether a mention is more than text. In doubt, it is."""
    if not mentions_secrets(code):
        return False
    tree = Tree(code)
    if tree.root.node.has_error:
        return True
    places = (tree.at(match.start()) for match in _WAYS_TO_SECRETS.finditer(code))
    return any(
        not (place.type in COMMENTS or place.type == "property_identifier" or literal_around(place))
        for place in places
    )


def _scope_of(name: Place, text: str) -> Place | None:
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


def free_uses(tree: Tree, text: str, names: re.Pattern[str]) -> Iterator[Place]:
    """Each use of a variable with such a name that the code doesn't itself declare."""
    uses: dict[str, list[Place]] = defaultdict(list)
    shadowed: dict[str, list[Place]] = defaultdict(list)
    for match in names.finditer(text):
        place = tree.at(match.start())
        if place.type not in _VARIABLES or place.end != match.end():
            continue
        if not is_declared(place):
            uses[match[0]].append(place)
        elif scope := _scope_of(place, text):
            shadowed[match[0]].append(scope)
    for name, places in uses.items():
        starts = sorted(scope.start for scope in shadowed[name])
        ends = sorted(scope.end for scope in shadowed[name])
        for place in places:
            if bisect.bisect_right(starts, place.start) == bisect.bisect_right(ends, place.start):
                yield place


def require_calls(tree: Tree, text: str) -> Iterator[Place]:
    """Each call of the guest's `require` or `require.resolve`, as against one that the code declares."""
    for place in free_uses(tree, text, _REQUIRE):
        callee = place.parent if text.startswith(".resolve(", place.end) else place
        if callee.parent.type == "call_expression" and callee.fills("function"):
            yield callee.parent
