"""Traces and metrics, as the services see them. Until `main.open_telemetry` turns them on, each call
here does nothing and OpenTelemetry isn't imported.

Attributes and labels are ids, numbers and our own constants. Never pass a message, or anything of a request.
"""

from sealrun_base.telemetry.recorder import (
    Span,
    is_measuring,
    is_on,
    observing,
    record,
    rpc_span,
    span,
    traceparent,
)

__all__ = ["Span", "is_measuring", "is_on", "observing", "record", "rpc_span", "span", "traceparent"]
