"""Finds the text that looks like a placeholder or a reference. Its language decides whether it is one."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sealrun_common.languages import block_key

_PLACEHOLDER = r"\{\{[ \t]*(?P<name>[A-Za-z_][A-Za-z0-9_]*+)[ \t]*\}\}"
# Not only \w: that misses the combining marks which many scripts write their letters with.
_FIELD = r"(?:[\w@-]|\$(?![({])|[^\x00-\x7f\s])++"
# Inside a string literal, a key's quotes may themselves be escaped.
_KEY = r"""\\"[^"\\\n]{0,500}+\\"|\\'[^'\\\n]{0,500}+\\'|"(?:[^"\\\n]|\\.){0,500}+"|'[^'\n]{0,500}+'"""
_STEP = rf"\.(?P<field>{_FIELD})|\[(?:(?P<index>[0-9]++)|(?P<key>{_KEY}))\]"
_ANY_STEP = re.sub(r"\?P<\w+>", "?:", _STEP)
_REFERENCE = rf"<(?P<head>[^\s<>.\[][^<>.\[\n]{{0,255}}+)(?<!\s)(?P<path>(?:{_ANY_STEP}){{0,200}}+)>"

_STEPS = re.compile(_STEP)
_PLACEHOLDERS = re.compile(_PLACEHOLDER)
_BOTH = re.compile(f"{_PLACEHOLDER}|{_REFERENCE}")


@dataclass(frozen=True, slots=True)
class Placeholder:
    start: int  # Offsets in code points.
    end: int
    name: str


@dataclass(frozen=True, slots=True)
class Reference:
    start: int
    end: int
    block: str
    path: tuple[str, ...]


Mark = Placeholder | Reference


def _segment(step: re.Match[str]) -> str:
    key = step["key"]
    if key is None:
        return step["field"] or step["index"]
    if key[0] == "\\":
        return key[2:-2]
    try:
        text: str = json.loads(key)
        text.encode()  # A lone surrogate names no field.
    except ValueError:
        return key[1:-1]
    return text


def find_marks(code: str, blocks: Mapping[str, str]) -> Iterator[Mark]:
    """In order, never overlapping. `blocks` maps each `block_key` to the block's name."""
    pattern, position = _BOTH if blocks else _PLACEHOLDERS, 0
    while match := pattern.search(code, position):
        position = match.end()
        if match["name"]:
            yield Placeholder(*match.span(), match["name"])
        elif (block := blocks.get(block_key(match["head"]))) is not None:
            yield Reference(*match.span(), block, tuple(map(_segment, _STEPS.finditer(match["path"]))))
        else:
            position = match.start() + 1  # Markup, which may have a placeholder inside.
