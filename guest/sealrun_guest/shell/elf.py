"""Finds the exported symbols of a running program, from its 64-bit, little-endian ELF file."""

import os
import struct
from typing import BinaryIO, NamedTuple

MAX_READ_BYTES = 8 * 1024 * 1024

_MAGIC = b"\x7fELF\x02\x01"
# Each of these skips the fields that we don't need.
_HEADER = struct.Struct("<16xH22xQ12xH2x")  # The file's type, where its sections are listed, and how many.
_SECTION = struct.Struct("<4xI16xQQI20x")  # The fields of `_Section`.
_SYMBOL = struct.Struct("<I4xQ8x")  # The offset of its name, and its address.
_POSITION_INDEPENDENT = 3  # ET_DYN
_DYNAMIC_SYMBOLS = 11  # SHT_DYNSYM
_MAX_NAME_BYTES = 64


class _Section(NamedTuple):
    kind: int
    offset: int
    size: int
    names_section: int


def read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    """The size is capped, because it may come from a file that the step controls."""
    return os.pread(file.fileno(), min(size, MAX_READ_BYTES), offset)


def symbol_addresses(pid: int) -> dict[bytes, int]:
    """Where each exported symbol is in the process, and so in its forks."""
    with open(f"/proc/{pid}/exe", "rb") as program:
        header = read_at(program, 0, _HEADER.size)
        if not header.startswith(_MAGIC):
            return {}
        kind, offset, count = _HEADER.unpack(header)
        listed = read_at(program, offset, count * _SECTION.size)
        sections = [_Section(*fields) for fields in _SECTION.iter_unpack(listed)]
        table = next((each for each in sections if each.kind == _DYNAMIC_SYMBOLS), None)
        if table is None:
            return {}
        symbols = read_at(program, table.offset, table.size)
        names_section = sections[table.names_section]
        names = read_at(program, names_section.offset, names_section.size)
    base = 0
    if kind == _POSITION_INDEPENDENT:
        with open(f"/proc/{pid}/maps", "rb") as maps:
            base = int(maps.readline().partition(b"-")[0], 16)
    return {
        names[start : start + _MAX_NAME_BYTES].partition(b"\0")[0]: base + address
        for start, address in _SYMBOL.iter_unpack(symbols)
    }
