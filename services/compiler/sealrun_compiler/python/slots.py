"""Slots: the names that stand for marks in a compiled Python program.

The guest fills a slot in the syntax tree, after Python has parsed the code, so a value is never parsed. A
slot is the binding's identifier, its kind's letter, the UTF-8 length of the text that it replaces (which
keeps the columns of errors right), and `__`. So `{{KEY}}` in a string becomes `__sr_0_s7__`.
"""

import enum

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun_compiler.marks import Mark
from sealrun_compiler.unit import Unit


class SlotKind(enum.Enum):
    VARIABLE = "v"
    TEXT = "s"  # In a literal, or as an attribute's name.
    # In these three, the guest escapes the character that the template would take for a field.
    FORMAT_TEMPLATE = "f"  # `str.format`
    PERCENT_TEMPLATE = "p"  # `%`, logging and `strftime`
    DOLLAR_TEMPLATE = "d"  # `string.Template`


def write_slot(unit: Unit, mark: Mark, kind: SlotKind, before: str = "", after: str = "") -> None:
    """Bind a mark, and replace it with its slot between `before` and `after`."""
    identifier = unit.bind(mark, pb.FORM_NATIVE if kind is SlotKind.VARIABLE else pb.FORM_TEXT)
    # The guest takes what surrounds a slot for code as written, so the slot answers for that much less.
    length = len(unit.text(mark).encode()) - len(before + after)
    unit.replace(mark.start, mark.end, f"{before}{identifier}{kind.value}{length}__{after}")
