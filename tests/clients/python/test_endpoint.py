import fcntl
import subprocess
import sys

import pytest

from sealrun._client.endpoint import find_data_dir, find_endpoint
from sealrun.errors import ConfigurationError
from sealrun_base.settings import default_data_dir


@pytest.fixture
def folder():
    path = find_data_dir()
    path.mkdir()
    for name, text in {
        "address": "127.0.0.1:7001",
        "admin-token": "admin",
        "platform-token": "platform",
    }.items():
        (path / name).write_text(text + "\n")
    with (path / "address").open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        yield path


def found(**given):
    endpoint = find_endpoint(**given)
    return str(endpoint.address), endpoint.token, endpoint.tenant


def test_arguments_come_before_the_environment_and_that_before_the_folder(folder, monkeypatch):
    assert found() == ("127.0.0.1:7001", "admin", "")
    for name, value in {"ADDRESS": "env.example:1", "TOKEN": "env\r\n", "TENANT": "one"}.items():
        monkeypatch.setenv(f"SEALRUN_{name}", value)
    assert found() == ("env.example:1", "env", "one")
    assert found(address="[::1]:2", token="given", tenant="two") == ("[::1]:2", "given", "two")
    assert found(data_dir=folder, tenant="default") == ("127.0.0.1:7001", "admin", "default")


def test_the_folders_tokens_go_to_its_own_server_only(folder):
    assert found(address="localhost:7001")[1] == "admin"
    for other in ("127.0.0.1:7002", "other.example:7001"):
        with pytest.raises(ConfigurationError, match="SEALRUN_TOKEN"):
            find_endpoint(other)


def test_another_tenant_takes_the_platforms_token(folder, monkeypatch):
    monkeypatch.setenv("SEALRUN_TENANT", "acme")
    assert found()[1:] == ("platform", "acme")
    assert found(platform=True)[1:] == ("platform", "")


@pytest.mark.parametrize(
    ("address", "tls"),
    [
        ("127.0.0.1:1", False),
        ("localhost:1", False),
        ("[::1]:1", False),
        ("https://localhost:1", True),
        ("steps.example:1", True),
        ("10.0.0.8:1", True),
        ("https://steps.example", True),
        ("http://steps.example:1", False),
    ],
)
def test_a_token_leaves_the_machine_in_the_clear_only_on_request(address, tls):
    assert find_endpoint(address, "token").tls is tls


@pytest.mark.parametrize(
    "address", ["host", "host:port", "ftp://h:1", "h:1/path", "me:hunter2@h:1", "h:99999", "[::1"]
)
def test_a_bad_address_is_refused_without_being_quoted(address):
    with pytest.raises(ConfigurationError, match="HOST:PORT") as caught:
        find_endpoint(address, "token")
    assert "hunter2" not in str(caught.value)


def test_the_folders_own_server_needs_no_tls_under_its_host_name(folder):
    (folder / "address").write_text("this-host:7001")
    assert not find_endpoint().tls


def test_a_killed_servers_address_gets_no_token(tmp_path):
    (tmp_path / "address").write_text("127.0.0.1:7001")
    (tmp_path / "admin-token").write_text("admin")
    with pytest.raises(ConfigurationError, match="No server runs"):
        find_endpoint(data_dir=tmp_path)


def test_with_no_server_the_error_says_how_to_get_one():
    with pytest.raises(ConfigurationError, match="sealrun serve"):
        find_endpoint()


def test_a_token_is_never_shown():
    assert "hunter2" not in repr(find_endpoint("localhost:1", "hunter2"))
    with pytest.raises(ConfigurationError, match=r"^The token must be printable ASCII\.$"):
        find_endpoint("localhost:1", "hunter2\nx")


def test_the_default_folder_is_the_servers(monkeypatch):
    monkeypatch.delenv("SEALRUN_DATA_DIR")
    assert find_data_dir() == default_data_dir()
    monkeypatch.setenv("XDG_DATA_HOME", "/elsewhere")
    assert find_data_dir() == default_data_dir()


def test_the_package_loads_grpc_only_for_a_client_and_never_a_service():
    code = """if True:
        import sys, sealrun.runner.v1.step_pb2
        assert "grpc" not in sys.modules
        from sealrun import Client
        assert not [name for name in sys.modules if name.startswith("sealrun_")]
    """
    subprocess.run([sys.executable, "-c", code], check=True)
