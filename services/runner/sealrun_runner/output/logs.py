"""Turns a step's raw output into log events: masked, in whole characters, and within the limit."""

import codecs
from collections.abc import Callable
from typing import Literal

from sealrun.runner.v1.runner_pb2 import ExecuteResponse
from sealrun_runner.buffers.pacing import Pace
from sealrun_runner.masking.masker import Masker, MaskingStream
from sealrun_runner.model.events import Emit

Stream = Literal["stdout", "stderr"]

_TAIL_CHARACTERS = 2000


class Logs:
    def __init__(self, emit: Emit, masker: Masker, limit: int, reword: Callable[[str], str] = str) -> None:
        """`reword` is for stderr, where an interpreter complains of the compiled program."""
        self._reword = reword
        self._emit = emit
        self._masker = masker
        self._bytes_left = limit
        self._streams: dict[Stream, tuple[MaskingStream, codecs.IncrementalDecoder]] = {}
        self._pace = Pace()
        self.truncated = False
        self.tails: dict[Stream, str] = {"stdout": "", "stderr": ""}

    async def write(self, stream: Stream, data: bytes) -> None:
        if self.truncated:
            return
        async for text in self._pace.map(lambda piece: self._text(stream, piece, last=False), data):
            await self._send(stream, text)

    async def finish(self) -> None:
        for stream in self._streams:
            await self._send(stream, self._text(stream, b"", last=True))

    def _text(self, stream: Stream, data: bytes, *, last: bool) -> str:
        if self.truncated:
            return ""
        if stream not in self._streams:
            self._streams[stream] = (
                MaskingStream(self._masker),
                codecs.getincrementaldecoder("utf-8")("replace"),
            )
        masking, decoder = self._streams[stream]
        # Cut only after masking: half a secret can't be recognized.
        data = masking.feed(data, last=last) if self._masker else data
        self.truncated = len(data) > self._bytes_left
        data = data[: self._bytes_left]
        self._bytes_left -= len(data)
        text = decoder.decode(data, final=last and not self.truncated)
        return self._reword(text) if stream == "stderr" else text

    async def _send(self, stream: Stream, text: str) -> None:
        if text:
            self.tails[stream] = (self.tails[stream] + text[-_TAIL_CHARACTERS:])[-_TAIL_CHARACTERS:]
            await self._emit(
                ExecuteResponse(stdout=text) if stream == "stdout" else ExecuteResponse(stderr=text)
            )
