"""Takes all that a step puts out: its logs go on to the client, its files to the store."""

import os
from collections.abc import AsyncIterator

from sealrun.runner.v1.outcome_pb2 import OutputFile
from sealrun.runner.v1.value_pb2 import File, Value
from sealrun_runner.buffers.pacing import Pace
from sealrun_runner.buffers.spool import Spool, Spools
from sealrun_runner.masking.masker import Masker
from sealrun_runner.model.job import Diagnostic, Job, Runtime, StepFailed
from sealrun_runner.output.displays import Displays
from sealrun_runner.output.logs import Logs
from sealrun_runner.output.result_lines import ResultLine, result_reader
from sealrun_runner.output.writer import RunWriter

MAX_WARNINGS = 100


def result_too_large(limit: int) -> StepFailed:
    message = f"The result is over the limit of {limit:,} bytes. Write it to a file under $STEP_OUT instead."
    return StepFailed(Diagnostic("RESULT_TOO_LARGE", message))


class OutputCollector:
    def __init__(self, job: Job, logs: Logs, masker: Masker, spools: Spools, writer: RunWriter) -> None:
        self._job, self._logs, self._masker, self._spools, self._writer = job, logs, masker, spools, writer
        self.from_channel = spools.new()
        self.from_file: Spool | None = None
        self.from_line: ResultLine | None = None
        if job.runtime is Runtime.SHELL:
            self.from_line = result_reader(job, spools)
        self._pace = Pace()
        self.channel_holds_bytes = False
        self.displays = Displays(masker, spools, writer, job.limits.output_bytes)
        self.files: list[OutputFile] = []
        self.warnings: list[Diagnostic] = []

    async def stdout(self, data: bytes) -> None:
        if self.from_line is None:
            await self._logs.write("stdout", data)
            return
        async for log in self._pace.map(self.from_line.feed, data):
            await self._logs.write("stdout", log)

    async def stderr(self, data: bytes) -> None:
        await self._logs.write("stderr", data)

    async def finish(self) -> None:
        if self.from_line:
            await self._logs.write("stdout", self.from_line.feed(b"", last=True))
        await self._logs.finish()
        if self.displays.warning is not None:
            self.warnings.insert(0, self.displays.warning)

    def _add(self, spool: Spool, data: bytes) -> None:
        if spool.size + len(data) > self._job.limits.result_bytes:
            raise result_too_large(self._job.limits.result_bytes)
        spool.write(data)

    async def result(self, data: bytes) -> None:
        self._add(self.from_channel, data)

    def result_is_bytes(self) -> None:
        self.channel_holds_bytes = True

    async def display(self, media_type: str, content: bytes, *, starts_display: bool) -> None:
        await self.displays.add(media_type, content, starts_display=starts_display)

    async def result_file(self, chunks: AsyncIterator[bytes]) -> None:
        spool = self.from_file = self._spools.new()
        async for chunk in chunks:
            self._add(spool, chunk if spool.size else chunk.removeprefix(b"\xef\xbb\xbf"))

    async def file(self, name: str, size: int, chunks: AsyncIterator[bytes]) -> None:
        name = self._unused(self._masker.text(name))  # Unlike its content, a name is kept in records.
        file = (await self._writer.put(chunks, File(name=name.rpartition("/")[2]))).as_value().file
        self.files.append(OutputFile(name=name, size_bytes=file.size_bytes, value=Value(file=file)))

    def _unused(self, name: str) -> str:
        """Clients go by name, so of two files with one name they would lose one."""
        taken, (stem, extension), count = {each.name for each in self.files}, os.path.splitext(name), 1
        while name in taken:
            count += 1
            name = f"{stem} ({count}){extension}"
        return name

    def warn(self, warning: Diagnostic) -> None:
        if len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(warning)
