"""Makes the code report its unfinished work to the guest's `shared/work.js`, which decides when a step ends.

Text is only ever inserted, within a line, and between two comments by which the guest takes it out of a
function's `toString()`. Nothing that is inserted adds a turn of the microtask queue or handles a rejection.
"""

import re
from collections.abc import Iterator

from sealrun_compiler.javascript.drafts import Change
from sealrun_compiler.javascript.tree import Place, Tree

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


def _walk(root: Place) -> Iterator[Place]:
    """Parents before their children, and without recursion, as code may nest deeply."""
    stack = [root]
    while stack:
        place = stack.pop()
        yield place
        stack += reversed([each for each in place.parts() if each.node.child_count])


def _has_token(place: Place, token: str) -> bool:
    return any(node.type == token for node in place.nodes)


def _is_optional_chain(chain: Place, text: str) -> bool:
    """Whether a `?.` in it may cut short what follows, which it couldn't from inside a call of ours."""
    place = chain if text.find("?.", chain.start, chain.end) >= 0 else None
    while place and place.type in ("member_expression", "subscript_expression", "call_expression"):
        if _has_token(place, "optional_chain"):
            return True
        place = place.field("object") or place.field("function")
    return False


def _is_followed(place: Place, text: str) -> bool:
    """Whether `.then`, `.catch` or `.finally` comes after it."""
    name = place.parent.field("property") if place.parent.type == "member_expression" else None
    return name is not None and text[name.start : name.end] in _CHAINING


def _is_kept(place: Place, text: str) -> bool:
    while place.parent.type in _PASSES_ON:
        place = place.parent
    owner = place.parent
    if _is_followed(place, text):
        return not _is_optional_chain(place, text)
    if owner.type not in _KEEPS:
        return False
    # V8 quotes the expression when it can't be destructured.
    target = owner.field("name") or owner.field("left")
    if target and target.type == "object_pattern":
        return False
    field = _KEEPS[owner.type]
    return field is None or place.fills(field)


