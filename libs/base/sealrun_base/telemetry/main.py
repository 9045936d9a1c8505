"""Turns on the telemetry that is asked for."""

import contextlib
from collections.abc import Iterator, Mapping

from sealrun_base.errors import StartupError
from sealrun_base.telemetry.logs import configure_logging
from sealrun_base.telemetry.recorder import installed
from sealrun_base.telemetry.settings import OtelVariables, TelemetrySettings

__all__ = ["TelemetrySettings", "open_telemetry"]


@contextlib.contextmanager
def open_telemetry(
    settings: TelemetrySettings, service: str, host: str, log_level: str, environment: Mapping[str, str]
) -> Iterator[int | None]:
    """Yields the port of the metrics listener, if there is one."""
    as_json = settings.log_format == "json"
    port = settings.metrics_port
    configure_logging(service, log_level, as_json)
    variables = OtelVariables(environment)
    traces = variables.otlp_protocol("TRACES")
    metrics = variables.otlp_protocol("METRICS")
    if variables.sdk_disabled or not (traces or metrics or as_json or port is not None):
        yield None
        return

    from sealrun_base.telemetry.otel import OtelRecorder
    from sealrun_base.telemetry.providers import Providers

    with contextlib.ExitStack() as stack:
        try:
            providers = Providers(service, stack)
            tracer = providers.tracer(traces) if traces or as_json else None
            meter = providers.meter(metrics, host, port) if metrics or port is not None else None
        except (ValueError, OSError) as error:
            raise StartupError(f"An OTEL_ variable can't be used: {error}") from None
        stack.enter_context(installed(OtelRecorder(tracer, meter)))
        yield providers.metrics_port
