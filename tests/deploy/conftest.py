import os
from pathlib import Path

import pytest

from tests.deploy.containers import Engine
from tests.deploy.kubernetes import api_server


@pytest.fixture(scope="session", autouse=True)
def own_network():
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert os.geteuid() == 0 and not routes, "run these tests with `make test-deploy`, as root"


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes")) as running:
        yield running


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with Engine(tmp_path_factory.mktemp) as running:
        yield running
