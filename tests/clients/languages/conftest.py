import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from sealrun import Client
from tests.chaos.haproxy import HAProxy
from tests.clients.languages.programs import run
from tests.support.processes import running_with
from tests.support.server import SERVICES, Process, eventually
from tests.support.steps import long_sleep
from tests.support.tls import issue


@pytest.fixture(scope="session")
def over_tls(tmp_path_factory):
    """The variables for the clients' own tests, which call a server that has TLS."""
    folder = tmp_path_factory.mktemp("tls")
    tls = issue(folder, "127.0.0.1")
    process = Process(folder / "data", **tls)
    try:
        with Client(process.address, data_dir=process.data_dir, ca_file=tls["tls_ca_file"]) as client:
            saved = client.run("return [2n ** 70n + 1n]").save()
        yield {
            "SEALRUN_ADDRESS": process.address,
            "SEALRUN_TLS_CA_FILE": str(tls["tls_ca_file"]),
            "SEALRUN_TOKEN": (process.data_dir / "admin-token").read_text(),
            "SEALRUN_PLATFORM_TOKEN": (process.data_dir / "platform-token").read_text(),
            "SAVED_BY_PYTHON": json.dumps(saved),
        }
    finally:
        process.stop()


@pytest.fixture
def as_tenant(server, tenant):
    return {"SEALRUN_ADDRESS": server.address, "SEALRUN_TOKEN": tenant.token}


@pytest.fixture
def losing_its_server(server, as_tenant):
    """Runs a client through the shipped HAProxy, which loses its server once the step has begun.

    A second HAProxy stands for that server, so that the shared one survives.
    """

    def run_losing(*command, make_input, **options):
        code, mark = long_sleep()
        with (
            closing(HAProxy(dict.fromkeys(SERVICES, server.address))) as doomed,
            closing(HAProxy(dict.fromkeys(SERVICES, doomed.address))) as front,
            ThreadPoolExecutor(1) as thread,
        ):
            env = as_tenant | {"SEALRUN_ADDRESS": front.address}
            done = thread.submit(
                run, *command, input=make_input(code), env=env, code=1, timeout=60, **options
            )
            eventually(lambda: running_with(mark) or done.done())
            doomed.kill()
            return done.result().stderr

    return run_losing
