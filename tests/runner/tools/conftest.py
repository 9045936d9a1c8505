import contextlib
import functools

import pytest

from sealrun import Client
from tests.runner.tools.harness import User
from tests.runner.tools.model import open_model
from tests.support.registry import open_registry
from tests.support.server import start_server


@pytest.fixture(scope="package")
def registry():
    with open_registry() as opened:
        yield opened


@pytest.fixture(scope="package")
def model():
    with open_model() as opened:
        yield opened


@pytest.fixture(scope="package")
def server_for(tmp_path_factory, registry, model):
    """The server whose model speaks this API, started on first use."""
    settings = {"schema_check_seconds": 1, "model_retries": 2, "max_tools": 8, **registry.settings}
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(api):
            data_dir = tmp_path_factory.mktemp(api) / "data"
            direct = {"no_proxy": "127.0.0.1"}
            return stack.enter_context(start_server(data_dir, env=direct, **settings, **model.settings(api)))

        yield start


@pytest.fixture
def api():
    return "openai"


@pytest.fixture
def user(server_for, api):
    server = server_for(api)
    tenant = server.new_tenant()
    with Client(server.address, token=tenant.token) as client:
        yield User(server.address, tenant, client)


@pytest.fixture
def tools(user):
    return user.client.tools
