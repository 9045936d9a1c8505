"""Traces, metrics and logs of real servers, as a real OTLP receiver and a scraper get them."""

import base64
import contextlib
import json
import os
import re
import secrets
import socket
import subprocess
import sys
import urllib.parse
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sealrun_base.telemetry import metrics
from sealrun_base.telemetry.settings import OtelVariables
from tests.server.collector import Collector, collecting
from tests.support.registry import open_registry
from tests.support.server import (
    Caller,
    Process,
    Ran,
    Server,
    eventually,
    refused,
    start_server,
    start_split_server,
)
from tests.support.steps import long_sleep, until_output

CALLER_SPAN = "00f067aa0ba902b7"
ALL_METRICS = {each.name for each in vars(metrics).values() if isinstance(each, metrics.Metric)}


class Traced(Caller):
    """Its calls are in one trace."""

    def __init__(self, caller, flags="01", **more):
        super().__init__(caller.channels, caller.token, caller.tenant)
        self.trace = secrets.token_hex(16)
        self._more = {"traceparent": f"00-{self.trace}-{CALLER_SPAN}-{flags}", **more}

    @property
    def metadata(self):
        return [*super().metadata, *self._more.items()]


def log_of(process):
    return [json.loads(line) for line in process.log.read_text().rpartition("\n")[0].splitlines()]


def metrics_port(process):
    return int(re.search(r"metrics on port (\d+)", process.log.read_text())[1])


def scrape(process):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{metrics_port(process)}/metrics", timeout=60) as reply:
        return reply.read().decode()


@dataclass
class Watched:
    server: Server
    collector: Collector
    settings: dict
    is_split: bool

    @property
    def registry_port(self):
        return urllib.parse.urlsplit(self.settings["pip_index_url"]).port

    def spans_until(self, caller, *names):
        """The caller's trace, once it has these spans and the parent of each."""

        def whole():
            spans = self.collector.spans(caller.trace)
            ids = {CALLER_SPAN, *(each.id for each in spans)}
            linked = all(each.parent in ids for each in spans)
            return linked and set(names) <= {each.name for each in spans} and spans

        return eventually(whole)

    def reading(self, name, service="runner", **labels):
        families = text_string_to_metric_families(scrape(self.server.processes[service]))
        samples = [each for family in families for each in family.samples if each.name == name]
        return sum(each.value for each in samples if labels.items() <= each.labels.items())


@pytest.fixture(scope="module", params=["one process, HTTP", "four processes, gRPC"])
async def watched(request, tmp_path_factory, new_database):
    is_split, data_dir = "four" in request.param, tmp_path_factory.mktemp("watched") / "data"
    async with new_database() as url:
        with open_registry() as registry, collecting("grpc" if is_split else "http/protobuf") as (sink, env):
            registry.add_wheel("plum")
            settings = {"metrics_port": 0, "log_format": "json", "log_level": "debug", "env": env}
            settings |= {"max_tenant_steps": 1, "egress_hosts": "own.test=127.0.0.1", **registry.settings}
            with (
                start_split_server(data_dir, url, **settings)
                if is_split
                else start_server(data_dir, database_url=url.reveal(), **settings)
            ) as server:
                yield Watched(server, sink, settings | {"database_url": url.reveal()}, is_split)


def ancestors(span, spans):
    by_id = {each.id: each for each in spans}
    while span := by_id.get(span.parent):
        yield span


def test_the_callers_trace_goes_through_all_four_services_and_their_logs(watched):
    tenant = watched.server.new_tenant()
    tenant.call("PutSecret", name="K", value="plum-7731")
    caller = Traced(tenant)
    ran = caller.run("import plum\nreturn len({{K}})", "python", dependencies=["plum"])
    assert ran.result == 9
    owners = {"Compile": "compiler", "Bind": "secrets", "Resolve": "builder", "build": "builder"}
    spans = watched.spans_until(caller, "Execute", "step", "step.code", *owners)
    for name, owner in (owners | {"step.code": "runner"}).items():
        service = f"sealrun-{owner}" if watched.is_split else "sealrun"
        span = next(each for each in spans if (each.name, each.service) == (name, service))
        assert [each.name for each in ancestors(span, spans)][-2:] == ["step", "Execute"]
        assert caller.trace in {line.get("trace_id") for line in log_of(watched.server.processes[owner])}
    by_name = {each.name: each for each in spans}
    assert by_name["build"].parent in {each.id for each in spans if each.name == "Resolve"}
    assert by_name["step.code"].parent == by_name["step"].id
    assert by_name["Execute"].attributes["sealrun.tenant"] == tenant.tenant
    facts = [by_name["step"].attributes[f"sealrun.{name}"] for name in ("run_id", "status", "runtime")]
    assert facts == [ran.outcome.run_id, "succeeded", "python"] and not any(each.is_error for each in spans)
    assert watched.reading("sealrun_build_duration_seconds_count", "builder", status="ready") == 1
    eventually(lambda: watched.collector.metric_names() >= ALL_METRICS - {metrics.RPC_ERRORS.name})


