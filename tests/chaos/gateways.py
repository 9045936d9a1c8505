"""`make chaos`: what callers of the two gateways see when a runner, or the gateway, dies mid-step."""

import contextlib
import json
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from sealrun import Client, Log, errors
from sealrun_base.rpc.catalog import service_names
from tests.chaos.fleet import free_ports
from tests.chaos.haproxy import HAProxy
from tests.support.processes import running_with
from tests.support.server import SERVICES, Caller, Process, eventually, step
from tests.support.steps import long_sleep

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Installation:
    """One of each service behind HAProxy, and the HTTP gateway, which calls them through HAProxy."""

    def __init__(self, folder, database_url, stack):
        self._folder, self._stack, self._processes = folder, stack, {}
        self._ports = dict(zip([*SERVICES, "http"], free_ports(5), strict=True))
        addresses = {name: f"127.0.0.1:{self._ports[name]}" for name in SERVICES}
        self._settings = {f"{name}_address": addresses[name] for name in SERVICES[:3]}
        self._settings["database_url"] = database_url
        for name in SERVICES:
            self.start(name)
        self.token = (folder / "admin-token").read_text().strip()
        self.haproxy = stack.enter_context(contextlib.closing(HAProxy(addresses)))
        self.client = stack.enter_context(Client(self.haproxy.address, token=self.token))
        self.channel = stack.enter_context(grpc.insecure_channel(self.haproxy.address))
        self.start_http()

    def start(self, name):
        process = self._processes[name] = Process(
            self._folder, name, port=self._ports[name], **self._settings
        )
        self._stack.callback(process.stop)
        assert process.address

    def start_http(self):
        behind = {f"{name}_address": self.haproxy.address for name in SERVICES}
        self._processes["http"] = Process(
            self._folder / "http", "gateway", http_port=self._ports["http"], **behind
        )
        self._stack.callback(self._processes["http"].stop)

        def is_serving():
            with contextlib.suppress(OSError):
                return self.post("/v1/run", {"code": "return 1"})[0] == 200

        eventually(is_serving)

    def kill(self, name):
        self._processes[name].process.kill()
        self._processes[name].process.wait()

    def post(self, path, body, accept="application/json"):
        """The status and the text of the reply."""
        headers = {
            "authorization": f"Bearer {self.token}",
            "content-type": "application/json",
            "accept": accept,
        }
        url = f"http://127.0.0.1:{self._ports['http']}{path}"
        try:
            reply = _DIRECT.open(urllib.request.Request(url, json.dumps(body).encode(), headers), timeout=120)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return reply.status, reply.read().decode()


@pytest.fixture(scope="module")
async def installation(tmp_path_factory, new_database):
    async with new_database() as url:
        with contextlib.ExitStack() as stack:
            yield Installation(tmp_path_factory.mktemp("gateways") / "data", url.reveal(), stack)


@pytest.fixture
def running():
    """Makes a call in a thread, with Bash that sleeps. Gives its future and its mark once the code runs."""
    threads = ThreadPoolExecutor(10)

    def begin(call):
        code, mark = long_sleep()
        future = threads.submit(call, code)
        eventually(lambda: running_with(mark) or future.done())
        assert not future.done(), future.result()
        return future, mark

    yield begin
    threads.shutdown(wait=False)


def test_reflection_through_one_address_describes_every_service(installation):
    reflected = ProtoReflectionDescriptorDatabase(installation.channel)
    assert {name.split(".")[1] for name in service_names()} == set(SERVICES)
    assert service_names() <= set(reflected.get_services())
    for name in service_names():
        assert reflected.FindFileContainingSymbol(name).service


def test_a_runner_that_dies_is_unavailable_through_both(installation, running):
    client, post = installation.client, installation.post
    caller = Caller({"runner": installation.channel}, installation.token)
    plain, _ = running(lambda code: client.run(code, language="bash"))
    retried, _ = running(lambda code: client.run(code, language="bash", request_id="lost"))
    unary, _ = running(lambda code: caller.call("Run", step=step(code, "shell")))
    run, _ = running(lambda code: post("/v1/run", {"code": code, "language": "bash"}))
    events, _ = running(lambda code: post("/v1/run", {"code": code, "language": "bash"}, "text/event-stream"))
    connect, _ = running(
        lambda code: post("/sealrun.runner.v1.RunnerService/Run", {"step": step(code, "shell")})
    )

    installation.kill("runner")
    installation.start("runner")
    installation.haproxy.wait_for_runner()

    assert isinstance(plain.exception(), errors.Unavailable)
    # Which one depends on whether the runner was back before the client's attempts were spent.
    assert retried.exception().code == "UNAVAILABLE" or retried.exception().reason == "OUTCOME_UNKNOWN"
    # REFUSED_STREAM would make some gRPC libraries run the step again.
    assert "error code 7" not in unary.exception().details()
    for status, text in (run.result(), connect.result()):
        assert (status, json.loads(text)["code"]) == (503, "unavailable")
    name, data = events.result()[1].strip().splitlines()[-2:]
    assert (name, json.loads(data.removeprefix("data: "))["code"]) == ("event: error", "unavailable")
    assert client.run("return 1").result == 1 and post("/v1/run", {"code": "return 1"})[0] == 200


def test_haproxy_dies_and_only_a_step_with_a_request_id_goes_on(installation, running):
    client = installation.client
    plain, mark = running(lambda code: client.run(code, language="bash"))
    kept = client.stream("echo one; sleep 1; echo two", language="bash", request_id="kept")
    next(event for event in kept if isinstance(event, Log))

    installation.haproxy.kill()
    installation.haproxy.start()

    assert isinstance(plain.exception(), errors.Unavailable)
    eventually(lambda: not running_with(mark))
    assert list(kept)[-1].raise_for_status().stdout == "one\ntwo\n"


def test_the_http_gateway_dies_and_only_a_step_with_a_request_id_goes_on(installation, running):
    def call(**fields):
        return lambda code: installation.post("/v1/run", {"code": code, "language": "bash", **fields})

    plain, plain_mark = running(call())
    kept, kept_mark = running(call(request_id="kept over HTTP"))

    installation.kill("http")
    installation.start_http()

    assert isinstance(plain.exception(), OSError) and isinstance(kept.exception(), OSError)
    eventually(lambda: not running_with(plain_mark))
    assert running_with(kept_mark)
    installation.client.runs.cancel(request_id="kept over HTTP")
    eventually(lambda: not running_with(kept_mark))
