"""What is to be recorded, by our own settings and by OpenTelemetry's standard variables."""

import logging
import os
from typing import Literal

from pydantic import Field

from sealrun_base.settings import Settings

Signal = Literal["TRACES", "METRICS"]

_log = logging.getLogger(__name__)


class TelemetrySettings(Settings):
    metrics_port: int | None = Field(
        default=None,
        ge=0,
        le=65535,
        description="Serve Prometheus metrics at `/metrics` on this port, with no TLS and no token.",
    )
    log_format: Literal["text", "json"] = Field(
        default="text", description="`json` writes one object a line, with the trace's id."
    )


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _otlp(signal: Signal, name: str) -> str:
    return _variable(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or _variable(f"OTEL_EXPORTER_OTLP_{name}")


def sdk_disabled() -> bool:
    return _variable("OTEL_SDK_DISABLED") == "true"


def otlp_protocol(signal: Signal) -> Literal["grpc", "http"] | None:
    """How a signal is exported, if it is. The variables are often a whole cluster's, so none stops us."""
    named = {each.strip() for each in _variable(f"OTEL_{signal}_EXPORTER").split(",")} - {""}
    if named - {"otlp", "none"}:
        advice = " For Prometheus, set SEALRUN_METRICS_PORT." if "prometheus" in named else ""
        _log.warning("OTEL_%s_EXPORTER: only `otlp` and `none` are supported.%s", signal, advice)
    if sdk_disabled() or not ("otlp" in named if named else _otlp(signal, "ENDPOINT")):
        return None
    protocol = _otlp(signal, "PROTOCOL")
    if protocol not in ("", "grpc", "http/protobuf"):
        _log.warning("The OTLP protocol must be `grpc` or `http/protobuf`; using the latter.")
    return "grpc" if protocol == "grpc" else "http"
