"""Masks the strings and keys of valid JSON text, however they are escaped, and leaves the rest alone.

Each chunk is split at its quotes (see `jsontext.strings`), and the strings are unescaped and masked. A string
that goes on past its chunk gets a `MaskingStream` of its own. A string with no secret keeps its spelling.
"""

from collections.abc import AsyncIterator, Iterable, Iterator

from sealrun_runner.buffers.pacing import Pace
from sealrun_runner.jsontext.strings import Chunker, escape, restore, unescape
from sealrun_runner.masking.masker import Masker, MaskingStream

_NEVER_IN_UTF8 = b"\xff"  # So it can separate strings, and no match crosses it.
_SHORT_STRING_BYTES = 64  # Enough for a short secret with every character escaped.


class _JsonMasker:
    def __init__(self, masker: Masker, found: set[str]) -> None:
        self._masker = masker
        self._found = found
        self._chunker = Chunker()
        self._held = b""  # A string's opening, kept until it is too long to be a short secret.
        self._open_string: MaskingStream | None = None  # A string that began in an earlier chunk.
        # After a chunk with a secret, a quick look at the next would most likely be wasted.
        self._had_secret = False

    def feed(self, chunk: bytes, *, last: bool = False) -> bytes:
        text = self._held + self._chunker.feed(chunk, last=last)
        self._held = b""
        head = b""  # The rest of a string that began in an earlier chunk.
        tail = b""  # The start of one that ends in a later chunk.
        if self._open_string:
            content, quote, text = text.partition(b'"')
            head = escape(self._open_string.feed(unescape(content), last=bool(quote))) + quote
            if quote:
                self._open_string = None
        if text.count(b'"') % 2:
            text, _, content = text.rpartition(b'"')
            if len(content) < _SHORT_STRING_BYTES:
                self._held = b'"' + content
            else:
                self._open_string = MaskingStream(self._masker, self._found)
                tail = b'"' + escape(self._open_string.feed(unescape(content)))
        return head + self._whole_strings(text) + tail

    def _whole_strings(self, text: bytes) -> bytes:
        if not self._had_secret and not self._may_hold_secret(unescape(text)):
            return restore(text)
        parts = text.split(b'"')
        contents = list(set(parts[1::2]))
        masked = dict(zip(contents, self._strings(contents), strict=True))
        parts[1::2] = map(masked.__getitem__, parts[1::2])
        masked_text = b'"'.join(parts)
        self._had_secret = masked_text != restore(text)
        return masked_text

    def _may_hold_secret(self, plain: bytes) -> bool:
        if b'"0000000' in plain:  # A hex dump's first row is known only at the start of a line or a string.
            return True
        return bool(self._masker.find(plain)) or any(b'"%b"' % value in plain for value in self._masker.short)

    def _strings(self, contents: list[bytes]) -> Iterator[bytes]:
        """They are masked in one go, since a call to the masker costs as much as many short strings do."""
        plains = list(map(unescape, contents))
        together = MaskingStream(self._masker, self._found).feed(_NEVER_IN_UTF8.join(plains), last=True)
        for content, plain, masked in zip(contents, plains, together.split(_NEVER_IN_UTF8), strict=False):
            if secret := self._masker.short.get(plain):
                self._found.add(secret.name)
                yield escape(secret.label.encode())
            else:
                yield restore(content) if masked == plain else escape(masked)


async def mask_json_in_turns(
    chunks: Iterable[bytes], masker: Masker, found: set[str]
) -> AsyncIterator[bytes]:
    """The masked text, made in turns with other tasks. The names of its secrets are added to `found`."""
    stream = _JsonMasker(masker, found)
    pace = Pace()
    for chunk in chunks:
        async for masked in pace.map(stream.feed, chunk):
            yield masked
    yield stream.feed(b"", last=True)
