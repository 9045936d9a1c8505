"""Describes an exception that ended the step."""

import os
import traceback
from itertools import islice
from types import TracebackType

from .program import FILENAME, Program

_GUEST = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Two texts of this many bytes of JSON fit in a frame.
_TEXT_BYTES = 450_000


def describe(error: BaseException, program: Program, *, compiling: bool = False) -> dict[str, object]:
    """The fields of an ERROR frame."""
    line, column = _place(error.__traceback__, program)
    reason, message = "UNCAUGHT_EXCEPTION", _message(error)
    if isinstance(error, MemoryError):
        reason, message = "OUT_OF_MEMORY", message or "The step ran out of memory."
    elif compiling:
        reason = "SYNTAX_ERROR"
        if isinstance(error, SyntaxError):
            message, line, column = error.msg, error.lineno or 0, error.offset or 0
    line, column = program.position(line, column)
    return {
        "reason": reason,
        "type": type(error).__name__[:1000],
        "message": cut(program.as_written(message or type(error).__name__)),
        "line": line,
        "column": column,
        "stack": cut(stack(error, program)),
    }


def stack(error: BaseException, program: Program) -> str:
    program.publish_lines()  # The step may have cleared the cache.
    try:
        summary = traceback.TracebackException.from_exception(error)
        waiting = [summary]
        while waiting:
            each = waiting.pop()
            each.stack[:] = [frame for frame in each.stack if not frame.filename.startswith(_GUEST)]
            waiting += filter(None, [each.__cause__, each.__context__, *(each.exceptions or ())])
        return program.as_written("".join(summary.format()))
    except Exception:  # Out of memory, or an exception whose attributes themselves raise.
        return ""


def cut(text: str) -> str:
    """As much as a frame can carry, as UTF-8 can write it."""
    kept = text[:_TEXT_BYTES].encode(errors="backslashreplace")[:_TEXT_BYTES]
    # JSON takes six bytes for a control character, and two for a quote or a backslash.
    while (size := len(kept) + _escape_bytes(kept)) > _TEXT_BYTES:
        kept = kept[: len(kept) * _TEXT_BYTES // size]
    return kept.decode(errors="ignore")


def _escape_bytes(text: bytes) -> int:
    short = text.translate(None, b'"\\\n\r\t\b\f')
    return len(text) - len(short) + 5 * (len(short) - len(short.translate(None, bytes(range(32)))))


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _place(entry: TracebackType | None, program: Program) -> tuple[int, int]:
    """The line and column of the innermost frame in the step's own code."""
    innermost = None
    while entry:
        if entry.tb_frame.f_code.co_filename == FILENAME and entry.tb_lineno:
            innermost = entry
        entry = entry.tb_next
    if innermost is None:
        return 0, 0
    positions = innermost.tb_frame.f_code.co_positions()
    offset = next(islice(positions, max(innermost.tb_lasti, 0) // 2, None), (None,) * 4)[2]
    return innermost.tb_lineno, 0 if offset is None else program.source_column(innermost.tb_lineno, offset)
