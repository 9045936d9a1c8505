"""V8, as the judge of syntax. It parses a step's code, and never runs it."""

import atexit
import functools
import json
import re

from py_mini_racer import JSEvalException, MiniRacer

from sealrun_compiler.javascript.drafts import CodeError, code_points

# mini-racer tells the place only by quoting the line, with a caret below it.
_REPORT = re.compile(r"[^\n]*?:(\d+): (\w+): (.*?)\n[^\n]*\n( *)\^*\n\n\2: ", re.DOTALL)
_LINE_END = re.compile("\r\n|[\n\r\u2028\u2029]")
_LINES_ABOVE_BODY = 2  # The function constructor writes its own heading there.
_CLEARER = {
    "Cannot use import statement outside a module": "This import is malformed, or not at the top level",
    "Unexpected token 'export'": "This export is malformed, or not at the top level",
}


@functools.cache
def isolate() -> MiniRacer:
    racer = MiniRacer()
    atexit.register(racer.close)
    return racer


def _error_in(body: str) -> CodeError | None:
    try:
        # Unlike a wrapper of ours, the constructor refuses a body that closes its function early.
        isolate().eval(f"void (async () => {{}}).constructor({json.dumps(body)})")
    except JSEvalException as error:
        if "RangeError: Maximum call stack" in str(error).partition("\n")[0]:
            raise RecursionError from None
        if not (report := _REPORT.match(str(error))):
            return CodeError("Invalid syntax", 0)
        starts = [0, *(match.end() for match in _LINE_END.finditer(body))]
        line = int(report[1]) - _LINES_ABOVE_BODY
        if line > len(starts):
            return CodeError("Unexpected end of input", len(body))
        start = starts[line - 1] if line > 0 else 0
        return CodeError(
            _CLEARER.get(report[3], report[3]), start + code_points(body[start:], len(report[4]))
        )
    return None


def check_syntax(body: str) -> None:
    """Raise CodeError unless this is the body of an async function."""
    if not (error := _error_in(body)):
        return
    # A brace too many ends the function, so V8 stumbles only on what follows.
    brace = body.rfind("}", 0, error.offset)
    if brace >= 0 and not _error_in(body[:brace]) and _error_in(body[: brace + 1]):
        raise CodeError("Unexpected token '}'", brace)
    raise error
