"""Makes the code report its unfinished work to the guest's `shared/work.js`, which decides when a step ends.

An async function's body goes between `enter()` and `exit()`, and each `await x` becomes `await at(line, x)`.
Promise chains, timers and thrown values are wrapped alike, so that the guest can name their lines. In code
with a race or an interval, further calls tell it which work started which.

Text is only ever inserted, within a line, and between two comments by which the guest takes it out of a
function's `toString()`. Nothing that is inserted adds a turn of the microtask queue or handles a rejection.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sealrun_compiler.javascript.drafts import Change
from sealrun_compiler.javascript.tree import SyntaxNode, Tree

_WORTH_A_PARSE = re.compile(
    r"\b(?:await|then|catch|finally|throw|reject|race|any|Promise|fetch|setTimeout)\b"
)
_RACE = re.compile(r"\bPromise\s*\.\s*any\b|\brace\b")
_INTERVAL = re.compile(r"\bsetInterval\b")
# A wait of our own making, which is always over before the code's first statement.
_STATIC_IMPORT = re.compile(r'await __sealrun_(?:load|import\("[^"]*",(?:void 0|\{with:))')
_CHAINING = ("then", "catch", "finally")
_CALLS = ("call_expression", "new_expression")
_NEVER_PROMISES = ("object", "array", "number", "string", "template_string", "await_expression")
_OPERATIONS = ("await_expression", "yield_expression", "unary_expression")
# Where a call's value is kept, and so may enter a race. None stands for any field.
_KEEPS = {
    **dict.fromkeys(["array", "arguments", "return_statement"]),
    **dict.fromkeys(["variable_declarator", "pair"], "value"),
    "assignment_expression": "right",
    "arrow_function": "body",
}
_PASSES_ON = ("parenthesized_expression", "ternary_expression", "binary_expression", "spread_element")
_ENTER = ";const __sealrun_call=__sealrun_work.enter();try{"
_EXIT = "}finally{__sealrun_call.exit()}"


def track_work(text: str, *, nests_bodies: bool = False) -> list[Change]:
    """`nests_bodies` is for code whose declarations are valid in a function's body but clash in a block."""
    if not _WORTH_A_PARSE.search(text):
        return []
    return _Tracker(text, nests_bodies).changes()


def _walk(root: SyntaxNode) -> Iterator[SyntaxNode]:
    """Parents before their children, and without recursion, as code may nest deeply."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack += reversed([each for each in node.parts() if each.raw.child_count])


def _has_token(node: SyntaxNode, token: str) -> bool:
    return any(raw.type == token for raw in node.raw_children)


def _is_optional_chain(chain: SyntaxNode, text: str) -> bool:
    """Whether a `?.` in it may cut short what follows, which it couldn't from inside a call of ours."""
    node = chain if text.find("?.", chain.start, chain.end) >= 0 else None
    while node and node.type in ("member_expression", "subscript_expression", "call_expression"):
        if _has_token(node, "optional_chain"):
            return True
        node = node.field("object") or node.field("function")
    return False


def _is_followed(node: SyntaxNode, text: str) -> bool:
    """Whether `.then`, `.catch` or `.finally` comes after it."""
    name = node.parent.field("property") if node.parent.type == "member_expression" else None
    return name is not None and name.text_in(text) in _CHAINING


def _is_kept(node: SyntaxNode, text: str) -> bool:
    """Whether a call's value is stored, passed on or chained, so that it may end up in a race."""
    while node.parent.type in _PASSES_ON:
        node = node.parent
    owner = node.parent
    if _is_followed(node, text):
        return not _is_optional_chain(node, text)
    if owner.type not in _KEEPS:
        return False
    # V8 quotes the expression when it can't be destructured.
    target = owner.field("name") or owner.field("left")
    if target and target.type == "object_pattern":
        return False
    field = _KEEPS[owner.type]
    return field is None or node.fills(field)


class _Insertion(NamedTuple):
    """In sorted order, closings come before openings, inner closings first and outer openings first."""

    offset: int
    is_opening: bool
    rank: int
    text: str