class _Tracker:
    def __init__(self, text: str, nests_bodies: bool) -> None:
        self._text, self._nests_bodies = text, nests_bodies
        self._has_race = bool(_RACE.search(text))
        # Only then does it matter which work started which.
        self._traces = self._has_race or bool(_INTERVAL.search(text))
        # Sorted, these put an outer opening before an inner one, and an inner closing before an outer one.
        self._insertions: list[tuple[int, int, int, str]] = []

    def changes(self) -> list[Change]:
        places = list(_walk(Tree(self._text).root))
        self._suspending = self._holders_of_suspensions(places)
        self._awaiting = {
            each.function.node.id for each in places if self._is_await(each) and self._is_tracked(each)
        }
        for place in places:
            self._visit(place)
        # Without the space, a division's slash and the comment's own would start a line comment.
        return [(at, at, f" /*<s*/{text}/*s>*/") for at, _, _, text in sorted(self._insertions)]

    def _is_operation(self, place: Place, *keywords: str) -> bool:
        """By its text, as the tree has `void` in the place of some."""
        return place.type in _OPERATIONS and self._text.startswith(keywords, place.start)

    def _holders_of_suspensions(self, places: list[Place]) -> set[int]:
        """The nodes whose evaluation may be suspended half way."""
        found: set[int] = set()
        for suspension in (each for each in places if self._is_operation(each, "await", "yield")):
            place = suspension
            while place is not suspension.function and place.node.id not in found:
                found.add(place.node.id)
                place = place.parent
        return found

    def _is_await(self, place: Place) -> bool:
        is_loop = place.type == "for_in_statement" and _has_token(place, "await")
        if not self._is_operation(place, "await"):
            return is_loop
        return not _STATIC_IMPORT.match(self._text, place.start)

    @staticmethod
    def _is_tracked(place: Place) -> bool:
        """Whether it is in the step's body or an async function's. A generator's work is its reader's."""
        function = place.function
        if function.is_root:
            return True
        body = function.field("body")
        is_async = _has_token(function, "async") and not _has_token(function, "*")
        return is_async and body is not None and body.start <= place.start

    def _insert(self, start: int, end: int, opening: str, closing: str = "") -> None:
        order = len(self._insertions)
        self._insertions.append((start, 1, order, opening))
        if closing:
            self._insertions.append((end, 0, -order, closing))

    def _wrap(self, place: Place, opening: str) -> None:
        is_sequence = place.type == "sequence_expression"
        self._insert(place.start, place.code_end, opening + "(" * is_sequence, ")" + ")" * is_sequence)

    def _visit(self, place: Place) -> None:
        if place.node.has_error and place.type != "statement_block" and not place.field("body"):
            return
        if place.node.id in self._awaiting and not place.is_root:
            self._function(place)
        elif self._is_await(place) and self._is_tracked(place):
            self._await(place)
        elif place.type in ("catch_clause", "finally_clause"):
            self._resume_in(place)
        elif place.type == "return_statement" and place.function.is_root:
            self._returned(next(place.parts(), None))
        elif place.type == "throw_statement":
            self._thrown(next(place.parts(), None))
        elif place.type in _CALLS:
            self._call(place)

    def _line(self, place: Place) -> int:
        return place.node.start_point[0] + 1

    def _function(self, function: Place) -> None:
        body = function.field("body")
        assert body
        if body.type != "statement_block":
            self._insert(body.start, body.code_end, f"{{{_ENTER}return(", f"){_EXIT}}}")
            return
        start = body.start + 1
        for statement in body.parts():  # Directives must stay first.
            if statement.type != "expression_statement" or statement.nodes[0].type != "string":
                break
            start = statement.code_end
        end = body.code_end - 1
        if self._nests_bodies:
            self._insert(start, end, f"{_ENTER}return await(async()=>{{", f"}})(){_EXIT}")
        else:
            self._insert(start, end, _ENTER, _EXIT)

    def _await(self, place: Place) -> None:
        is_loop = place.type == "for_in_statement"
        operand = place.field("right") if is_loop else next(place.parts(), None)
        if operand is None:
            return
        if is_loop:
            self._resume_in(place)
        elif self._traces:
            self._wrap(place, "__sealrun_call.back(")
        self._wrap(operand, f"__sealrun_call.at({self._line(place)},")

    def _resume_in(self, place: Place) -> None:
        """A function also goes on, after a wait, in a `catch`, a `finally` and the body of `for await`."""
        body = place.field("body")
        is_tracked = self._traces and place.function.node.id in self._awaiting
        if is_tracked and body and body.type == "statement_block":
            self._insert(body.start + 1, body.start + 1, "__sealrun_call.inBlock();")

    def _returned(self, value: Place | None) -> None:
        """The step waits for a promise that it returns, as if it had said `await`."""
        if value and value.type not in _NEVER_PROMISES:
            self._wrap(value, f"__sealrun_call.at({self._line(value)},")

    def _thrown(self, value: Place | None) -> None:
        if value and value.type != "spread_element" and not self._text.startswith("new Error(", value.start):
            self._wrap(value, f"__sealrun_work.thrown({self._line(value)},")

    def _call(self, call: Place) -> None:
        if self._has_race and _is_kept(call, self._text) and call.node.id not in self._suspending:
            self._wrap(call, "__sealrun_work.own(__sealrun_work.mark(),")
        callee, arguments = call.field("function"), call.field("arguments")
        if callee is None or arguments is None or arguments.type != "arguments":
            return
        name = callee.field("property") or callee
        word = self._text[name.start : min(name.end, name.start + 8)]
        receiver = callee.field("object")
        if word == "reject":
            self._thrown(next(arguments.parts(), None))
        elif self._text[name.start : name.end] == "setTimeout" and not _is_optional_chain(call, self._text):
            self._wrap(call, f"__sealrun_work.timer({self._line(call)},")
        elif word in _CHAINING and receiver and receiver.type != "super":
            # To hold the step, a chain's last link is enough.
            is_needed = self._traces or not _is_followed(call, self._text)
            if is_needed and not _is_optional_chain(receiver, self._text):
                self._wrap(receiver, f"__sealrun_work.follow({self._line(receiver)},")