def test_a_forwarded_step_stays_in_the_trace(watched):
    server = watched.server
    peers = {f"{name}_address": each.address for name, each in server.processes.items() if name != "runner"}
    settings = watched.settings | {"env": watched.settings["env"] | {"OTEL_SERVICE_NAME": "second"}}
    process = Process(server.data_dir, "runner", **settings, **peers)
    try:
        caller = Traced(Server(server.processes | {"runner": process}))
        with server.session() as session:
            assert caller.run("echo hi", "shell", session=session).stdout == "hi\n"
    finally:
        assert process.stop() == 0
    spans = watched.spans_until(caller, "step")
    step = next(each for each in spans if each.name == "step")
    assert [each.service for each in ancestors(step, spans)] == [step.service, "second", "second"]


def test_the_callers_sampling_holds_and_a_broken_header_is_ignored(watched):
    unsampled, broken = Traced(watched.server, "00"), Traced(watched.server, traceparent="00-nonsense")
    run_ids = [caller.run("return 1").outcome.run_id for caller in (unsampled, broken)]
    eventually(lambda: run_ids[1].encode() in watched.collector.everything())
    assert not watched.collector.spans(unsampled.trace)
    assert unsampled.trace in {line.get("trace_id") for line in log_of(watched.server.processes["runner"])}
    assert "ListTenants" not in {each.name for each in watched.collector.spans()}  # The services poll it.


def test_metrics_show_the_queue_the_outcomes_and_the_refusals(watched):
    tenant, reading = watched.server.new_tenant(), watched.reading
    running = tenant.stream(long_sleep()[0], "shell")
    run_id = until_output(running)[0].started.run_id
    queued = tenant.stream("throw 1")
    eventually(lambda: reading("sealrun_steps_queued") == 1)
    assert [reading(f"sealrun_steps_{name}") for name in ("running", "held")] == [1, 2]
    failures = reading("sealrun_steps_total", status="failed", runtime="isolate")
    tenant.call("CancelRun", run_id=run_id)
    assert Ran.of(queued).status == "failed"
    assert [reading(f"sealrun_steps_{name}") for name in ("running", "held", "queued")] == [0, 0, 0]
    assert reading("sealrun_steps_total", status="cancelled", runtime="shell", backend="local") == 1
    assert reading("sealrun_steps_total", status="failed", runtime="isolate") == failures + 1
    assert reading("sealrun_step_duration_seconds_sum", runtime="shell") > 0

    limited = watched.server.new_tenant(max_steps_per_minute=1)
    limited.run("return 1")
    with refused("RESOURCE_EXHAUSTED"):
        limited.run("return 1")
    assert reading("sealrun_rpc_errors_total", code="RESOURCE_EXHAUSTED", reason="RATE_LIMITED") == 1
    assert tenant.tenant not in scrape(watched.server.processes["runner"])


def test_a_step_cannot_reach_the_metrics(watched):
    code = "return (await fetch(`http://own.test:${params.port}/metrics`)).status"
    ran = watched.server.run(code, inputs={"port": metrics_port(watched.server.processes["runner"])})
    assert ran.status == "failed" and ran.outcome.hosts[0].refusal
    assert watched.server.run(code, inputs={"port": watched.registry_port}).result == 404


