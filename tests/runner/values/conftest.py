import pytest

from tests.runner.tools.model import open_model
from tests.server.collector import collecting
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
def telemetry():
    with collecting("http/protobuf") as opened:
        yield opened


@pytest.fixture(scope="package")
def server(tmp_path_factory, registry, model, telemetry):
    """With its own embedded database, whose files the tests read."""
    settings = {"secrets_upkeep_interval": 0.2, **registry.settings, **model.settings("openai")}
    with start_server(tmp_path_factory.mktemp("storage") / "data", env=telemetry[1], **settings) as running:
        yield running
