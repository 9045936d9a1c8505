"""Sends a step's result, which is what it returned, or else its last expression where that can be JSON."""

from ...messages import JobHeader
from ...python.results import ResultError, ResultWriter
from ...python.scalars import BYTES, is_a
from .reports import Reports

# People end a step with a huge table only to look at it, and writing that would take seconds each time.
_MAX_EXPRESSION_BYTES = 1024 * 1024
_MAX_EXPRESSION_CELLS = 20_000
_TABLES = (("numpy", "ndarray"), ("pandas", "DataFrame"), ("pandas", "Series"), ("pandas", "Index"))


def _send(value: object, writer: ResultWriter, reports: Reports) -> None:
    writer.write(value)
    if writer.first_non_finite:
        message = f"NaN and infinities became null, first at {writer.first_non_finite}."
        reports.warn("NON_FINITE_NUMBER", message)
    reports.result(writer.text, is_bytes=isinstance(value, BYTES))


def send_returned(value: object, header: JobHeader, reports: Reports) -> None:
    """Raises ResultError for a value that can't be the result."""
    _send(value, ResultWriter(header["result_bytes"], header["json_depth"]), reports)


def send_last_expression(value: object, header: JobHeader, reports: Reports) -> None:
    """It has been shown already, so one that can't be JSON is no fault."""
    is_table = any(is_a(value, module, name) for module, name in _TABLES)
    is_too_large = is_table and getattr(value, "size", 0) > _MAX_EXPRESSION_CELLS
    if not is_too_large:
        limit = min(header["result_bytes"], _MAX_EXPRESSION_BYTES)
        try:
            _send(value, ResultWriter(limit, header["json_depth"]), reports)
        except ResultError as error:
            is_too_large = error.reason == "RESULT_TOO_LARGE"
    if is_too_large:
        message = "The last expression is only shown, as it is large. To have it as the result, `return` it."
        reports.warn("RESULT_LEFT_OUT", message)