class _Tracker:
    def __init__(self, text: str, nests_bodies: bool) -> None:
        self._text = text
        self._nests_bodies = nests_bodies
        self._has_race = bool(_RACE.search(text))
        # Only then does it matter which work started which.
        self._traces = self._has_race or bool(_INTERVAL.search(text))
        self._insertions: list[_Insertion] = []
        self._suspending: set[int] = set()  # The ids of the nodes that hold an `await` or a `yield`.
        self._awaiting: set[int] = set()  # The ids of the functions that have a tracked `await`.

    def changes(self) -> list[Change]:
        nodes = list(_walk(Tree(self._text).root))
        self._suspending = self._holders_of_suspensions(nodes)
        self._awaiting = {
            each.function.raw.id for each in nodes if self._is_await(each) and self._is_tracked(each)
        }
        for node in nodes:
            self._visit(node)
        # Without the space, a division's slash and the comment's own would start a line comment.
        return [(at, at, f" /*<s*/{text}/*s>*/") for at, _, _, text in sorted(self._insertions)]

    def _is_operation(self, node: SyntaxNode, *keywords: str) -> bool:
        """By its text, as the tree has `void` in the place of some."""
        return node.type in _OPERATIONS and self._text.startswith(keywords, node.start)

    def _holders_of_suspensions(self, nodes: list[SyntaxNode]) -> set[int]:
        """The nodes whose evaluation may be suspended half way."""
        found: set[int] = set()
        for suspension in (each for each in nodes if self._is_operation(each, "await", "yield")):
            node = suspension
            while node is not suspension.function and node.raw.id not in found:
                found.add(node.raw.id)
                node = node.parent
        return found

    def _is_await(self, node: SyntaxNode) -> bool:
        is_loop = node.type == "for_in_statement" and _has_token(node, "await")
        if not self._is_operation(node, "await"):
            return is_loop
        return not _STATIC_IMPORT.match(self._text, node.start)

    @staticmethod
    def _is_tracked(node: SyntaxNode) -> bool:
        """Whether it is in the step's body or an async function's. A generator's work is its reader's."""
        function = node.function
        if function.is_root:
            return True
        body = function.field("body")
        is_async = _has_token(function, "async") and not _has_token(function, "*")
        return is_async and body is not None and body.start <= node.start

    def _insert(self, start: int, end: int, opening: str, closing: str = "") -> None:
        order = len(self._insertions)
        self._insertions.append(_Insertion(start, is_opening=True, rank=order, text=opening))
        if closing:
            self._insertions.append(_Insertion(end, is_opening=False, rank=-order, text=closing))

    def _wrap(self, node: SyntaxNode, opening: str) -> None:
        """Make an expression the last argument of the call that `opening` begins."""
        if node.type == "sequence_expression":  # Its commas would otherwise separate arguments.
            self._insert(node.start, node.code_end, f"{opening}(", "))")
        else:
            self._insert(node.start, node.code_end, opening, ")")

    def _visit(self, node: SyntaxNode) -> None:
        if node.raw.has_error and node.type != "statement_block" and not node.field("body"):
            return
        if node.raw.id in self._awaiting and not node.is_root:
            self._function(node)
        elif self._is_await(node) and self._is_tracked(node):
            self._await(node)
        elif node.type in ("catch_clause", "finally_clause"):
            self._resume_in(node)
        elif node.type == "return_statement" and node.function.is_root:
            self._returned(next(node.parts(), None))
        elif node.type == "throw_statement":
            self._thrown(next(node.parts(), None))
        elif node.type in _CALLS:
            self._call(node)

    def _line(self, node: SyntaxNode) -> int:
        return node.raw.start_point[0] + 1

    def _function(self, function: SyntaxNode) -> None:
        body = function.field("body")
        assert body
        if body.type != "statement_block":
            self._insert(body.start, body.code_end, f"{{{_ENTER}return(", f"){_EXIT}}}")
            return
        start = body.start + 1
        for statement in body.parts():  # Directives must stay first.
            if not statement.is_directive:
                break
            start = statement.code_end
        end = body.code_end - 1
        if self._nests_bodies:
            self._insert(start, end, f"{_ENTER}return await(async()=>{{", f"}})(){_EXIT}")
        else:
            self._insert(start, end, _ENTER, _EXIT)

    def _await(self, node: SyntaxNode) -> None:
        is_loop = node.type == "for_in_statement"
        operand = node.field("right") if is_loop else next(node.parts(), None)
        if operand is None:
            return
        if is_loop:
            self._resume_in(node)
        elif self._traces:
            self._wrap(node, "__sealrun_call.back(")
        self._wrap(operand, f"__sealrun_call.at({self._line(node)},")

    def _resume_in(self, node: SyntaxNode) -> None:
        """A function also goes on, after a wait, in a `catch`, a `finally` and the body of `for await`."""
        body = node.field("body")
        is_tracked = self._traces and node.function.raw.id in self._awaiting
        if is_tracked and body and body.type == "statement_block":
            self._insert(body.start + 1, body.start + 1, "__sealrun_call.inBlock();")

    def _returned(self, value: SyntaxNode | None) -> None:
        """The step waits for a promise that it returns, as if it had said `await`."""
        if value and value.type not in _NEVER_PROMISES:
            self._wrap(value, f"__sealrun_call.at({self._line(value)},")

    def _thrown(self, value: SyntaxNode | None) -> None:
        """Give a line to a thrown value that may have no stack trace of its own."""
        if value and value.type != "spread_element" and not self._text.startswith("new Error(", value.start):
            self._wrap(value, f"__sealrun_work.thrown({self._line(value)},")

    def _call(self, call: SyntaxNode) -> None:
        if self._has_race and _is_kept(call, self._text) and call.raw.id not in self._suspending:
            self._wrap(call, "__sealrun_work.own(__sealrun_work.mark(),")
        callee = call.field("function")
        arguments = call.field("arguments")
        if callee is None or arguments is None or arguments.type != "arguments":
            return
        name = callee.field("property") or callee
        word = self._text[name.start : min(name.end, name.start + 8)]
        receiver = callee.field("object")
        if word == "reject":
            self._thrown(next(arguments.parts(), None))
        elif name.text_in(self._text) == "setTimeout" and not _is_optional_chain(call, self._text):
            self._wrap(call, f"__sealrun_work.timer({self._line(call)},")
        elif word in _CHAINING and receiver and receiver.type != "super":
            # To hold the step, a chain's last link is enough.
            is_needed = self._traces or not _is_followed(call, self._text)
            if is_needed and not _is_optional_chain(receiver, self._text):
                self._wrap(receiver, f"__sealrun_work.follow({self._line(receiver)},")
