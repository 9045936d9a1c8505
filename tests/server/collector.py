"""An OTLP receiver on loopback, over gRPC and over HTTP, that keeps all that it is sent."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.support.web import Handler, listening


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


@dataclass
class Span:
    service: str
    name: str  # Of an RPC, only the method's.
    trace: str
    id: str
    parent: str
    attributes: dict
    is_error: bool


class Collector:
    def __init__(self):
        self.traces, self.metrics = [], []

    def Export(self, request, context=None):
        if isinstance(request, trace_service_pb2.ExportTraceServiceRequest):
            self.traces.append(request)
            return trace_service_pb2.ExportTraceServiceResponse()
        self.metrics.append(request)
        return metrics_service_pb2.ExportMetricsServiceResponse()

    def spans(self, trace=None):
        return [
            Span(
                _plain(group.resource.attributes)["service.name"],
                span.name.rpartition("/")[2],
                *(span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()),
                _plain(span.attributes),
                span.status.code == span.status.STATUS_CODE_ERROR,
            )
            for request in list(self.traces)
            for group in request.resource_spans
            for scope in group.scope_spans
            for span in scope.spans
            if trace in (None, span.trace_id.hex())
        ]

    def metric_names(self):
        groups = [group for request in list(self.metrics) for group in request.resource_metrics]
        return {each.name for group in groups for scope in group.scope_metrics for each in scope.metrics}

    def everything(self):
        return b"".join(each.SerializeToString() for each in (*self.traces, *self.metrics))


@contextlib.contextmanager
def collecting(protocol):
    """Yields a collector, and the variables that send a server's telemetry to it."""
    collector = Collector()

    class Receiver(Handler):
        def answer(self, path, query):
            kind = {
                "/v1/traces": trace_service_pb2.ExportTraceServiceRequest,
                "/v1/metrics": metrics_service_pb2.ExportMetricsServiceRequest,
            }[path]
            self.reply(collector.Export(kind.FromString(self.body)).SerializeToString())

    with contextlib.ExitStack() as stack:
        if protocol == "grpc":
            server = grpc.server(ThreadPoolExecutor(2))
            trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
            metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(collector, server)
            port = server.add_insecure_port("127.0.0.1:0")
            server.start()
            stack.callback(server.stop, 0)
        else:
            port = stack.enter_context(listening(Receiver)).port
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_BSP_SCHEDULE_DELAY": "100",
            "OTEL_METRIC_EXPORT_INTERVAL": "1000",
            "no_proxy": "127.0.0.1",
        }
        yield collector, variables
