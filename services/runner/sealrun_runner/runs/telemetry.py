"""What a run adds to the traces and metrics. Of its record, only constants and numbers are taken."""

from sealrun.runner.v1.outcome_pb2 import Status
from sealrun.runner.v1.run_service_pb2 import RunRecord
from sealrun.type.v1.code_pb2 import Dialect, Language
from sealrun_base import telemetry
from sealrun_base.telemetry import metrics

_NO_OUTCOME = {RunRecord.STATE_REFUSED: "refused", RunRecord.STATE_OUTCOME_UNKNOWN: "outcome_unknown"}


def _short(name: str) -> str:
    return name.partition("_")[2].lower()


def report_run(
    span: telemetry.Span, record: RunRecord, runtime: str, backend: str, wait: float | None
) -> None:
    """`wait` is None if the code never began."""
    outcome = record.outcome
    place = {"runtime": runtime, "backend": backend}
    status = _NO_OUTCOME.get(record.state) or _short(Status.Name(outcome.status))
    span.set(
        run_id=record.run_id,
        status=status,
        language=_short(Language.Name(record.language)),
        dialect=_short(Dialect.Name(record.dialect)),
        cpu_seconds=outcome.usage.cpu_time.ToMicroseconds() / 1e6,
        peak_memory_bytes=outcome.usage.peak_memory_bytes,
        **place,
    )
    telemetry.record(metrics.STEPS, 1, status=status, **place)
    if wait is not None:
        telemetry.record(metrics.STEP_WAIT, wait, **place)
        telemetry.record(metrics.STEP_DURATION, outcome.usage.wall_time.ToMicroseconds() / 1e6, **place)
