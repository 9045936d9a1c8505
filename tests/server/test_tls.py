"""TLS between clients and the four services, and among the services."""

import contextlib

import grpc
import pytest

from sealrun import Client
from tests.support.server import Caller, Process, refused, start_split_server
from tests.support.tls import issue


def secure(processes, token, ca_file):
    credentials = grpc.ssl_channel_credentials(ca_file.read_bytes())
    channels = {name: grpc.secure_channel(each.address, credentials) for name, each in processes.items()}
    return Caller(channels, token)


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return issue(tmp_path_factory.mktemp("tls"), "127.0.0.1", "runners.internal")


@pytest.fixture(scope="module")
async def database(new_database):
    async with new_database() as url:
        yield url


@pytest.fixture(scope="module")
def split(tmp_path_factory, database, tls):
    """Its own channels are in the clear."""
    with start_split_server(tmp_path_factory.mktemp("split") / "data", database, **tls) as running:
        yield running


@pytest.fixture(scope="module")
def caller(split, tls):
    return secure(split.processes, split.token, tls["tls_ca_file"])


@contextlib.contextmanager
def another(split, database, service, **settings):
    peers = {f"{name}_address": each.address for name, each in split.processes.items() if name != "runner"}
    process = Process(split.data_dir, service, database_url=database.reveal(), **peers, **settings)
    try:
        yield process
    finally:
        process.stop()


def test_a_step_passes_through_four_services(split, caller, tls):
    with Client(address=split.address, token=split.token, ca_file=tls["tls_ca_file"]) as client:
        caller.call("PutSecret", name="KEY", value="sk-live-4f9a1c77")
        assert client.run("return {{KEY}}", language="python").masked_result == "{{KEY}}"
    with refused("NOT_FOUND"):  # The builder's answer, by way of the runner.
        caller.run("return 1", "python", sandbox="missing")


@pytest.mark.parametrize("method", ["ListSecrets", "Compile", "ListSandboxes", "GetCapabilities"])
def test_no_service_answers_in_the_clear_or_under_another_authority(split, caller, tmp_path, method):
    caller.call(method)
    for stranger in (
        split,
        secure(split.processes, split.token, issue(tmp_path, "127.0.0.1")["tls_ca_file"]),
    ):
        with pytest.raises(grpc.RpcError, match="failed to connect"):
            stranger.call(method)


def test_a_service_sends_no_token_to_a_peer_that_it_cannot_verify(split, database, tls, tmp_path):
    distrusting = tls | {"tls_ca_file": issue(tmp_path, "127.0.0.1")["tls_ca_file"]}
    with another(split, database, "compiler", **distrusting) as process:
        caller = secure({"compiler": process}, split.token, tls["tls_ca_file"])
        with refused("UNAVAILABLE", "PEER_UNAVAILABLE"):
            caller.call("Compile")


def test_runners_forward_to_each_other_by_address_or_under_a_shared_name(split, caller, database, tls):
    with another(split, database, "runner", tls_runner_name="runners.internal", **tls) as process:
        second = secure({"runner": process}, split.token, tls["tls_ca_file"])
        for opener, user in ((caller, second), (second, caller)):
            with opener.session() as session:
                opener.run("echo hi > note", "shell", session=session)
                assert user.run("cat note", "shell", session=session).stdout == "hi\n"


def test_a_file_that_is_no_authority_stops_start_up(split, database, tls):
    with another(split, database, "compiler", **tls | {"tls_ca_file": tls["tls_key_file"]}) as process:
        assert process.process.wait(120) == 1
        assert "key.pem holds no PEM certificate" in process.log.read_text()
