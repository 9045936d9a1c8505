"""Finds the marks in code: text that looks like a placeholder, `{{NAME}}`, or a reference, `<block.path>`.

It knows no language, so it finds them in comments and comparisons too; the front end sorts those out. A
reference is a *head*, which must name one of the step's blocks, and a *path* of steps such as `.field`, `[0]`
and `["key"]`. Every repetition in the patterns is possessive or bounded, since the code is untrusted.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sealrun_base.languages import block_key

_PLACEHOLDER = r"\{\{[ \t]*(?P<name>[A-Za-z_][A-Za-z0-9_]*+)[ \t]*\}\}"
# A field is more than \w, which misses the combining marks that many scripts write their letters with.
_FIELD = r"(?:[\w@-]|\$(?![({])|[^\x00-\x7f\s])++"
# Inside a string literal, a key's quotes may themselves be escaped.
_KEY = r"""\\"[^"\\\n]{0,500}+\\"|\\'[^'\\\n]{0,500}+\\'|"(?:[^"\\\n]|\\.){0,500}+"|'[^'\n]{0,500}+'"""
_STEP = rf"\.(?P<field>{_FIELD})|\[(?:(?P<index>[0-9]++)|(?P<key>{_KEY}))\]"
# The same without its groups, whose names may appear only once in a pattern.
_ANY_STEP = re.sub(r"\?P<\w+>", "?:", _STEP)
_PATH = rf"(?P<path>(?:{_ANY_STEP}){{0,200}}+)"

_STEPS = re.compile(_STEP)
_PLACEHOLDERS = re.compile(_PLACEHOLDER)
_PLACEHOLDERS_AND_HEADS = re.compile(rf"{_PLACEHOLDER}|<(?P<head>[^\s<>.\[][^<>.\[\n]{{0,255}}+)")
_MORE_OF_HEAD = re.compile(r"\.[^<>.\[\n]{0,255}+")
_AFTER_HEAD = re.compile(rf"(?<!\s){_PATH}>")
_MAIL_ADDRESS = re.compile(r"<[\w.+-]*[\w+-]@(?:[\w-]++\.)*+[^\W\d_]{2,}>")
_MAX_DOTS_IN_HEAD = 8

_ANY_REFERENCE = rf"<(?P<head>\w[\w -]{{0,255}}+)(?<! )(?=[.\[]){_PATH}>"
_DOTTED_PLACEHOLDER = rf"\{{\{{[ \t]*(?P<name>[A-Za-z_]\w*+(?:{_ANY_STEP}){{1,200}}+)[ \t]*\}}\}}"
_LOOK_ALIKES = re.compile(f"{_DOTTED_PLACEHOLDER}|{_ANY_REFERENCE}")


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
    is_mail_address: bool = False

    @property
    def is_text_in_strings(self) -> bool:
        """Within a string, `<title>` and `<support.team@example.com>` mean only themselves."""
        return not self.path or self.is_mail_address


Mark = Placeholder | Reference


def _segment(step: re.Match[str]) -> str:
    """The key or index that one step of a path names."""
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


def _path(text: str) -> tuple[str, ...]:
    return tuple(map(_segment, _STEPS.finditer(text)))


def _with_dotless_keys(blocks: Mapping[str, str]) -> dict[str, str]:
    """A name may be written without its dots, unless another block could then be meant."""
    dotless: dict[str, list[str]] = {}
    for key, name in blocks.items():
        if "." in key:
            dotless.setdefault(key.replace(".", ""), []).append(name)
    return {key: names[0] for key, names in dotless.items() if len(names) == 1} | dict(blocks)


def _reference_at(code: str, start: int, head_end: int, blocks: Mapping[str, str], dots: int) -> Mark | None:
    """The shortest head that names a block wins. It may hold as many as `dots` dots."""
    for _ in range(dots + 1):
        block = blocks.get(block_key(code[start + 1 : head_end]))
        if block is not None and (rest := _AFTER_HEAD.match(code, head_end)):
            is_mail_address = bool(_MAIL_ADDRESS.fullmatch(code, start, rest.end()))
            return Reference(start, rest.end(), block, _path(rest["path"]), is_mail_address)
        if not (more := _MORE_OF_HEAD.match(code, head_end)):
            break
        head_end = more.end()
    return None


def find_marks(code: str, blocks: Mapping[str, str]) -> Iterator[Mark]:
    """In order, never overlapping. `blocks` maps each `block_key` to the block's name."""
    pattern = _PLACEHOLDERS_AND_HEADS if blocks else _PLACEHOLDERS
    position = 0
    dots = min(max((key.count(".") for key in blocks), default=0), _MAX_DOTS_IN_HEAD)
    blocks = _with_dotless_keys(blocks)
    while match := pattern.search(code, position):
        if match["name"]:
            yield Placeholder(*match.span(), match["name"])
            position = match.end()
        elif reference := _reference_at(code, *match.span(), blocks, dots):
            yield reference
            position = reference.end
        else:
            position = match.start() + 1  # Markup, which may have a placeholder inside.


def find_look_alikes(code: str, start: int, end: int) -> Iterator[Mark]:
    """In a stretch with no mark: each `{{a.b}}`, and each `<head.path>`, with its head as the block."""
    for match in _LOOK_ALIKES.finditer(code, start, end):
        if match["name"]:
            yield Placeholder(*match.span(), match["name"])
        elif not _MAIL_ADDRESS.fullmatch(match[0]):
            yield Reference(*match.span(), match["head"], _path(match["path"]))
