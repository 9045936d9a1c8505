"""Adds to an exception's message what would probably mend the code."""

import ast
import json
import re
import sys
from collections.abc import Iterable, Mapping
from itertools import islice
from types import FrameType, TracebackType
from typing import Any

from .program import Program
from .scalars import is_a

_MAX_CANDIDATES = 2000
_MAX_LENGTH = 128
_LISTED_KEYS = 10
_SPELLINGS = {"true": "True", "false": "False", "null": "None", "undefined": "None"}
_ALIASES = {"pd": "pandas", "np": "numpy", "plt": "matplotlib.pyplot", "sns": "seaborn"}
_INPUT_NAMES = frozenset({"params", "data", "args", "inputs"})
_FENCE = re.compile(r"^[ \t]*```", re.MULTILINE)


def hint(error: BaseException, place: TracebackType | None, program: Program) -> str:
    """A sentence, or nothing. `place` is the innermost entry of the traceback in the step's own code."""
    try:
        return _hint(error, place, program) if place else ""
    except Exception:  # Looking at the step's objects runs their code, and no hint is worth hiding the error.
        return ""


def _hint(error: BaseException, place: TracebackType, program: Program) -> str:
    if isinstance(error, NameError) and error.name and not place.tb_next:
        return _for_name(error.name, place.tb_frame, program)
    if isinstance(error, AttributeError) and error.name:
        if isinstance(error.obj, dict) and error.name in error.obj:
            return f"Did you mean: [{error.name!r}]?"
        return _did_you_mean(error.name, (name for name in dir(error.obj) if not name.startswith("__")))
    if isinstance(error, KeyError) and error.args and isinstance(error.args[0], str):
        return _for_key(error.args[0], _subscripted(place, program))
    if isinstance(error, ImportError) and _may_lack_a_package(error):
        return f"If it comes from a package, {program.how_to_add_a_package}."
    if isinstance(error, json.JSONDecodeError):
        if _FENCE.search(error.doc):
            return "The text has a Markdown code fence (```). Parse only what is inside it."
        if error.doc.startswith(("//", "/*", "#"), error.pos):
            return "The text has a comment there, which JSON doesn't allow."
    if isinstance(error, RuntimeError) and "from a running event loop" in str(error) and program.awaits:
        return "The code awaits at the top level, so write `await` here too."
    if isinstance(error, EOFError) and "reading a line" in str(error):
        return f"A step's stdin is empty. Its inputs are in `{program.inputs_name}`."
    return ""


def _may_lack_a_package(error: ImportError) -> bool:
    """A module is missing at the top, or from a namespace that packages share, such as `google.cloud`."""
    above = error.name or ""
    if above and isinstance(error, ModuleNotFoundError):
        above = above.rpartition(".")[0]
        if not above:
            return True
    module = sys.modules.get(above)
    return hasattr(module, "__path__") and getattr(module, "__file__", None) is None


def _for_name(name: str, frame: FrameType, program: Program) -> str:
    own = program.inputs_name
    inputs = frame.f_globals.get(own)
    if isinstance(inputs, dict) and name in inputs:
        return f"Did you mean: {own}[{name!r}]?"
    if name in _INPUT_NAMES:
        return f"In the {program.dialect} dialect, the inputs are in `{own}`."
    if name == "environmentVariables":
        return "In the script dialect, the variables of the step's connections are in `os.environ`."
    if name in _SPELLINGS:
        return f"Did you mean: {_SPELLINGS[name]!r}?"
    if name in _ALIASES:
        return f"Did you forget `import {_ALIASES[name]} as {name}`?"
    visible = (*frame.f_locals, *frame.f_globals, *frame.f_builtins)
    nearest = _did_you_mean(name, (each for each in visible if not each.startswith("__")))
    if name in sys.stdlib_module_names:
        return f"Did you forget `import {name}`?"
    return nearest


def _for_key(key: str, container: Any) -> str:
    if is_a(container, "pandas", "DataFrame"):
        container = container.columns
    elif not isinstance(container, Mapping):
        return ""
    if nearest := _did_you_mean(key, container):
        return nearest
    keys = list(islice(container, _LISTED_KEYS + 1))
    are_short_texts = all(isinstance(each, str) and len(each) < _MAX_LENGTH for each in keys)
    if len(keys) > _LISTED_KEYS or not are_short_texts:
        return ""
    return f"The keys are: {', '.join(map(repr, keys))}." if keys else "There are no keys."


def _subscripted(place: TracebackType, program: Program) -> object:
    """The `x` of the `x[...]` that failed, if it can be found without running anything."""
    positions = place.tb_frame.f_code.co_positions()
    failed = next(islice(positions, place.tb_lasti // 2, None))
    for node in ast.walk(program.tree()):
        if not isinstance(node, ast.Subscript):
            continue
        if failed == (node.lineno, node.end_lineno, node.col_offset, node.end_col_offset):
            return _look_up(node.value, place.tb_frame)
    return None


def _look_up(node: ast.expr, frame: FrameType) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Name(id=name):
            scopes = (frame.f_locals, frame.f_globals, frame.f_builtins)
            return next((scope[name] for scope in scopes if name in scope), None)
        case ast.Subscript(value=outer, slice=key) if type(found := _look_up(outer, frame)) in (dict, list):
            return found[_look_up(key, frame)]
        case ast.Attribute(value=outer, attr=name):
            return vars(_look_up(outer, frame)).get(name)
    return None


def _did_you_mean(name: str, candidates: Iterable[object]) -> str:
    import difflib  # Only a step that fails pays for it.

    by_folded = {
        each.casefold(): each
        for each in islice(candidates, _MAX_CANDIDATES)
        if isinstance(each, str) and each != name and len(each) <= _MAX_LENGTH
    }
    found = difflib.get_close_matches(name[:_MAX_LENGTH].casefold(), by_folded, n=1, cutoff=0.65)
    return f"Did you mean: {by_folded[found[0]]!r}?" if found else ""
