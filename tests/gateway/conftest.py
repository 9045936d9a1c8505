import pytest

from tests.gateway.harness import client_of, gateway_url


@pytest.fixture(scope="session")
def url(server, tmp_path_factory):
    with gateway_url(server, tmp_path_factory.mktemp("gateway") / "data") as found:
        yield found


@pytest.fixture
def http(url, tenant):
    """An HTTP client with the admin token of the fresh `tenant`."""
    with client_of(url, tenant.token) as client:
        yield client
