"""Reads a result, which is valid JSON text, as a list of rows."""

from collections.abc import Iterator

from sealrun_base.settings import MIB
from sealrun_runner.jsontext.paths import Text, compact, first_character, members

MAX_ROW_BYTES = 2 * MIB
_MAX_COLUMNS = 16_384  # A spreadsheet's own limit.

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


def type_of(text: Text) -> str:
    return _TYPES.get(first_character(text), "a number")


def items_of(text: Text, wanted: str = "a list") -> list[Text]:
    items = members(text) if first_character(text) == b"[" else None
    if not isinstance(items, list):
        raise WrongShape(f"must be {wanted}, but is {type_of(text)}")
    return items


def rows_of(text: Text) -> list[Text]:
    rows = items_of(text, "a list of objects")
    for index, row in enumerate(rows):
        if first_character(row) != b"{":
            raise WrongShape(f"must be a list of objects, but item {index} is {type_of(row)}")
    return rows


def fields_of(row: Text) -> dict[str, Text]:
    fields = members(row)
    assert isinstance(fields, dict)
    return fields


def columns_of(rows: list[Text]) -> list[str]:
    """Every row's field names, in the order in which they first appear."""
    columns = list({name: None for row in rows for name in fields_of(row)})
    if len(columns) > _MAX_COLUMNS:
        raise WrongShape(f"has more than {_MAX_COLUMNS:,} columns")
    return columns


def as_table(text: Text) -> Iterator[bytes]:
    """A table's stored form, version 1: a JSON array with each bracket and each row on a line of its own."""
    yield b"["
    for index, row in enumerate(rows_of(text)):
        line = compact(row)
        if len(line) > MAX_ROW_BYTES:
            raise WrongShape(f"has a row, item {index}, of more than {MAX_ROW_BYTES // MIB} MiB")
        yield b"%b\n%b" % (b"," if index else b"", line)
    yield b"\n]"


def as_lines(text: Text, max_items: int, max_item_bytes: int) -> Iterator[bytes]:
    """Each element of a list, on a line of its own."""
    items = items_of(text)
    if len(items) > max_items:
        raise WrongShape(f"has {len(items):,} items, and the limit is {max_items:,}")
    for index, item in enumerate(items):
        line = compact(item)
        if len(line) > max_item_bytes:
            raise WrongShape(f"has an element, item {index}, of more than {max_item_bytes:,} bytes")
        yield line + b"\n"
