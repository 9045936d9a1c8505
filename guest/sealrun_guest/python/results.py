"""Writes a step's result as JSON text."""

import re
from collections.abc import Awaitable, Iterable, Iterator
from itertools import islice
from json import JSONEncoder, loads
from json.encoder import encode_basestring
from math import isfinite
from typing import Any

from .conversions import simplify
from .representations import is_picture
from .scalars import UNKNOWN, is_a, key_text

# A container with more items than this goes through the C encoder, a batch at a time. That is many times
# faster, and a batch that isn't plain JSON is simply done again item by item.
_FEW = 16
_BATCH = 256
_encode_plain = JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode

_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STRINGS = re.compile(rb'"[^"]*"')
# What the C encoder makes of a key that is no string.
_CONVERTED_KEY = re.compile(rb'"(?:-?[0-9][0-9.e+-]*+|true|false|null)":')
_CONTAINERS = (dict, list, tuple, range)


class ResultError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class ResultWriter:
    def __init__(self, max_bytes: int, max_depth: int) -> None:
        self.text = bytearray()
        self.first_non_finite = ""  # The path of the first NaN or infinity.
        self._max_bytes = max_bytes
        self._max_depth = max_depth
        self._path: list[str | int] = []
        self._open: set[int] = set()  # The ids of the values that are being written.

    def write(self, value: Any) -> None:
        if isinstance(value, str):
            self._add(_utf8(encode_basestring(value)))
        elif value is None:
            self._add(b"null")
        elif value is True or value is False:
            self._add(b"true" if value else b"false")
        elif isinstance(value, int):
            self._add(int.__repr__(value).encode())
        elif isinstance(value, float):
            self._number(float.__repr__(value), finite=isfinite(value))
        elif not isinstance(value, _CONTAINERS) and is_a(value, "decimal", "Decimal"):
            self._number(str(value), finite=value.is_finite())
        else:
            if id(value) in self._open:
                raise self._unserializable(f"is a {_type_name(value)} that contains itself")
            self._open.add(id(value))
            if isinstance(value, _CONTAINERS):
                self._container(value)
            else:
                self.write(self._simplified(value))
            self._open.remove(id(value))

    def _add(self, text: bytes) -> None:
        if len(self.text) + len(text) > self._max_bytes:
            message = f"The result is larger than the limit of {self._max_bytes} bytes."
            raise ResultError("RESULT_TOO_LARGE", message)
        self.text += text

    def _number(self, text: str, *, finite: bool) -> None:
        if not finite and not self.first_non_finite:
            self.first_non_finite = self._where()
        self._add(text.encode() if finite else b"null")

    def _simplified(self, value: object) -> object:
        try:
            simpler = simplify(value)
        except MemoryError:
            raise
        except Exception as error:
            problem = f"has type {_type_name(value)}, and can't be written as JSON: {error}"
            raise self._unserializable(problem) from None
        if simpler is UNKNOWN:
            problem = f"has type {_type_name(value)}, which can't be written as JSON"
            raise self._unserializable(problem + _advice(value))
        return simpler

    def _container(self, value: dict[Any, Any] | list[Any] | tuple[Any, ...] | range) -> None:
        if len(self._path) >= self._max_depth:
            raise ResultError("RESULT_TOO_DEEP", f"The result nests more than {self._max_depth} levels deep.")
        is_object = isinstance(value, dict)
        items: Iterator[Any] = iter(
            self._with_plain_keys(value).items() if isinstance(value, dict) else value
        )
        self._add(b"{" if is_object else b"[")
        done = 0
        while batch := list(islice(items, _BATCH)):
            if done:
                self._add(b",")
            if len(batch) <= _FEW or not self._write_if_plain(dict(batch) if is_object else batch):
                self._items(batch if is_object else enumerate(batch, done), keyed=is_object)
            done += len(batch)
        self._add(b"}" if is_object else b"]")

    def _with_plain_keys(self, value: dict[Any, Any]) -> dict[Any, Any]:
        kinds = set(map(type, value))
        if kinds <= {str} or kinds == {int}:  # These can't collide.
            return value
        converted: dict[str, Any] = {}
        for key, item in value.items():
            text = key_text(key)
            if text is None:
                raise self._unserializable(
                    f"has a key of type {_type_name(key)}, which can't be written as JSON"
                )
            if text in converted:
                raise self._unserializable(
                    f"has two keys that would both be {encode_basestring(text)} in JSON"
                )
            converted[text] = item
        return converted

    def _write_if_plain(self, batch: object) -> bool:
        """Write a batch's items with the C encoder, unless that would break one of our rules."""
        try:
            text = _utf8(_encode_plain(batch))
            converted_keys = _CONVERTED_KEY.findall(text)
            if len(set(converted_keys)) < len(converted_keys):
                loads(text, object_pairs_hook=_refuse_repeated_keys, parse_int=len)
        except (TypeError, ValueError, RecursionError):
            return False
        if _is_deeper(text, self._max_depth - len(self._path)):
            return False
        self._add(text[1:-1])
        return True

    def _items(self, items: Iterable[tuple[Any, Any]], *, keyed: bool) -> None:
        separator = b""
        for key, item in items:
            if keyed:
                key = key if isinstance(key, str) else str(key)
                self._add(b"%b%b:" % (separator, _utf8(encode_basestring(key))))
            else:
                self.text += separator
            separator = b","
            self._path.append(key)
            self.write(item)
            self._path.pop()

    def _where(self) -> str:
        path = "result"
        for key in self._path:
            if isinstance(key, int):
                path += f"[{key}]"
            elif key.isidentifier():
                path += f".{key}"
            else:
                path += f"[{encode_basestring(key)}]"
        return path

    def _unserializable(self, problem: str) -> ResultError:
        return ResultError("UNSERIALIZABLE_RESULT", f"{self._where()} {problem}.")


def _refuse_repeated_keys(pairs: list[tuple[str, object]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("two keys collide")


def _advice(value: object) -> str:
    if isinstance(value, Awaitable):
        return "; `await` it"
    if isinstance(value, Iterator) and not hasattr(value, "read"):
        return "; pass it to `list`"
    if is_a(value, "polars", "LazyFrame"):
        return "; call its `collect`"
    return "; pass it to `display`, or save it under $STEP_OUT" if is_picture(value) else ""


def _utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # For a lone surrogate, that is JSON's own escape.


def _type_name(value: object) -> str:
    kind = type(value)
    package = str(kind.__module__).partition(".")[0]
    return kind.__qualname__ if package in ("builtins", "__main__") else f"{package}.{kind.__qualname__}"


def _is_deeper(text: bytes, levels: int) -> bool:
    """Whether JSON text nests more deeply than this. Each pass removes the innermost pairs of brackets."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    brackets = _STRINGS.sub(b"", text.translate(_BRACES_AS_BRACKETS, _ALL_BUT_STRUCTURE).replace(b'""', b""))
    while brackets and levels:
        brackets = brackets.replace(b"[]", b"")
        levels -= 1
    return bool(brackets)
