"""Decides which text is a step's result, and makes sure that it is JSON.

$STEP_OUT/result.json comes first, then a Bash step's result line, then what the guest sent over its channel.
A step that gives none of them has the result null.
"""

import codecs
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from sealrun_base.settings import KIB, MIB
from sealrun_runner.buffers.spool import CHUNK_BYTES, Spool, off_loop_if_large
from sealrun_runner.jsontext.check import BadJson, TooDeep, check_json, check_json_chunks
from sealrun_runner.model.job import Diagnostic, Limits, StepFailed
from sealrun_runner.output.collector import OutputCollector, result_too_large
from sealrun_runner.output.result_lines import MarkerLine, ResultLine

_MAX_MENDED_BYTES = 16 * MIB
_STRING_OR_NON_FINITE = re.compile(rb'("[^"\\]*+(?:\\.[^"\\]*+)*+"?)|NaN|-?Infinity')
_IGNORED_MARKER = Diagnostic(
    "RESULT_MARKER_IGNORED",
    "The output ends with __SIM_RESULT__= in the middle of a line. An earlier line gave the result, so this "
    "was taken for data. To make it the result, print a line end before it.",
)
_JSON_OVER_LINES = Diagnostic(
    "RESULT_NOT_ON_ONE_LINE",
    "The output seems to end in JSON of several lines, but a script's result is its last line, so it is "
    "null. Print it on one line, as `jq -c` does, or write it to $STEP_OUT/result.json.",
)


class Result(NamedTuple):
    text: Spool  # Valid JSON.
    is_bytes: bool  # Whether the step returned bytes, which `text` holds as a string of base64.


def _check(text: Spool, limits: Limits) -> None:
    if text.size <= CHUNK_BYTES:
        check_json(text.read(), limits.json_depth)
    else:
        check_json_chunks(text.chunks(), limits.json_depth)


def _as_string(text: Spool) -> Iterator[bytes]:
    """Spell a line of text as a JSON string, without the carriage return that may end it."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    last_byte = b"".join(text.chunks(max(0, text.size - 1)))
    end = text.size - 1 if last_byte == b"\r" else text.size
    yield b'"'
    for chunk in text.chunks(0, end):
        yield json.dumps(decoder.decode(chunk), ensure_ascii=False)[1:-1].encode()
    yield b'%b"' % decoder.decode(b"", final=True).encode()


def _from_line(line: ResultLine, collector: OutputCollector) -> Spool:
    """A line that isn't JSON is a string after the marker, and null as a script's last line."""
    if line.text.size > collector.limits.result_bytes:
        raise result_too_large(collector.limits.result_bytes)
    if line.is_in_doubt:
        collector.warn(_IGNORED_MARKER)
    try:
        _check(line.text, collector.limits)
    except TooDeep:
        raise
    except BadJson:
        if not isinstance(line, MarkerLine):
            if line.text.size < KIB and line.text.read().strip() in (b"}", b"]", b"}]", b"]}"):
                collector.warn(_JSON_OVER_LINES)
            return collector.spools.new(b"null")
        string = collector.spools.new()
        string.write_all(_as_string(line.text))
        return string
    return line.text


def _from_file(text: Spool, collector: OutputCollector) -> Spool:
    try:
        _check(text, collector.limits)
    except BadJson:
        if text.size > _MAX_MENDED_BYTES:
            raise
        # Python's `json.dump` writes NaN and Infinity by default, though JSON has neither.
        text = collector.spools.new(_STRING_OR_NON_FINITE.sub(lambda match: match[1] or b"null", text.read()))
        _check(text, collector.limits)
        collector.warn(Diagnostic("NON_FINITE_NUMBER", "NaN and infinities in result.json became null."))
    return text


def _choose(collector: OutputCollector) -> Spool:
    try:
        if collector.from_file is not None:
            return _from_file(collector.from_file, collector)
        if collector.from_line is not None and collector.from_line.found:
            return _from_line(collector.from_line, collector)
        if not collector.from_channel.size:
            return collector.spools.new(b"null")
        _check(collector.from_channel, collector.limits)
        return collector.from_channel
    except BadJson as error:
        what = "The result" if collector.from_file is None else "$STEP_OUT/result.json"
        reason = "RESULT_TOO_DEEP" if isinstance(error, TooDeep) else "INVALID_RESULT"
        raise StepFailed(Diagnostic(reason, f"{what} {error}.")) from None


async def choose_result(collector: OutputCollector) -> Result:
    """Raises StepFailed if the result is too large, too deep or not JSON."""
    size = collector.from_channel.size
    if collector.from_file is not None:
        size += collector.from_file.size
    if collector.from_line is not None:
        size += collector.from_line.text.size
    text = await off_loop_if_large(size, lambda: _choose(collector))
    return Result(text, is_bytes=collector.channel_holds_bytes and text is collector.from_channel)
