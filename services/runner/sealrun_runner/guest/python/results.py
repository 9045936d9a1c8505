"""Writes a step's result as JSON text."""

import re
from collections.abc import Iterable
from itertools import islice
from json import JSONEncoder
from json.encoder import encode_basestring
from math import isfinite
from typing import Any

from .conversions import UNKNOWN, is_a, simplify

# A container with more items than this goes through the C encoder, a batch at a time. That is many times
# faster, and a batch that isn't plain JSON is simply done again item by item.
_FEW = 16
_BATCH = 256
_encode_plain = JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode

_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STRINGS = re.compile(rb'"[^"]*"')


class ResultError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class ResultWriter:
    def __init__(self, max_bytes: int, max_depth: int) -> None:
        self.text = bytearray()
        self.first_non_finite = ""  # The path of the first NaN or infinity.
        self._max_bytes, self._max_depth = max_bytes, max_depth
        self._path: list[str | int] = []
        self._open: set[int] = set()  # The ids of the values that are being written.

    def write(self, value: Any) -> None:
        if isinstance(value, str):
            self._add(_utf8(encode_basestring(value)))
        elif value is None or value is True or value is False:
            self._add(b"null" if value is None else b"true" if value else b"false")
        elif isinstance(value, int):
            self._add(int.__repr__(value).encode())
        elif isinstance(value, float):
            self._number(float.__repr__(value), finite=isfinite(value))
        elif not isinstance(value, dict | list | tuple) and is_a(value, "decimal", "Decimal"):
            self._number(str(value), finite=value.is_finite())
        else:
            if id(value) in self._open:
                raise self._unserializable(f"is a {_type_name(value)} that contains itself")
            self._open.add(id(value))
            if isinstance(value, dict | list | tuple):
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
            raise self._unserializable(f"has type {_type_name(value)}, which can't be written as JSON")
        return simpler

    def _container(self, value: dict[Any, Any] | list[Any] | tuple[Any, ...]) -> None:
        if len(self._path) >= self._max_depth:
            raise ResultError("RESULT_TOO_DEEP", f"The result nests more than {self._max_depth} levels deep.")
        is_object = isinstance(value, dict)
        items = iter(value.items() if isinstance(value, dict) else value)
        self._add(b"{" if is_object else b"[")
        done = 0
        while batch := list(islice(items, _BATCH)):
            if done:
                self._add(b",")
            if len(batch) <= _FEW or not self._plain(dict(batch) if is_object else batch):
                self._items(batch if is_object else enumerate(batch, done), keyed=is_object)
            done += len(batch)
        self._add(b"}" if is_object else b"]")

    def _plain(self, batch: object) -> bool:
        try:
            text = _utf8(_encode_plain(batch))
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
                key = key if isinstance(key, str) else self._key(key)
                self._add(b"%b%b:" % (separator, _utf8(encode_basestring(key))))
            else:
                self.text += separator
            separator = b","
            self._path.append(key)
            self.write(item)
            self._path.pop()

    def _key(self, key: object) -> str:
        is_scalar = is_a(key, "datetime", "date", "time") or is_a(key, "numpy", "generic")
        plain = simplify(key) if is_scalar else key
        if isinstance(plain, str):
            return plain
        if plain is None or isinstance(plain, int) or (isinstance(plain, float) and isfinite(plain)):
            return _encode_plain(plain)
        raise self._unserializable(f"has a key of type {_type_name(key)}, which can't be written as JSON")

    def _where(self) -> str:
        steps = (
            f"[{step}]"
            if isinstance(step, int)
            else f".{step}"
            if step.isidentifier()
            else f"[{encode_basestring(step)}]"
            for step in self._path
        )
        return "result" + "".join(steps)

    def _unserializable(self, problem: str) -> ResultError:
        return ResultError("UNSERIALIZABLE_RESULT", f"{self._where()} {problem}.")


def _utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # Which, for a lone surrogate, is JSON's own escape.


def _type_name(value: object) -> str:
    kind = type(value)
    package = str(kind.__module__).partition(".")[0]
    return kind.__qualname__ if package in ("builtins", "__main__") else f"{package}.{kind.__qualname__}"


def _is_deeper(text: bytes, levels: int) -> bool:
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    brackets = _STRINGS.sub(b"", text.translate(_BRACES_AS_BRACKETS, _ALL_BUT_STRUCTURE).replace(b'""', b""))
    while brackets and levels:
        brackets, levels = brackets.replace(b"[]", b""), levels - 1
    return bool(brackets)
