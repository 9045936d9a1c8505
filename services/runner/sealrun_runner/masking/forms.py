"""The byte strings to look for, in normal form, for one secret or one part of it.

`normal` undoes escapes in the output, but an encoding of the whole value can't be recognized and undone like
that. So the value is encoded here instead: in base64, in hex, as decimal bytes, in another case, and as
Python's `reprlib` abbreviates it.
"""

import base64
import re
from collections.abc import Iterator
from typing import NamedTuple

from sealrun_runner.masking.normal import FILLER, Decoded, squeeze
from sealrun_runner.masking.parts import MIN_LENGTH, RUN_LENGTH

_MIN_SQUEEZED = 4  # A form that squeezing leaves shorter than this would match ordinary text.
_MIN_RUN = 10  # The least that a run may be, however much of it is squeezed out.
# An index costs far more than its text, so in the encodings of a large value only longer runs are looked for.
_LARGE_BYTES = 4096
_LARGE_RUN = 128
_DECIMAL_RUN = 56  # About RUN_LENGTH bytes, with their commas.
_MIN_RESPELLED = 12  # A shorter value might spell an ordinary word in another case.
_REPRLIB_WHOLE = 28  # The longest string that `reprlib` shows whole.
_UUID = re.compile(rb"(\h{8})-?(\h{4})-?(\h{4})-?(\h{4})-?(\h{12})".replace(rb"\h", rb"[0-9a-fA-F]"))
_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_BLANKS = re.compile(rb"[ \t\r\n]+")
_FILLER_AS_ONE = bytes(byte in FILLER for byte in range(256))


class Form(NamedTuple):
    text: bytes
    run: int  # How many bytes of `text` in a row are a match: its length, if only the whole is one.
    gaps: int = 0  # How many stretches of white space were squeezed out of it.
    endings: tuple[bytes, ...] = ()  # What is masked with it if it follows, longest first.
    is_awaited: bool = True  # Whether a stream holds back what looks like its beginning.


def count_gaps(text: bytes) -> int:
    return len(_BLANKS.findall(text))


def _squeezed_run(data: bytes) -> int:
    """How little may be left of a run of RUN_LENGTH bytes when it is squeezed."""
    filler = data[:_LARGE_BYTES].translate(_FILLER_AS_ONE)
    windows = (
        filler.count(1, each.start(), each.start() + RUN_LENGTH) for each in re.finditer(b"\1", filler)
    )
    return max(_MIN_RUN, RUN_LENGTH - max(windows, default=0))


def _plain(data: bytes, in_runs: bool) -> Iterator[Form]:
    """The value itself, squeezed, and also decoded in case it looks as if it held escapes."""
    spellings = {data, data.replace(b" ", b"+")}  # A web form writes a space as a plus sign.
    for spelling in spellings | {Decoded(each).text for each in spellings}:
        text = squeeze(spelling)
        if text == spelling:
            if len(text) >= _MIN_SQUEEZED:
                yield Form(text, min(len(text), RUN_LENGTH) if in_runs else len(text))
        elif len(text) >= _MIN_SQUEEZED and (len(text) >= MIN_LENGTH or len(data.strip()) >= MIN_LENGTH):
            run = min(len(text), _squeezed_run(spelling)) if in_runs else len(text)
            yield Form(text, run, count_gaps(spelling))


def _base64(data: bytes) -> Iterator[tuple[bytes, tuple[bytes, ...]]]:
    """The value in base64, with its usual endings, at each of the three alignments.

    Inside a longer text the value may start at any byte of a group of three. The characters at its two ends
    then depend on its neighbours too, so they are left out.
    """
    for lead, first in enumerate((0, 2, 3)):
        aligned = bytes(lead) + data
        end = len(aligned) * 4 // 3
        encoded = base64.b64encode(aligned)
        after_echo = base64.b64encode(aligned + b"\n")[end:]
        text = encoded[first:end]
        endings = (after_echo, encoded[end:], encoded[end:].rstrip(b"="))
        yield text, endings
        if (url_safe := text.translate(_URL_SAFE)) != text:
            yield url_safe, endings


def _respelled(data: bytes) -> set[bytes]:
    """What a library makes of a value that it takes for a host name, a header's name, hex or a UUID."""
    spellings = [data]
    if uuid := _UUID.fullmatch(data):
        spellings += [b"".join(uuid.groups()), b"-".join(uuid.groups())]
    return {cased for each in spellings for cased in (each.lower(), each.upper())} - {data}


def _abbreviated(data: bytes) -> Iterator[Form]:
    """Python's `reprlib`, which asyncio and pytest use, keeps both ends, each too short to be a run."""
    if len(data) > _REPRLIB_WHOLE:
        text = squeeze(data[:12] + b"..." + data[-13:])
        yield Form(text, len(text), count_gaps(data))


def forms_of(value: str, *, in_runs: bool) -> Iterator[Form]:
    """With `in_runs`, any long run of the value is a match. Otherwise only the whole is."""
    data = value.encode(errors="replace")
    yield from _plain(data, in_runs)
    if not in_runs:
        base64_run = hex_run = 2 * len(data)
    elif len(data) > _LARGE_BYTES:
        base64_run = hex_run = _LARGE_RUN
    else:
        base64_run = RUN_LENGTH * 4 // 3 - 1
        hex_run = RUN_LENGTH * 2
    for text, endings in _base64(data):
        yield Form(text, min(len(text), base64_run), endings=endings)
    digits = data.hex().encode()
    for text in (digits, digits.upper()):
        yield Form(text, min(len(text), hex_run))
    if in_runs and len(data) <= _LARGE_BYTES:
        numbers = ",".join(map(str, data)).encode()  # As a Uint8Array or a Buffer's JSON shows it.
        yield Form(numbers, min(len(numbers), _DECIMAL_RUN), is_awaited=False)
        yield from _abbreviated(data)
        if len(data) >= _MIN_RESPELLED:
            for spelling in _respelled(data):
                yield from _plain(spelling, in_runs=False)


def is_lost_when_squeezed(value: str) -> bool:
    return len(squeeze(value.encode(errors="replace"))) < MIN_LENGTH


def literal_forms_of(value: str) -> Iterator[Form]:
    """For a value whose white space and quotes matter: at its ends, as line ends, or as most of it."""
    data = value.encode(errors="replace")
    if data.strip(FILLER) != data or b"\n" in data or is_lost_when_squeezed(value):
        yield Form(data, len(data))
