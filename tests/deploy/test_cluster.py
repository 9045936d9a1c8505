"""The services, started with the commands, variables and files that the chart gives their pods."""

import re
import ssl
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import httpx
import pytest

from tests.deploy.kubernetes import COMPONENTS, REQUIRED, Kubelet
from tests.deploy.tools import answers, make_credentials
from tests.support.processes import running_with
from tests.support.registry import open_registry
from tests.support.s3 import running_s3
from tests.support.server import SERVICES, Caller, Ran, eventually, refused
from tests.support.steps import long_sleep, until_output
from tests.support.tls import issue

DOMAIN = "live.svc.cluster.local"
DELAY = 4
pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def cluster(api, engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    credentials = make_credentials(folder / "credentials")
    password = credentials["SEALRUN_DATABASE_PASSWORD"]
    engine.start_postgres("sealrun", password)
    tls = issue(folder, f"sealrun.{DOMAIN}", *(f"sealrun-{name}.{DOMAIN}" for name in (*SERVICES, "http")))
    with running_s3(folder / "s3") as s3, open_registry() as registry:
        bucket = s3.new_bucket()
        credentials |= {f"SEALRUN_{name.upper()}": value for name, value in bucket.items() if "key" in name}
        credentials["SEALRUN_DATABASE_URL"] = f"postgresql://sealrun:{password}@postgres/sealrun"
        api.create_namespace("live")
        kubelet = Kubelet(api, "live", engine, tmp_path_factory.mktemp)
        kubelet.create_secret("sealrun", credentials)
        files = {"tls.crt": "cert", "tls.key": "key", "ca.crt": "ca"}
        kubelet.create_secret(
            "tls", {key: tls[f"tls_{name}_file"].read_text() for key, name in files.items()}
        )
        values = {
            "blobs": {name: bucket[f"blob_{name}"] for name in ("url", "endpoint", "region")},
            "env": {f"SEALRUN_{name.upper()}": value for name, value in registry.settings.items()},
            "shutdownDelaySeconds": DELAY,
        }
        api.install("live", REQUIRED | values)
        kubelet.add(*reversed(COMPONENTS), "runner")

        gateway = kubelet.pods["gateway"][0]
        trust = grpc.ssl_channel_credentials(tls["tls_ca_file"].read_bytes())
        options = [("grpc.ssl_target_name_override", f"sealrun.{DOMAIN}")]
        with grpc.secure_channel(f"{gateway.address}:{gateway.port}", trust, options) as channel:
            caller = Caller(dict.fromkeys(SERVICES, channel), credentials["SEALRUN_ADMIN_TOKEN"])
            eventually(lambda: answers(caller))
            caller.call("PutSecret", name="KEY", value="sk-live-4f9a1c77")
            yield SimpleNamespace(
                kubelet=kubelet,
                pods=kubelet.pods,
                caller=caller,
                registry=registry,
                ca_file=tls["tls_ca_file"],
            )


def served(pod, method):
    """How many such calls the pod has answered, by its metrics."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{pod.address}:9464/metrics", timeout=60) as reply:
        pattern = rf'^sealrun_rpc_duration_seconds_count{{.*\b{method}".*}} (\S+)'
        return sum(map(float, re.findall(pattern, reply.read().decode(), re.M)))


def test_the_http_gateway_serves_over_tls_and_calls_the_services_as_its_caller(cluster):
    (pod,) = cluster.pods["http"]
    name = {"sni_hostname": f"sealrun-http.{DOMAIN}"}
    with httpx.Client(
        base_url=f"https://{pod.address}:{pod.port}",
        verify=ssl.create_default_context(cafile=cluster.ca_file),
        headers={"authorization": f"Bearer {cluster.caller.token}"},
        trust_env=False,
        timeout=60,
    ) as client:
        eventually(lambda: client.get("/healthz", extensions=name).is_success)
        outcome = client.post("/v1/run", json={"code": "return {{KEY}}"}, extensions=name).json()
    assert (outcome["result"], outcome["masked_result"]) == ("sk-live-4f9a1c77", "{{KEY}}")


def test_one_address_serves_secrets_steps_files_and_builds(cluster):
    caller = cluster.caller
    assert not caller.call("GetCapabilities").refusals
    assert caller.run("return {{KEY}}").masked_text == '"{{KEY}}"'
    content = bytes(range(256)) * 40_000
    ran = caller.run('cp <file.path> "$STEP_OUT/copy"', "shell", blocks={"file": caller.upload(content, "a")})
    assert caller.download(ran.outcome.files[0].value) == content
    cluster.registry.add_wheel("made-up", "1.2")
    assert (
        caller.run("import made_up\nreturn made_up.VERSION", "python", dependencies=["made-up"]).result
        == "1.2"
    )
    with refused("NOT_FOUND"):
        caller.call("GetSecret", name="MISSING")


def test_a_step_sees_none_of_its_pods_credentials(cluster):
    code = "return [os.path.exists('/run/sealrun'), [name for name in os.environ if 'SEALRUN' in name]]"
    assert cluster.caller.run(code, "python").result == [False, []]


def test_the_calls_of_one_connection_spread_over_the_runners_and_share_a_session(cluster):
    runners = cluster.pods["runner"]
    before = [served(each, "Execute") for each in runners]
    for _ in range(20):
        cluster.caller.run("return 1")
    assert min(served(each, "Execute") - count for each, count in zip(runners, before, strict=True)) >= 5
    with cluster.caller.session() as session:
        outputs = [
            cluster.caller.run("echo >>n; wc -l <n", "shell", session=session).stdout for _ in range(4)
        ]
    assert outputs == ["1\n", "2\n", "3\n", "4\n"]


def test_a_cancellation_passes_the_gateway(cluster):
    code, mark = long_sleep()
    stream = cluster.caller.stream(code, "shell")
    until_output(stream)
    eventually(lambda: running_with(mark))
    stream.cancel()
    eventually(lambda: not running_with(mark))


def test_runners_find_a_new_replica_and_replacing_pods_fails_no_step(cluster):
    caller, kubelet, done = cluster.caller, cluster.kubelet, threading.Event()

    def load():
        for number in range(10_000):
            assert caller.run(f"return [{number}, {{{{KEY}}}}]").result[0] == number
            if done.wait(0.03):
                return

    with ThreadPoolExecutor() as threads:
        loading = threads.submit(load)
        try:
            old = {name: list(cluster.pods[name]) for name in SERVICES}
            kubelet.add(*SERVICES)
            eventually(lambda: served(cluster.pods["compiler"][-1], "Compile") or loading.done())
            slow = caller.stream(f"echo began; sleep {DELAY + 2}; echo ended", "shell")
            seen = until_output(slow)
            for name in SERVICES:
                kubelet.set_ready(name, cluster.pods[name][-1:])
            time.sleep(DELAY)  # The pods' preStop.
            leaving = [pod for pods in old.values() for pod in pods]
            for pod in leaving:
                pod.send()
            assert [pod.process.wait(120) for pod in leaving] == [0] * len(leaving)
            assert Ran.of([*seen, *slow]).stdout == "began\nended\n"
        finally:
            done.set()
        loading.result()
    assert caller.run("return {{KEY}}").status == "succeeded"


def test_the_gateway_lets_a_running_step_end_before_it_stops(cluster):
    stream = cluster.caller.stream("echo began; sleep 2; echo ended", "shell")
    seen, (gateway,) = until_output(stream), cluster.pods["gateway"]
    gateway.send()
    assert Ran.of([*seen, *stream]).stdout == "began\nended\n"
    gateway.process.wait(60)
