"""Writes rows as CSV or as a workbook. A text cell never becomes a formula in either."""

import csv
import io
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from sealrun_runner.jsontext.paths import NULL, Text, as_text, first_character
from sealrun_runner.values.rows import WrongShape, columns_of, fields_of, rows_of

_FORMULA = re.compile(r"[\t\r\n]|[\s\ufeff]*[=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")

# Excel's own limits. The heading takes one row.
_MAX_SHEET_ROWS = 1_048_575
_MAX_CELL_CHARACTERS = 32_767
_EXACT_DIGITS = 15
_FLOAT_DIGITS = 17


def _inert(cell: str) -> str:
    """A spreadsheet shows a cell that starts with an apostrophe as text, whatever follows."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell) else cell


def _csv_cell(value: Text) -> str:
    if first_character(value) == b"n":
        return ""
    cell = as_text(value).decode()
    return _inert(cell) if first_character(value) == b'"' else cell


def as_csv(text: Text, delimiter: str) -> Iterator[bytes]:
    rows = rows_of(text)
    columns = columns_of(rows)
    if not columns:
        return
    line = io.StringIO()
    writer = csv.writer(line, delimiter=delimiter)
    writer.writerow(map(_inert, columns))
    for row in rows:
        fields = fields_of(row)
        writer.writerow([_csv_cell(fields.get(column, NULL)) for column in columns])
        yield line.getvalue().encode()
        line.seek(0)
        line.truncate()


def _fits_a_cell(number: str) -> bool:
    """Excel would round a long id or a long decimal, so those are written as text."""
    digits = number.lstrip("-")
    if digits.isdigit():
        return len(digits) <= _EXACT_DIGITS
    return math.isfinite(float(number)) and len(Decimal(number).as_tuple().digits) <= _FLOAT_DIGITS


class _Sheet:
    def __init__(self, workbook: Any) -> None:
        self._sheet = workbook.add_worksheet()
        self._plain = workbook.add_format()
        self._whole_number = workbook.add_format({"num_format": "0"})
        self._sheet.freeze_panes(1, 0)

    def write_text(self, row: int, column: int, text: str) -> None:
        if len(text) > _MAX_CELL_CHARACTERS:
            place = f"item {row - 1}" if row else "a field's name"
            raise WrongShape(f"has text in {place} that is over a cell's {_MAX_CELL_CHARACTERS:,} characters")
        if text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter takes such a string for its own markup, and would write it unescaped.
            self._sheet.write_rich_string(row, column, text[:1], self._plain, text[1:])
        else:
            self._sheet.write_string(row, column, text)

    def write(self, row: int, column: int, value: Text) -> None:
        kind = first_character(value)
        text = as_text(value).decode()
        if kind == b"n":
            return
        if kind in b"tf":
            self._sheet.write_boolean(row, column, kind == b"t")
        elif kind in b'"[{' or not _fits_a_cell(text):
            self.write_text(row, column, text)
        else:
            # Without a format, Excel shows a whole number of twelve digits with an exponent.
            style = self._whole_number if text.lstrip("-").isdigit() else None
            self._sheet.write_number(row, column, float(text), style)


def as_workbook(text: Text) -> bytes:
    import xlsxwriter  # Only a process that writes a workbook pays for loading it.

    rows = rows_of(text)
    if len(rows) > _MAX_SHEET_ROWS:
        raise WrongShape(f"has {len(rows):,} rows, and a worksheet holds {_MAX_SHEET_ROWS:,}")
    columns = {name: index for index, name in enumerate(columns_of(rows))}
    content = io.BytesIO()
    # In memory, because the library's temporary files would put the rows on disk unencrypted.
    workbook = xlsxwriter.Workbook(content, {"in_memory": True})
    sheet = _Sheet(workbook)
    for name, column in columns.items():
        sheet.write_text(0, column, name)
    for number, row in enumerate(rows, 1):
        for name, value in fields_of(row).items():
            sheet.write(number, columns[name], value)
    workbook.close()
    return content.getvalue()