def test_no_secret_code_or_input_is_in_any_span_metric_or_log(watched):
    mark, tenant = "quince" + secrets.token_hex(4), watched.server.new_tenant()
    caller = Traced(tenant, baggage=f"user={mark}")
    caller.call("PutSecret", name="K", value=f"{mark}-secret")
    caller.call("PutConnection", name="db", values={"password": f"{mark}-password"})
    given = {
        "inputs": {mark: mark, "file": caller.upload(mark.encode(), f"{mark}.txt")},
        "blocks": {mark: mark},
    }
    for language, code in {
        "javascript": f"console.log({{{{K}}}}); class {mark} extends Error {{}}; throw new {mark}({{{{K}}}})",
        "typescript": f"throw (await fetch('http://own.test:{watched.registry_port}/{mark}')).url",
        "python": f"print(params, {{{{K}}}}); raise type('{mark}', (Exception,), {{}})({{{{K}}}})",
        "shell": f"echo {{{{K}}}} >&2; {mark}",
    }.items():
        assert caller.run(code, language, request_id=mark + language, **given).status == "failed"
        assert caller.run(f"{mark} '(", language).status == "failed"
    assert mark in caller.run("return [params, {{K}}]", **given).result_text
    assert caller.run("env", "shell", "script", connections={mark: "db"}).status == "succeeded"
    schema = {"type": "function", "function": {"name": mark, "parameters": {"type": "object"}}}
    caller.call("PutTool", schema_json=json.dumps(schema), code=f"return ['{mark}', params, {{{{K}}}}]")
    assert mark in caller.call("CallTool", name=mark, arguments_json=json.dumps({mark: mark})).model_text
    for fields in (
        {"time_zone": mark},
        {"sandbox": mark},
        {"session": mark},
        {"dependencies": [mark]},
        {"connections": {"a": mark}},
        {"inputs": {"a": type(given["inputs"]["file"])(json="{" + mark)}},
    ):
        with pytest.raises(Exception, match="StatusCode"):
            caller.run("1", "python", **fields)
    with refused("UNAUTHENTICATED"):
        caller.using(mark).run("return 1")
    caller.call("GetUsage")
    spans = watched.spans_until(caller, "GetUsage", "Encrypt", "build")
    assert "BUILD_FAILED" in {each.attributes.get("error.type") for each in spans}
    exports = len(watched.collector.metrics)
    eventually(lambda: len(watched.collector.metrics) > exports + 4)

    processes = set(watched.server.processes.values())
    told = watched.collector.everything().decode("latin-1")
    told += "".join(scrape(each) + json.dumps(log_of(each)) for each in processes)
    secret = f"{mark}-secret".encode()
    tokens = [path.read_text().strip() for path in watched.server.data_dir.glob("*-token")]
    for hidden in (mark, secret.hex(), base64.b64encode(secret).decode()[:16], tenant.token, *tokens):
        assert hidden not in told


def run_python(code, **variables):
    done = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


OPEN = """
import os, sys, logging, asyncio
import sealrun_server.lifetime, sealrun_runner.main, sealrun_builder.main, sealrun_secrets.main
from sealrun_base.telemetry.main import TelemetrySettings, open_telemetry
with open_telemetry(TelemetrySettings(), "sealrun", "127.0.0.1", "info", os.environ):
"""


def test_when_it_is_off_nothing_of_it_is_imported():
    loaded = run_python(OPEN + "    print(*sys.modules)").stdout
    assert "sealrun_runner" in loaded and not re.search("opentelemetry|prometheus", loaded)


def test_a_librarys_report_of_an_exception_loses_its_text():
    code = """
    async def fail(value): raise KeyError(value)
    async def main():
        asyncio.create_task(fail("plum" + "-7731"))
        asyncio.get_running_loop().call_soon(int, "plum" + "-7731")
        await asyncio.sleep(0.01)
    asyncio.run(main())
"""
    log = run_python(OPEN + code, SEALRUN_LOG_FORMAT="json").stderr
    messages = [json.loads(line)["message"] for line in log.splitlines()]
    assert len(messages) == 2 and "KeyError" in log and "ValueError" in log and "plum-7731" not in log


@pytest.mark.parametrize(
    ("variables", "protocols"),
    [
        ({}, [None, None]),
        ({"EXPORTER_OTLP_ENDPOINT": "x"}, ["http", "http"]),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "x", "EXPORTER_OTLP_PROTOCOL": "grpc"}, ["grpc", None]),
        ({"EXPORTER_OTLP_ENDPOINT": "x", "TRACES_EXPORTER": "none"}, [None, "http"]),
        ({"METRICS_EXPORTER": "prometheus, OTLP"}, [None, "http"]),
        ({"EXPORTER_OTLP_ENDPOINT": "x", "SDK_DISABLED": "TRUE"}, [None, None]),
    ],
)
def test_the_standard_variables_choose_the_exporters(monkeypatch, variables, protocols):
    monkeypatch.setattr("os.environ", {f"OTEL_{name}": value for name, value in variables.items()})
    found = OtelVariables(os.environ)
    assert [found.otlp_protocol("TRACES"), found.otlp_protocol("METRICS")] == protocols


def test_a_silent_collector_stops_nothing_and_a_taken_port_is_explained(server, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent, contextlib.ExitStack() as stack:
        port, peer = silent.getsockname()[1], {"secrets_address": server.processes["secrets"].address}
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}", "no_proxy": "127.0.0.1"}
        env["OTEL_EXPORTER_OTLP_TIMEOUT"] = "600"
        compiler = Process(tmp_path / "a", "compiler", env=env, **peer)
        taken = Process(tmp_path / "b", "compiler", metrics_port=port, **peer)
        stack.callback(compiler.stop), stack.callback(taken.stop)
        assert Server(server.processes | {"compiler": compiler}).call("Compile", code="1").HasField("program")
        assert compiler.stop() == 0
        assert taken.process.wait(120) == 1 and "SEALRUN_METRICS_PORT" in taken.log.read_text()


def test_the_manual_lists_every_metric():
    manual = (Path(__file__).parents[2] / "docs" / "telemetry.md").read_text()
    assert all(f"`{name.replace('.', '_')}" in manual for name in ALL_METRICS)
