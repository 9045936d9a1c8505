"""Looks into the values whose content JavaScript can't read without changing them, for `console.log`."""

import ctypes

from .engine import Context, Handle
from .v8 import api

_PENDING = 0


def peek(context: Context, request: Handle) -> None:
    """[promise] becomes [its value, its state]; [iterator] becomes [the items left, whether they pair up]."""
    value = context.item(request, 0)
    if api.is_promise(value):
        detail = api.promise_state(value)
        content = None if detail == _PENDING else api.promise_result(value)
    else:
        are_pairs = ctypes.c_bool()
        content = api.preview_entries(value, ctypes.byref(are_pairs))
        detail = are_pairs.value
    context.put(request, 0, content or context.number(0))
    context.put(request, 1, context.number(detail))
