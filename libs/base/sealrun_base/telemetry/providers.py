"""Sets up OpenTelemetry's SDK. Each exporter is imported only if it is used."""

import contextlib
import importlib
import importlib.metadata
import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from opentelemetry.metrics import Meter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.trace import Tracer

from sealrun_base.errors import StartupError

_FLUSH_SECONDS = 3
_SCRAPE_SECONDS = 10
_log = logging.getLogger(__name__)


def _exporters(protocol: str, module: str) -> Any:
    return importlib.import_module(f"opentelemetry.exporter.otlp.proto.{protocol}.{module}")


class Providers:
    def __init__(self, service: str, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._version = importlib.metadata.version("sealrun")
        ours = {
            "service.name": service,
            "service.version": self._version,
            "service.instance.id": str(uuid.uuid4()),
        }
        self._resource = Resource.create(ours).merge(OTELResourceDetector().detect())
        self._shutdowns: list[Callable[[], object]] = []
        self.metrics_port: int | None = None
        stack.callback(self._flush)

    def tracer(self, protocol: str | None) -> Tracer:
        """With no protocol, it only carries ids to the log and to the other services."""
        from opentelemetry.sdk.trace import TracerProvider, sampling
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        sampler = None if protocol else sampling.DEFAULT_OFF
        provider = TracerProvider(sampler, self._resource, shutdown_on_exit=False)
        if protocol:
            exporter = _exporters(protocol, "trace_exporter").OTLPSpanExporter()
            provider.add_span_processor(BatchSpanProcessor(exporter))
            self._shutdowns.append(provider.shutdown)
        return provider.get_tracer("sealrun", self._version)

    def meter(self, protocol: str | None, host: str, port: int | None) -> Meter:
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader

        readers: list[MetricReader] = []
        if protocol:
            exporter = _exporters(protocol, "metric_exporter").OTLPMetricExporter()
            readers.append(PeriodicExportingMetricReader(exporter))
        if port is not None:
            from opentelemetry.exporter.prometheus import PrometheusMetricReader

            readers.append(PrometheusMetricReader())
        provider = MeterProvider(readers, self._resource, shutdown_on_exit=False)
        self._shutdowns.append(provider.shutdown)
        if port is not None:
            self.metrics_port = self._stack.enter_context(_serving_metrics(host, port))
        return provider.get_meter("sealrun", self._version)

    def _flush(self) -> None:
        """A collector that is down must not hold up the server's exit."""
        threads = [threading.Thread(target=each, daemon=True) for each in self._shutdowns]
        deadline = time.monotonic() + _FLUSH_SECONDS
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))


@contextlib.contextmanager
def _serving_metrics(host: str, port: int) -> Iterator[int]:
    from prometheus_client import start_http_server

    try:
        server, _ = start_http_server(port, host)
    except OSError as error:
        problem = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise StartupError(f"Can't listen on SEALRUN_METRICS_PORT, {port}: {problem}.") from None
    # A silent client would otherwise keep its thread for ever, and a lost one print a traceback.
    server.RequestHandlerClass.timeout = _SCRAPE_SECONDS  # type: ignore[attr-defined]
    server.handle_error = lambda *_: None  # type: ignore[method-assign]
    _log.info("Serving metrics on port %d.", server.server_port)
    with server:
        try:
            yield server.server_port
        finally:
            server.shutdown()
