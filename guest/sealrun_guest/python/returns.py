"""Lets a module's code end with a value.

A top-level `return` becomes a `break` out of a loop around the module. Unlike a function around it, that
keeps module scope; unlike an exception, no `except` catches it and a `with` block ends as on success.
"""

import ast
from typing import TypeVar

STATE = "__step_return__"  # A dict among the builtins, which the rewritten code fills in.
_MODULE = 0  # The number of the loop around the module.
_VALUE = "value"
_NOTHING = ()  # What a bare `return` gives; a value is wrapped in a tuple.

_Node = TypeVar("_Node", bound=ast.stmt | ast.expr)


def returned(state: dict[object, object]) -> tuple[object, ...]:
    """The value that the code ended with, in a tuple, or an empty one."""
    value = state.get(_VALUE)
    return value if state.get(_MODULE) and isinstance(value, tuple) else _NOTHING


def keep_last_expression(module: ast.Module) -> None:
    if module.body and isinstance(last := module.body[-1], ast.Expr):
        module.body[-1:] = [_store_value(last.value, last), _set_flag(_MODULE, True, last)]


def allow_return(module: ast.Module) -> None:
    body = module.body
    if body and isinstance(last := body[-1], ast.Return):  # The usual place, which needs no loop.
        body[-1:] = [_store_value(last.value, last), _set_flag(_MODULE, True, last)]
    start = next((index for index, each in enumerate(body) if _returns(each)), None)
    if start is not None:
        first = body[start]
        rest = _Rewriter().block([*body[start:], _at(first, ast.Break())], _MODULE, own_breaks=False)
        body[start:] = [_at(first, ast.While(_at(first, ast.Constant(True)), rest, []))]


def _blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    """The blocks of a statement that run in its own scope."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return []
    clauses = (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ()))
    own = [
        getattr(statement, field) for field in ("body", "orelse", "finalbody") if hasattr(statement, field)
    ]
    return own + [clause.body for clause in clauses]


def _returns(statement: ast.stmt) -> bool:
    waiting = [statement]
    while waiting:
        if isinstance(each := waiting.pop(), ast.Return):
            return True
        for block in _blocks(each):
            waiting += block
    return False


class _Rewriter:
    """Each loop with a `return` in it gets a flag that says whether a `return` ended it.

    Every way out of the loop sets the flag afresh, since a `finally` can call off a `return`.
    """

    def __init__(self) -> None:
        self._loops = _MODULE

    def block(self, statements: list[ast.stmt], loop: int, *, own_breaks: bool) -> list[ast.stmt]:
        rewritten: list[ast.stmt] = []
        for each in statements:
            if isinstance(each, ast.Return):
                rewritten += [_store_value(each.value, each), *_leave(loop, each)]
            elif isinstance(each, ast.Break) and own_breaks:
                rewritten += [_set_flag(loop, False, each), each]
            elif isinstance(each, ast.For | ast.AsyncFor | ast.While):
                rewritten += self._loop(each, loop, own_breaks=own_breaks)
            else:
                for block in _blocks(each):
                    block[:] = self.block(block, loop, own_breaks=own_breaks)
                rewritten.append(each)
        return rewritten

    def _loop(
        self, node: ast.For | ast.AsyncFor | ast.While, outer: int, *, own_breaks: bool
    ) -> list[ast.stmt]:
        node.orelse = self.block(node.orelse, outer, own_breaks=own_breaks)
        if not any(map(_returns, node.body)):
            return [node]
        self._loops += 1
        inner = self._loops
        node.body = self.block(node.body, inner, own_breaks=True)
        node.orelse.insert(0, _set_flag(inner, False, node))
        return [node, _at(node, ast.If(_state_item(inner, ast.Load(), node), _leave(outer, node), []))]


def _at(place: ast.stmt, node: _Node) -> _Node:
    """Give a new node the position of the statement that it stands for."""
    node.lineno = node.end_lineno = place.lineno
    node.col_offset = node.end_col_offset = place.col_offset
    return node


def _state_item(key: int | str, context: ast.expr_context, place: ast.stmt) -> ast.expr:
    state = _at(place, ast.Name(STATE, ast.Load()))
    return _at(place, ast.Subscript(state, _at(place, ast.Constant(key)), context))


def _store_value(value: ast.expr | None, place: ast.stmt) -> ast.stmt:
    wrapped = _at(place, ast.Tuple([value] if value else [], ast.Load()))
    return _at(place, ast.Assign([_state_item(_VALUE, ast.Store(), place)], wrapped))


def _set_flag(loop: int, value: bool, place: ast.stmt) -> ast.stmt:
    return _at(place, ast.Assign([_state_item(loop, ast.Store(), place)], _at(place, ast.Constant(value))))


def _leave(loop: int, place: ast.stmt) -> list[ast.stmt]:
    return [_set_flag(loop, True, place), _at(place, ast.Break())]
