"""Gathers the charts, tables and other things that a step shows, masked and within limits."""

import re

from sealrun.runner.v1.outcome_pb2 import Display, DisplayFormat
from sealrun.runner.v1.value_pb2 import File
from sealrun_base.settings import MIB
from sealrun_runner.buffers.pacing import Pace
from sealrun_runner.buffers.spool import Spool, off_loop_if_large
from sealrun_runner.jsontext.check import BadJson, check_json_chunks
from sealrun_runner.masking.masker import MaskingStream
from sealrun_runner.masking.results import mask_json_in_turns
from sealrun_runner.model.job import Diagnostic
from sealrun_runner.output.context import OutputContext

MAX_DISPLAYS = 100
_MAX_FORMATS = 16
# With the result and the logs, an outcome must still fit gRPC's default limit of 4 MiB.
_INLINE_BYTES = MIB
_JSON_DEPTH = 200
_MEDIA_TYPE = re.compile(r"[a-z]{1,30}/[A-Za-z0-9][A-Za-z0-9.+_-]{0,99}")


def _is_json(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json"))


def _is_text(media_type: str) -> bool:
    return (
        media_type.startswith("text/")
        or media_type.endswith(("+xml", "/xml", "/javascript"))
        or _is_json(media_type)
    )


class Displays:
    """One run's displays. Formats are kept inline while there is room, and after that as stored files."""

    def __init__(self, output: OutputContext, max_bytes: int) -> None:
        self._masker = output.masker
        self._spools = output.spools
        self._writer = output.writer
        self._max_bytes = max_bytes
        self._total_bytes = 0
        self._inline_bytes = 0
        self.shown: list[Display] = []
        self.warning: Diagnostic | None = None

    async def add(
        self, media_type: str, content: bytes, *, starts_display: bool, is_result: bool = False
    ) -> None:
        """Add a format to the last display, or to a new one."""
        starts_display = starts_display or not self.shown
        if not self._has_room(len(content), starts_display):
            return
        # The step chooses the media type, so it is as little trusted as the content.
        if not _MEDIA_TYPE.fullmatch(media_type) or self._masker.text(media_type) != media_type:
            media_type = "text/plain"
        kept = self._spools.new(content)
        if self._masker and _is_text(media_type):
            kept = await self._masked(media_type, kept)
        display_format = await self._format(media_type, kept, len(self.shown) + starts_display)
        kept.clear()
        if starts_display:
            self.shown.append(Display(is_result=is_result))
        self.shown[-1].formats.append(display_format)

    def _has_room(self, size: int, starts_display: bool) -> bool:
        self._total_bytes += size
        if starts_display:
            is_too_many = len(self.shown) >= MAX_DISPLAYS
        else:
            is_too_many = len(self.shown[-1].formats) >= _MAX_FORMATS
        if is_too_many or self._total_bytes > self._max_bytes:
            message = (
                f"A step can show {MAX_DISPLAYS} displays of {_MAX_FORMATS} formats, in"
                f" {self._max_bytes:,} bytes. Later ones were left out; the step went on."
            )
            self.warning = Diagnostic("DISPLAYS_TRUNCATED", message)
        return self.warning is None

    async def _masked(self, media_type: str, text: Spool) -> Spool:
        masked = self._spools.new()
        if _is_json(media_type) and await off_loop_if_large(text.size, lambda: _is_valid_json(text)):
            await masked.fill(mask_json_in_turns(text.chunks(), self._masker, set()))
        else:
            stream = MaskingStream(self._masker)
            pace = Pace()
            for chunk in text.chunks():
                await masked.fill(pace.map(stream.feed, chunk))
            masked.write(stream.feed(b"", last=True))
        text.clear()
        return masked

    async def _format(self, media_type: str, content: Spool, number: int) -> DisplayFormat:
        if self._inline_bytes + content.size > _INLINE_BYTES:
            about = File(name=f"display-{number}", content_type=media_type)
            stored = await self._writer.put(content.stream(), about)
            return DisplayFormat(media_type=media_type, file=stored.as_value().file)
        self._inline_bytes += content.size
        if _is_text(media_type):
            return DisplayFormat(media_type=media_type, text=content.read().decode(errors="ignore"))
        return DisplayFormat(media_type=media_type, data=content.read())


def _is_valid_json(text: Spool) -> bool:
    try:
        check_json_chunks(text.chunks(), _JSON_DEPTH)
    except BadJson:
        return False
    return True
