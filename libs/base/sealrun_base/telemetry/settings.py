"""What is to be recorded, by our own settings and by OpenTelemetry's standard variables."""

import logging
from collections.abc import Mapping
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


class OtelVariables:
    """The `OTEL_` variables that decide which exporters are loaded. The SDK reads the others itself."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self.sdk_disabled = self._variable("OTEL_SDK_DISABLED") == "true"

    def _variable(self, name: str) -> str:
        return self._environment.get(name, "").strip().lower()

    def _otlp(self, signal: Signal, name: str) -> str:
        for_signal = self._variable(f"OTEL_EXPORTER_OTLP_{signal}_{name}")
        return for_signal or self._variable(f"OTEL_EXPORTER_OTLP_{name}")

    def otlp_protocol(self, signal: Signal) -> Literal["grpc", "http"] | None:
        """How a signal is exported, if it is. The variables are often a whole cluster's, so none stops us."""
        named = {each.strip() for each in self._variable(f"OTEL_{signal}_EXPORTER").split(",")} - {""}
        if named - {"otlp", "none"}:
            advice = " For Prometheus, set SEALRUN_METRICS_PORT." if "prometheus" in named else ""
            _log.warning("OTEL_%s_EXPORTER: only `otlp` and `none` are supported.%s", signal, advice)
        is_wanted = "otlp" in named if named else bool(self._otlp(signal, "ENDPOINT"))
        if self.sdk_disabled or not is_wanted:
            return None
        protocol = self._otlp(signal, "PROTOCOL")
        if protocol not in ("", "grpc", "http/protobuf"):
            _log.warning("The OTLP protocol must be `grpc` or `http/protobuf`; using the latter.")
        return "grpc" if protocol == "grpc" else "http"
