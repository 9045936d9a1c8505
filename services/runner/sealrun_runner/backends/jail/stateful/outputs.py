"""Takes what a step left under `$STEP_OUT` out of a jail in which other processes go on running."""

import os
from collections.abc import AsyncIterator

from sealrun_base.errors import Aborted
from sealrun_guest import wire
from sealrun_guest.jail.stateful import orders
from sealrun_runner.backends.guest_channel import diagnostic_from
from sealrun_runner.backends.jail.stateful.errands import Errand, run_errand
from sealrun_runner.backends.jail.stateful.keeper import Keeper
from sealrun_runner.model.job import Diagnostic, Job, Sink


def _has_outputs(keeper: Keeper) -> bool:
    try:
        with os.scandir(keeper.jail.outputs) as entries:
            return any(entries)
    except OSError:
        return True


async def _chunks(errand: Errand, size: int) -> AsyncIterator[bytes]:
    while size:
        kind, data = await errand.frame()
        if kind != wire.PART or not 0 < len(data) <= size:
            raise errand.broken()
        size -= len(data)
        yield data


async def _receive(errand: Errand, job: Job, sink: Sink) -> Diagnostic | None:
    files_left = job.limits.output_files
    bytes_left = job.limits.output_bytes
    while True:
        kind, payload = await errand.frame()
        if kind == wire.DONE:
            return None
        if kind == wire.ERROR:
            return diagnostic_from(errand.fields(payload))
        if kind == wire.WARNING:
            sink.warn(diagnostic_from(errand.fields(payload)))
            continue
        file = errand.fields(payload, name=str, size=int, is_result=bool)
        if file["is_result"]:
            await sink.result_file(_chunks(errand, file["size"]))
            continue
        files_left -= 1
        bytes_left -= file["size"]
        if min(files_left, bytes_left, file["size"]) < 0:
            raise errand.broken()
        await sink.file(file["name"], file["size"], _chunks(errand, file["size"]))


async def collect_outputs(keeper: Keeper, job: Job, sink: Sink, *, discard: bool) -> Diagnostic | None:
    """Hand the files over or discard them, and leave the folder empty. Returns what kept them back."""
    collect_path = None if discard else job.collect_path
    if collect_path is None and not _has_outputs(keeper):
        return None
    order = orders.Collect(
        kind="collect",
        discard=discard,
        output_files=job.limits.output_files,
        output_bytes=job.limits.output_bytes,
        collect_path=collect_path,
    )
    try:
        async with run_errand(keeper, order) as errand:
            return await _receive(errand, job, sink)
    except Aborted as error:
        return Diagnostic("OUTPUT_NOT_FOUND", f"The step's files couldn't be collected. {error.message}")
