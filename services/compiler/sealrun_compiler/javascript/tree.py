"""tree-sitter's syntax tree of the code, with offsets in code points.

The text is parsed as UTF-16, with a stand-in for each character that would take two units, so that an offset
is half of tree-sitter's. The few constructs that the grammar misreads get stand-ins of the same length too.
So read a node's text from the code, with `text_in`, and never from tree-sitter.
"""

import bisect
import functools
import re
from collections.abc import Iterator

import tree_sitter_javascript
import tree_sitter_typescript
from tree_sitter import Language, Parser
from tree_sitter import Node as RawNode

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


class SyntaxNode:
    """A node that knows its parent and scopes. For tree-sitter's `raw` node, each is a search."""

    __slots__ = ("_children", "block", "end", "function", "index", "parent", "raw", "start", "type")

    def __init__(self, raw: RawNode, parent: "SyntaxNode | None" = None, index: int = 0) -> None:
        self.raw = raw
        self.index = index
        self.type = raw.type
        self.start = raw.start_byte // 2
        self.end = raw.end_byte // 2
        self.parent: SyntaxNode = parent or self  # The root is its own parent.
        # The nearest scopes around this node, for `var` and for `let`.
        self.function: SyntaxNode = self.parent
        self.block: SyntaxNode = self.parent
        if parent:
            self.function = parent if parent.type in _FUNCTIONS else parent.function
            self.block = parent if parent.type in _BLOCKS else parent.block
        self._children: list[RawNode] | None = None

    @property
    def is_root(self) -> bool:
        return self.parent is self

    @property
    def raw_children(self) -> list[RawNode]:
        if self._children is None:
            self._children = self.raw.children
        return self._children

    def text_in(self, code: str) -> str:
        return code[self.start : self.end]

    @property
    def is_directive(self) -> bool:
        """Whether it is a statement such as `"use strict"`, if it stands first in its body."""
        return self.type == "expression_statement" and self.raw_children[0].type == "string"

    def child(self, index: int) -> "SyntaxNode":
        return SyntaxNode(self.raw_children[index], self, index)

    def parts(self) -> Iterator["SyntaxNode"]:
        """The children that are neither punctuation, keywords nor comments."""
        for index, raw in enumerate(self.raw_children):
            if raw.is_named and raw.type not in COMMENTS:
                yield self.child(index)

    def field(self, name: str) -> "SyntaxNode | None":
        """The child in one of the grammar's named fields, such as a call's `arguments`."""
        raw = self.raw.child_by_field_name(name)
        return self.child(self.raw_children.index(raw)) if raw else None

    def fills(self, *fields: str) -> bool:
        """Whether this node is in one of these fields of its parent."""
        return any(self.parent.raw.child_by_field_name(name) == self.raw for name in fields)

    @property
    def code_end(self) -> int:
        """The end of the last token: a node that may take a semicolon also takes the comments before it."""
        node = self
        while indexes := [
            index
            for index, raw in enumerate(node.raw_children)
            if raw.type not in COMMENTS and raw.end_byte > raw.start_byte
        ]:
            node = node.child(indexes[-1])
        return node.end

    def token_before(self) -> "SyntaxNode | None":
        """The nearest token before this node that is no comment."""
        node, index = self.parent, self.index
        while True:
            index -= 1
            if index >= 0:
                raw = node.raw_children[index]
                if raw.type not in COMMENTS and raw.end_byte > raw.start_byte:
                    node = node.child(index)
                    index = len(node.raw_children)
                    if not index:
                        return node
            elif node.is_root:
                return None
            else:
                node, index = node.parent, node.index


class Tree:
    def __init__(self, text: str, is_typed: bool = False) -> None:
        text = _MISTAKEN_OPERATOR.sub(lambda found: found[1] or "void ", text)
        units = _ASSERT.sub("with  ", _AWKWARD.sub("_", text)).encode("utf-16-le")
        self.root = self._last = SyntaxNode(_parser(is_typed).parse(units, encoding="utf16le").root_node)

    def at(self, offset: int) -> SyntaxNode:
        """The smallest node there. Asked in rising order, all answers together take one walk of the tree."""
        node = self._last
        while not (node.is_root or node.start <= offset < node.end):
            node = node.parent
        while True:
            index = bisect.bisect_right(node.raw_children, 2 * offset, key=lambda raw: raw.end_byte)
            if index == len(node.raw_children) or node.raw_children[index].start_byte > 2 * offset:
                self._last = node
                return node
            node = node.child(index)


def literal_around(node: SyntaxNode) -> SyntaxNode | None:
    """The string, template or regular expression that this token is text of."""
    is_text = node.type in ("string_fragment", "escape_sequence", "regex_pattern")
    literal = node.parent if is_text else node
    return (
        literal if literal.type in ("string", "template_string", "template_literal_type", "regex") else None
    )
