"""Every name in these tests leads to loopback or nowhere, and every port is one that a test opened."""

import contextlib
import json
import os
from dataclasses import dataclass, field, replace
from ipaddress import ip_address

import pytest

from sealrun_base.settings import GIB, MIB
from sealrun_net.errors import NoSuchHost
from sealrun_net.registries import RegistrySettings
from sealrun_runner.backends.jail.backend import LocalSettings
from sealrun_runner.backends.local import open_local_backends
from sealrun_runner.egress.main import EgressSettings, TenantPolicy, open_egress
from sealrun_runner.model.job import Job, Limits
from sealrun_runner.model.runtimes import Runtime
from tests.support.web import Api, Issuer, listening

LIMITS = Limits(60, GIB, 2, 256, GIB, 16 * MIB, 200, 20, MIB)
ISOLATE_LIMITS = replace(LIMITS, memory_bytes=128 * MIB)


class Zone:
    """Stands in for the host's resolver."""

    def __init__(self):
        self.names, self.asked = {"inner.test": ["127.0.0.1"], "localhost": ["127.0.0.1"]}, []
        self.servers = {}  # By zone.

    async def addresses(self, name):
        self.asked.append(name)
        if name not in self.names:
            raise NoSuchHost(f"The host {name} wasn't found.")
        return [ip_address(each) for each in self.names[name]]

    async def records(self, name, kind):
        self.asked.append(name)
        if kind == "NS":
            return self.servers.get(name, [])
        return {"SRV": ["0 5 27017 api.test.", "0 5 1 inner.test."], "TXT": [f'"{"x" * 200}"'] * 4}[kind]


@pytest.fixture
def zone():
    return Zone()


@pytest.fixture(scope="session")
def issuer(tmp_path_factory):
    return Issuer(tmp_path_factory.mktemp("issuer"))


@pytest.fixture
def api():
    with listening(Api) as server:
        yield server


@pytest.fixture
def tls_api(issuer):
    with listening(Api, issuer.context("api.test")) as server:
        yield server


@pytest.fixture(scope="session")
async def first_egress(issuer):
    settings = EgressSettings(egress_ca_bundle=issuer.bundle)
    async with open_egress(
        settings, registries=RegistrySettings(), resolver=Zone(), environment={}
    ) as egress:
        yield egress


@pytest.fixture
async def new_egress(tmp_path, zone, issuer, first_egress, monkeypatch):
    """Makes an `Egress` that publishes api.test and other.test, unless the settings say otherwise."""
    # One backend serves all the tests, and its sandboxes trust one authority.
    monkeypatch.setattr("sealrun_runner.egress.main.Authority", lambda: first_egress._shared.authority)
    async with contextlib.AsyncExitStack() as stack:

        async def make(environment=(), registries=None, **settings):
            usual = {
                "egress_hosts": ("api.test=127.0.0.1", "other.test=127.0.0.1"),
                "egress_ca_bundle": issuer.bundle,
            }
            environment = {"HOME": str(tmp_path), "PIP_CONFIG_FILE": os.devnull, **dict(environment)}
            opening = open_egress(
                EgressSettings(**usual | settings),
                registries=registries or RegistrySettings(),
                resolver=zone,
                environment=environment,
            )
            return await stack.enter_async_context(opening)

        yield make


@pytest.fixture
def new_network(new_egress):
    async def make(allow_hosts=None, seals=(), tenant_policy=None, **settings):
        egress = await new_egress(**settings)
        return egress.for_run("acme", tenant_policy or TenantPolicy(), allow_hosts, dict(seals))

    return make


@dataclass
class Output:
    text: dict = field(default_factory=lambda: dict.fromkeys(("stdout", "stderr", "result"), b""))

    async def stdout(self, data):
        self.text["stdout"] += data

    async def stderr(self, data):
        self.text["stderr"] += data

    async def result(self, data):
        self.text["result"] += data

    def warn(self, warning):
        pass


@pytest.fixture(scope="session")
async def backend(tmp_path_factory, first_egress):
    folder = tmp_path_factory.mktemp("jails")
    settings = LocalSettings(data_dir=folder)
    async with open_local_backends(
        settings, folder, LIMITS, ISOLATE_LIMITS, first_egress.sandbox_extras
    ) as backend:
        yield backend


@pytest.fixture
def run(backend):
    """Runs a step that must succeed. Gives its result, or a shell's stdout."""

    async def run(network, runtime, source, **fields):
        runtime, output = Runtime(runtime), Output()
        limits = ISOLATE_LIMITS if runtime is Runtime.ISOLATE else LIMITS
        job = Job(
            "run", "acme", runtime, "function", source, source, limits, secrets=network.stand_ins, **fields
        )
        ending = await backend.for_runtime(runtime).run(
            replace(job, network=network, host_calls={"fetch": network.fetch}), output
        )
        assert (ending.error, ending.stop, ending.exit_code) == (None, None, 0), (
            output.text,
            network.warnings,
        )
        if runtime is Runtime.SHELL:
            return output.text["stdout"].decode()
        return json.loads(output.text["result"] or "null")

    return run


@pytest.fixture(autouse=True)
def no_task_fails(caplog):
    yield
    assert not [each.getMessage() for each in caplog.get_records("call") if each.levelname == "ERROR"]
