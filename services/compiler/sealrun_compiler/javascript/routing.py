"""Finds the uses of what only Node has, for which a step leaves the isolate although it imports nothing."""

import re
from collections.abc import Collection

from sealrun_compiler.javascript.names import free_uses
from sealrun_compiler.javascript.tree import COMMENTS, SyntaxNode, Tree, literal_around

NODE_GLOBALS = (
    "process",
    "require",
    "module",
    "exports",
    "__dirname",
    "__filename",
    "navigator",
    "MessageChannel",
    "MessagePort",
    "MessageEvent",
    "BroadcastChannel",
    "WebSocket",
    "Performance",
    "PerformanceEntry",
    "PerformanceMark",
    "PerformanceMeasure",
    "PerformanceObserver",
    "PerformanceObserverEntryList",
    "PerformanceResourceTiming",
)
_GLOBAL = re.compile(rf"(?<![\w$])(?:{'|'.join(NODE_GLOBALS)})(?![\w$])")
_GLOBAL_OBJECTS = ("globalThis", "global")
# The isolate has `performance` and `crypto.subtle`, but only for these uses.
_PERFORMANCE = re.compile(r"(?<![\w$])performance(?![\w$]|\s*\??\.\s*(?:now|timeOrigin)\b)")
_RAW_HMAC_KEY = r"""importKey\(\s*["']raw["']\s*,[^;{}]{1,200}\{\s*["']?name["']?\s*:\s*["']HMAC["']"""
_PROPERTY = re.compile(
    rf"(?<![\w$])(?:(?:create|revoke)ObjectURL|subtle(?!\s*\.\s*(?:(?:digest|sign|verify)\(|{_RAW_HMAC_KEY})))"
    r"(?![\w$])"
)


def needs_node(text: str, variables: Collection[str]) -> bool:
    """`variables` are names that the guest declares around the code, as it does a tool's inputs."""
    if not any(pattern.search(text) for pattern in (_GLOBAL, _PERFORMANCE, _PROPERTY)):
        return False
    tree = Tree(text)
    for pattern in (_GLOBAL, _PERFORMANCE):
        uses = [each for each in free_uses(tree, text, pattern) if each.text_in(text) not in variables]
        for match in pattern.finditer(text):
            if member := _as_member_of_global(tree.at(match.start()), text):
                uses.append(member)
        if not all(map(_is_only_tested, uses)):
            return True
    return any(_names_property(tree.at(match.start()), match[0], text) for match in _PROPERTY.finditer(text))


def _as_member_of_global(node: SyntaxNode, text: str) -> SyntaxNode | None:
    """The expression, if this name is read from the global object: `globalThis.process`, or by a pattern."""
    member = (literal_around(node) or node).parent
    source = member.field("object")
    if member.type == "pair_pattern":
        member = member.parent
    if member.type == "object_pattern":
        source = member.parent.field("value")
    return member if source and source.text_in(text) in _GLOBAL_OBJECTS else None


def _is_only_tested(node: SyntaxNode) -> bool:
    """`typeof process` asks where the code runs, and needs no Node."""
    while node.parent.type == "parenthesized_expression":
        node = node.parent
    return node.parent.type == "unary_expression" and node.parent.raw_children[0].type == "typeof"


def _names_property(node: SyntaxNode, name: str, text: str) -> bool:
    """Whether the word is read as a property: `a.name`, `a["name"]` or `const {name} = a`."""
    if literal_around(node):
        return node.text_in(text) == name and node.parent.parent.type == "subscript_expression"
    is_property = node.type == "property_identifier" and node.parent.type != "pair"
    return node.type not in COMMENTS and (is_property or node.type.endswith("_pattern"))
