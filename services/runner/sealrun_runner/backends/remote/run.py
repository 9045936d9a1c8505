"""One job on one machine, from its upload to its ending. It trusts nothing that the machine sends."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated, Any, TypeVar

import msgspec

from sealrun_base.errors import FailedPrecondition
from sealrun_guest.remote import protocol
from sealrun_runner.backends.guest_channel import GuestChannel, diagnostic_from, job_parts
from sealrun_runner.backends.remote.image import MachineImage
from sealrun_runner.backends.remote.launcher_channel import LauncherChannel
from sealrun_runner.model.job import Content, Diagnostic, ExitReport, Job, Sink, Stop
from sealrun_sandbox.jail.seccomp import MACHINES, Seccomp, compile_filter
from sealrun_sandbox.providers.failures import ProviderFailure

T = TypeVar("T")
_Size = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]

_GRACE_SECONDS = 120  # For the launcher's own work, before and after the step.


class _Output(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(max_length=1024)]
    size: _Size
    is_result: bool


class _Report(msgspec.Struct):
    """A `protocol.Report`, with the bounds that an honest one keeps to."""

    code: Annotated[int, msgspec.Meta(ge=-127, le=255)]  # Below zero, a signal.
    signal: Annotated[str, msgspec.Meta(pattern="^(SIG[A-Z0-9]{1,10})?$")]
    breach: str
    wall_seconds: _Seconds
    cpu_seconds: _Seconds
    peak_memory_bytes: _Size
    files: list[_Output]
    warnings: Annotated[list[dict[str, Any]], msgspec.Meta(max_length=100)] = []
    refusal: dict[str, Any] | None = None
    place: dict[str, Any] = {}


class _Unfit(msgspec.Struct):
    reason: Annotated[str, msgspec.Meta(pattern="^(BUILD_FAILED|IMAGE_UNFIT)$")]
    message: Annotated[str, msgspec.Meta(max_length=4000)]


def _plan(job: Job, image: MachineImage) -> protocol.Plan:
    limits = job.limits
    layout = image.layout
    search_paths = {"PYTHONPATH": layout.python_paths, "NODE_PATH": layout.node_paths}
    return {
        "runtime": job.runtime,
        "timeout": limits.timeout,
        "memory_bytes": limits.memory_bytes,
        "cpus": limits.cpus,
        "processes": limits.processes,
        "disk_bytes": limits.disk_bytes,
        "output_files": limits.output_files,
        "output_bytes": limits.output_bytes,
        "collect_path": job.collect_path,
        "time_zone": job.time_zone,
        "bin_paths": list(layout.bin_paths),
        "environment": {name: ":".join(folders) for name, folders in search_paths.items() if folders},
        "seccomp": {each: compile_filter(Seccomp.STEP_WITHOUT_CGROUP, each).hex() for each in MACHINES},
        "setup": image.setup,
        "setup_seconds": image.setup_seconds,
    }


class RemoteRun:
    """`close` must follow."""

    def __init__(self, launcher: LauncherChannel, job: Job, image: MachineImage, sink: Sink) -> None:
        self._launcher = launcher
        self._job = job
        self._image = image
        self._sink = sink
        self._guest = GuestChannel(job, sink, self._answer)
        self._report: _Report | None = None
        self._bytes_to_come = 0  # This counts down the files in the report.
        self._has_ended = False
        self.started = False

    async def run(self) -> ExitReport:
        await self._upload()
        self.started = True
        self._launcher.start()
        readers = {
            protocol.STDOUT: self._sink.stdout,
            protocol.STDERR: self._sink.stderr,
            protocol.CHANNEL: self._guest.feed,
        }
        while self._report is None:
            kind, payload = await self._receive()
            if kind in readers:
                await readers[kind](payload)
        ending = await self._exit_report(self._report)
        await self._skip_the_rest()
        return ending

    async def _upload(self) -> None:
        await self._launcher.upload_guest()
        await self._launcher.put(protocol.PLAN, json.dumps(_plan(self._job, self._image)).encode())
        for file in self._job.files:
            await self._launcher.put(protocol.INPUT, file.name.encode())
            await self._put(protocol.DATA, file.content)
        for part in job_parts(self._job):
            await self._put(protocol.CHANNEL, part)
        await self._launcher.flush()

    async def _put(self, kind: bytes, content: Content) -> None:
        if isinstance(content, bytes):
            await self._launcher.put(kind, content)
        else:
            async for chunk in content():
                await self._launcher.put(kind, chunk)

    async def _answer(self, frames: bytes) -> None:
        try:
            await self._launcher.put(protocol.CHANNEL, frames)
            await self._launcher.flush()
        except ProviderFailure as failure:  # Or the step would wait, and seem to have timed out.
            self._launcher.fail(failure)
            raise ConnectionError from None

    def _decode(self, payload: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(payload, type=kind)
        except (msgspec.MsgspecError, RecursionError):
            raise self._launcher.lost("it sent a malformed report") from None

    async def _receive(self) -> tuple[bytes, bytes]:
        if self._launcher.waited > self._job.limits.timeout + self._image.setup_seconds + _GRACE_SECONDS:
            raise self._launcher.lost("it didn't end the step at its time limit")
        kind, payload = await self._launcher.receive()
        if kind == protocol.UNFIT:
            unfit = self._decode(payload, _Unfit)
            self._has_ended = True
            raise FailedPrecondition(unfit.reason, unfit.message)
        if kind == protocol.REPORT and self._report is None:
            self._report = self._decode(payload, _Report)
            self._has_ended = True
            self._bytes_to_come = sum(each.size for each in self._report.files)
        elif kind == protocol.DATA:
            self._bytes_to_come -= len(payload)
        return kind, payload

    async def _exit_report(self, report: _Report) -> ExitReport:
        code = report.code
        error = self._guest.error
        ending = ExitReport(
            exit_code=code if code >= 0 else 128 - code,
            signal=(report.signal or f"SIG{-code}") if code < 0 else "",
            error=error,
            place=diagnostic_from(report.place),
            wall_seconds=report.wall_seconds,
            cpu_seconds=report.cpu_seconds,
            peak_memory_bytes=report.peak_memory_bytes,
        )
        if report.breach == "memory":
            return replace(ending, stop=Stop.OUT_OF_MEMORY, error=None)
        if report.breach == "time":
            return ending.timed_out(error)
        if report.breach:
            message = f"The step's files are over its disk limit of {self._job.limits.disk_bytes:,} bytes."
            return replace(ending, error=Diagnostic("DISK_LIMIT", message))
        if report.refusal is not None and error is None and not code:
            return replace(ending, error=diagnostic_from(report.refusal))
        await self._hand_over_files(report)
        return ending

    async def _hand_over_files(self, report: _Report) -> None:
        limits = self._job.limits
        files = [each for each in report.files if not each.is_result]
        if (
            len(files) > limits.output_files
            or len(report.files) > len(files) + 1
            or sum(each.size for each in files) > limits.output_bytes
            or any(not each.name.isprintable() or {"", ".."} & set(each.name.split("/")) for each in files)
        ):
            raise self._launcher.lost("it listed files that no step may return")
        for warning in report.warnings:
            self._sink.warn(diagnostic_from(warning))
        for file in report.files:
            chunks = self._chunks(self._bytes_to_come - file.size)
            if file.is_result:
                await self._sink.result_file(chunks)
            else:
                await self._sink.file(file.name, file.size, chunks)
            async for _ in chunks:  # Skip what the sink had no use for.
                pass

    async def _chunks(self, until: int) -> AsyncIterator[bytes]:
        while self._bytes_to_come > until:
            kind, payload = await self._receive()
            if self._bytes_to_come < until:
                raise self._launcher.lost("it sent more of a file than it had listed")
            if kind == protocol.DATA:
                yield payload

    async def _skip_the_rest(self) -> None:
        while not self._has_ended or self._bytes_to_come > 0:
            await self._receive()

    async def stop(self, patience: float) -> bool:
        """End the step but keep the machine. Returns whether all its processes are known to be gone."""
        if not self.started:
            return True
        with contextlib.suppress(ProviderFailure, FailedPrecondition, TimeoutError):
            async with asyncio.timeout(patience):
                if not self._has_ended:
                    await self._launcher.stop()
                await self._skip_the_rest()
        return self._has_ended and self._bytes_to_come <= 0

    async def close(self) -> None:
        try:
            await self._guest.close()
        finally:
            await self._launcher.close()
