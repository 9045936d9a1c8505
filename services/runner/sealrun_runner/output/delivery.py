"""Gives a step's result to its caller: in the outcome, as chunks, or as a stored value, file or table."""

import os

from sealrun.runner.v1.outcome_pb2 import Outcome
from sealrun.runner.v1.runner_pb2 import ExecuteResponse
from sealrun.runner.v1.value_pb2 import File
from sealrun_base.settings import MIB
from sealrun_runner.buffers.spool import Spool, Spools
from sealrun_runner.masking.masker import Masker
from sealrun_runner.masking.results import mask_json_in_turns
from sealrun_runner.model.events import Emit
from sealrun_runner.model.job import Diagnostic, StepFailed
from sealrun_runner.model.step import Step
from sealrun_runner.output.writer import RunWriter
from sealrun_runner.settings import RunnerSettings
from sealrun_runner.values.formats import contradicts_extension
from sealrun_runner.values.rows import WrongShape
from sealrun_runner.values.transformer import Transformer
from sealrun_runner.values.transforms import TooLarge, Transform

_INLINE_BYTES = MIB


class Delivery:
    def __init__(self, transformer: Transformer, settings: RunnerSettings) -> None:
        self._transformer, self._settings = transformer, settings

    async def deliver(
        self,
        writer: RunWriter,
        step: Step,
        result: Spool,
        masker: Masker,
        spools: Spools,
        outcome: Outcome,
        emit: Emit,
        *,
        is_bytes: bool,
    ) -> None:
        """With `is_bytes`, the result is a string that holds bytes in base64."""
        if is_bytes and step.message.output_path:
            # A file keeps its bytes, so there is nothing to mask.
            await self._write_out(writer, step, result, spools, outcome, is_bytes=True)
            return
        masked: Spool | None = None
        if masker:
            copy, found = spools.new(), set[str]()
            await copy.fill(mask_json_in_turns(result.chunks(), masker, found))
            if found and step.is_script:
                result = copy
            elif found:
                masked = copy
                outcome.secrets_in_result.extend(sorted(found - {""}))
        message = step.message
        if message.output_path or message.output_table:
            await self._write_out(writer, step, result, spools, outcome, is_bytes=False)
        elif message.store_result:
            outcome.result.CopyFrom((await writer.put(result.stream())).as_value())
            if masked is not None:
                outcome.masked_result.CopyFrom((await writer.put(masked.stream())).as_value())
        elif result.size + (masked.size if masked else 0) <= _INLINE_BYTES:
            outcome.result.json = result.read().decode()
            if masked is not None:
                outcome.masked_result.json = masked.read().decode()
        else:
            await writer.remember_secrets()  # `Run` stores these chunks.
            for chunk in result.chunks():
                await emit(ExecuteResponse(result_chunk=chunk))
            for chunk in masked.chunks() if masked else ():
                await emit(ExecuteResponse(masked_result_chunk=chunk))

    async def _write_out(
        self,
        writer: RunWriter,
        step: Step,
        result: Spool,
        spools: Spools,
        outcome: Outcome,
        *,
        is_bytes: bool,
    ) -> None:
        """Both forms are made before either is stored, and the table goes last: a failure leaves it."""
        path, table = step.message.output_path, step.message.output_table
        extension = os.path.splitext(path)[1].lower()
        content, rows = spools.new(), spools.new()
        if path:
            as_file = Transform("bytes") if is_bytes else Transform("file", extension=extension)
            await self._convert(writer.tenant, result, as_file, content, "output_path")
        if table:
            await self._convert(writer.tenant, result, Transform("rows"), rows, "output_table")
        if path:
            about = File(name=path)
            if contradicts_extension(next(content.chunks(size=16), b""), extension):
                about.content_type = "application/octet-stream"
            outcome.result.CopyFrom((await writer.put(content.stream(), about)).as_value())
        if table:
            replaced = await writer.replace_table(table, rows.stream())
            if not path:
                outcome.result.table.CopyFrom(replaced)

    async def _convert(self, tenant: str, result: Spool, how: Transform, target: Spool, field: str) -> None:
        try:
            await self._transformer.apply(tenant, result, [how], target, self._settings.max_stored_bytes)
        except WrongShape as error:
            raise StepFailed(
                Diagnostic("WRONG_RESULT_SHAPE", f"For `{field}`, the result {error}.")
            ) from None
        except TooLarge:
            raise StepFailed(
                Diagnostic("RESULT_TOO_LARGE", f"The result is too large for `{field}`.")
            ) from None
