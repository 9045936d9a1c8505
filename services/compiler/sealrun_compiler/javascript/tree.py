"""tree-sitter's view of the code, with offsets in code points."""

import bisect
import functools
import re
from collections.abc import Iterator

import tree_sitter_javascript
import tree_sitter_typescript
from tree_sitter import Language, Node, Parser

COMMENTS = frozenset({"comment", "html_comment", "hash_bang_line"})
FUNCTION_VALUES = frozenset({"arrow_function", "function_expression", "generator_function"})
_FUNCTIONS = FUNCTION_VALUES | {
    "function_declaration",
    "generator_function_declaration",
    "method_definition",
    "class_static_block",
}
_BLOCKS = _FUNCTIONS | {"statement_block", "for_statement", "for_in_statement", "switch_body", "catch_clause"}
# Without these, each character is one UTF-16 unit, and none looks like the end of the text.
_AWKWARD = re.compile("[\0\U00010000-\U0010ffff]")
# The grammar knows import attributes only by their newer keyword.
_ASSERT = re.compile(r"""(?<=["'] )assert(?= ?\{)""")
# It takes these for variables in `await (a).b` and its like. `void` is an operator that it can't mistake.
_MISTAKEN_OPERATOR = re.compile(r"(?<![\w$])(?:(for\s+await)|await|yield)(?=\s*[(\[`/+-])")


@functools.cache
def _parser(is_typed: bool) -> Parser:
    grammar = tree_sitter_typescript.language_typescript() if is_typed else tree_sitter_javascript.language()
    return Parser(Language(grammar))


class Place:
    """A node that remembers the way to it: tree-sitter finds a parent by searching from the root."""

    __slots__ = ("_children", "block", "end", "function", "index", "node", "parent", "start", "type")

    def __init__(self, node: Node, parent: "Place | None" = None, index: int = 0) -> None:
        self.node, self.index, self.type = node, index, node.type
        self.start, self.end = node.start_byte // 2, node.end_byte // 2
        self.parent: Place = parent or self  # The root is its own.
        # The nearest scopes around this node, for `var` and for `let`.
        self.function: Place = self.parent
        self.block: Place = self.parent
        if parent:
            self.function = parent if parent.type in _FUNCTIONS else parent.function
            self.block = parent if parent.type in _BLOCKS else parent.block
        self._children: list[Node] | None = None

    @property
    def is_root(self) -> bool:
        return self.parent is self

    @property
    def nodes(self) -> list[Node]:
        if self._children is None:
            self._children = self.node.children
        return self._children

    def child(self, index: int) -> "Place":
        return Place(self.nodes[index], self, index)

    def parts(self) -> Iterator["Place"]:
        """The children that are neither punctuation, keywords nor comments."""
        for index, node in enumerate(self.nodes):
            if node.is_named and node.type not in COMMENTS:
                yield self.child(index)

    def field(self, name: str) -> "Place | None":
        node = self.node.child_by_field_name(name)
        return self.child(self.nodes.index(node)) if node else None

    def fills(self, *fields: str) -> bool:
        return any(self.parent.node.child_by_field_name(name) == self.node for name in fields)

    @property
    def code_end(self) -> int:
        """The end of the last token: a node that may take a semicolon also takes the comments before it."""
        place = self
        while indexes := [
            index
            for index, node in enumerate(place.nodes)
            if node.type not in COMMENTS and node.end_byte > node.start_byte
        ]:
            place = place.child(indexes[-1])
        return place.end

    def token_before(self) -> "Place | None":
        place, index = self.parent, self.index
        while True:
            index -= 1
            if index >= 0:
                node = place.nodes[index]
                if node.type not in COMMENTS and node.end_byte > node.start_byte:
                    place = place.child(index)
                    if not (index := len(place.nodes)):
                        return place
            elif place.is_root:
                return None
            else:
                place, index = place.parent, place.index


class Tree:
    def __init__(self, text: str, is_typed: bool = False) -> None:
        text = _MISTAKEN_OPERATOR.sub(lambda found: found[1] or "void ", text)
        units = _ASSERT.sub("with  ", _AWKWARD.sub("_", text)).encode("utf-16-le")
        self.root = self._last = Place(_parser(is_typed).parse(units, encoding="utf16le").root_node)

    def at(self, offset: int) -> Place:
        """The smallest node there. Asked in rising order, all answers together take one walk of the tree."""
        place = self._last
        while not (place.is_root or place.start <= offset < place.end):
            place = place.parent
        while True:
            index = bisect.bisect_right(place.nodes, 2 * offset, key=lambda node: node.end_byte)
            if index == len(place.nodes) or place.nodes[index].start_byte > 2 * offset:
                self._last = place
                return place
            place = place.child(index)


def literal_around(place: Place) -> Place | None:
    """The string, template or regular expression that this token is text of."""
    is_text = place.type in ("string_fragment", "escape_sequence", "regex_pattern")
    literal = place.parent if is_text else place
    return (
        literal if literal.type in ("string", "template_string", "template_literal_type", "regex") else None
    )
