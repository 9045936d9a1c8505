"""Describes an exception that ended the step."""

import os
import sys
import traceback
from itertools import islice
from types import CodeType, FrameType, TracebackType

from ..messages import Diagnostic
from .hints import hint
from .program import FILENAME, Program

_GUEST = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Two texts of this many bytes of JSON fit in a frame.
_TEXT_BYTES = 450_000
_MAX_FRAMES = 50
_NEWEST_PYTHON = (3, 14)


def describe(error: BaseException, program: Program, *, compiling: bool = False) -> Diagnostic:
    entry = _innermost(error.__traceback__, program.filename)
    line = column = 0
    if entry:
        line, column = _place(entry.tb_frame.f_code, entry.tb_lineno, entry.tb_lasti, program)
    reason = "UNCAUGHT_EXCEPTION"
    message = _message(error)
    if isinstance(error, MemoryError):
        reason = "OUT_OF_MEMORY"
        message = message or "The step ran out of memory."
    elif compiling:
        reason = "SYNTAX_ERROR"
        if isinstance(error, SyntaxError):
            message = error.msg
            if sys.version_info < _NEWEST_PYTHON:  # The compiler has let through the syntax of any version.
                running = f"{sys.version_info.major}.{sys.version_info.minor}"
                message += f". This is Python {running}; newer syntax needs the step's `runtime_version`."
            line = error.lineno or 0
            column = error.offset or 0
    elif advice := hint(error, entry, program):
        message = f"{message.removesuffix('.')}. {advice}"
    line, column = program.position(line, column)
    return Diagnostic(
        reason=reason,
        type=type(error).__name__[:1000],
        message=cut(program.as_written(message or type(error).__name__)),
        line=line,
        column=column,
        stack=cut(stack(error, program)),
    )


def describe_timeout(frames: list[FrameType], program: Program) -> Diagnostic:
    """Where the code is at its deadline. Some of `frames`, outermost first, are the step's own."""
    program.publish_lines()
    own = [frame for frame in frames if frame.f_code.co_filename == FILENAME]
    line, column = _place(own[-1].f_code, own[-1].f_lineno or 0, own[-1].f_lasti, program)
    line, column = program.position(line, column)
    # Libraries' frames are left out, because there is no time to read their files.
    summary = traceback.StackSummary.extract((frame, frame.f_lineno) for frame in own[-_MAX_FRAMES:])
    text = "Traceback (most recent call last):\n" + "".join(summary.format())
    return Diagnostic(
        reason="TIMED_OUT", message="", line=line, column=column, stack=cut(program.as_written(text))
    )


def stack(error: BaseException, program: Program) -> str:
    program.publish_lines()  # The step may have cleared the cache.
    try:
        summary = traceback.TracebackException.from_exception(error)
        files = [frame.filename for frame in summary.stack]
        if program.filename in files:  # What comes before only ran the code, as the event loop does.
            del summary.stack[: files.index(program.filename)]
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


def _innermost(entry: TracebackType | None, filename: str) -> TracebackType | None:
    """The innermost entry that is in the step's own code."""
    innermost = None
    while entry:
        if entry.tb_frame.f_code.co_filename == filename and entry.tb_lineno:
            innermost = entry
        entry = entry.tb_next
    return innermost


def _place(code: CodeType, line: int, instruction: int, program: Program) -> tuple[int, int]:
    # Each instruction takes two bytes, and has a position of (line, end line, column, end column).
    position = next(islice(code.co_positions(), max(instruction, 0) // 2, None), None)
    offset = position[2] if position else None
    return line, 0 if offset is None else program.source_column(line, offset)
