"""Points E2B's SDKs at a test server."""

import os

import pytest
from e2b_code_interpreter import Sandbox


@pytest.fixture(scope="module")
def owner(server, url):
    """A tenant whose token is the SDKs' API key. They can reach nothing but the server's gateway."""
    tenant = server.new_tenant()
    assert url.startswith("http://127.0.0.1:")
    with pytest.MonkeyPatch.context() as patch:
        for name in [each for each in os.environ if each.startswith("E2B_")]:
            patch.delenv(name)
        patch.setenv("E2B_API_URL", url)
        patch.setenv("E2B_SANDBOX_URL", url)
        patch.setenv("E2B_API_KEY", tenant.call("CreateToken", scopes=["run"]).secret)
        patch.setenv("no_proxy", "127.0.0.1")
        yield tenant


@pytest.fixture(scope="module")
def sandbox(owner):
    with Sandbox.create(envs={"GREETING": "hello"}, timeout=900) as made:
        yield made
