"""Writes a result, which is valid JSON text, as a file or as a table's rows."""

import csv
import io
import re
from collections.abc import Iterator

from sealrun_common.settings import MIB
from sealrun_runner.jsontext.check import BadJson, check_json
from sealrun_runner.jsontext.paths import Text, as_text, compact, first_character, members

MAX_ROW_BYTES = 2 * MIB
_MAX_COLUMNS = 16_384  # A spreadsheet's own limit.
_ANY_DEPTH = 400

_FORMULA = re.compile(r"[\t\r\n]|[\s\ufeff]*[=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
_TYPES = {
    b'"': "a string",
    b"[": "a list",
    b"{": "an object",
    b"n": "null",
    b"t": "a boolean",
    b"f": "a boolean",
}


class WrongShape(ValueError):
    """Its message, which quotes no value, completes "The result ..."."""


def _type_of(text: Text) -> str:
    return _TYPES.get(first_character(text), "a number")


def _objects(text: Text) -> list[Text]:
    rows = members(text) if first_character(text) == b"[" else None
    if not isinstance(rows, list):
        raise WrongShape(f"must be a list of objects, but is {_type_of(text)}")
    for index, row in enumerate(rows):
        if first_character(row) != b"{":
            raise WrongShape(f"must be a list of objects, but item {index} is {_type_of(row)}")
    return rows


def _fields(row: Text) -> dict[str, Text]:
    found = members(row)
    return found if isinstance(found, dict) else {}


def _inert(cell: str) -> str:
    """A spreadsheet shows a cell that starts with an apostrophe as text, whatever follows."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell) else cell


def _cell(text: Text | None) -> str:
    if text is None or first_character(text) == b"n":
        return ""
    cell = as_text(text).decode()
    return _inert(cell) if first_character(text) == b'"' else cell


def _csv(text: Text) -> Iterator[bytes]:
    rows = _objects(text)
    columns = list({key: None for row in rows for key in _fields(row)})
    if len(columns) > _MAX_COLUMNS:
        raise WrongShape(f"has more than {_MAX_COLUMNS:,} columns")
    if not columns:
        return
    line = io.StringIO()
    writer = csv.writer(line)
    writer.writerow(map(_inert, columns))
    for row in rows:
        fields = _fields(row)
        writer.writerow([_cell(fields.get(column)) for column in columns])
        yield line.getvalue().encode()
        line.seek(0)
        line.truncate()


def as_file(text: Text, extension: str) -> Iterator[bytes]:
    if first_character(text) != b'"':
        yield from _csv(text) if extension == ".csv" else [bytes(text)]
        return
    content = as_text(text)
    if extension == ".json":
        try:
            check_json(content, _ANY_DEPTH)
        except BadJson:  # A .json file must be JSON, so this string keeps its quotes.
            content = bytes(text)
    yield content


def as_rows(text: Text) -> Iterator[bytes]:
    """A table's stored form, version 1: a JSON array with each bracket and each row on a line of its own."""
    yield b"["
    for index, row in enumerate(_objects(text)):
        line = compact(row)
        if len(line) > MAX_ROW_BYTES:
            raise WrongShape(f"has a row, item {index}, of more than {MAX_ROW_BYTES // MIB} MiB")
        yield b"%b\n%b" % (b"," if index else b"", line)
    yield b"\n]"
