"""A token means the same to the secrets service and to a runner on its own."""

import pytest

from sealrun_base.credentials import given_credential, given_or_own_credential
from sealrun_base.errors import StartupError
from sealrun_secrets.settings import SecretsSettings
from tests.support.server import Process, start_split_server

TOKEN = "t0ken-" * 8


@pytest.mark.parametrize("text", [TOKEN, f"{TOKEN}\n", f" {TOKEN}\r\n", f"\ufeff{TOKEN}\r\n"])
def test_a_setting_and_a_file_are_trimmed_alike(tmp_path, text):
    path = tmp_path / "runner-token"
    path.write_bytes(text.encode())
    for given in ({"runner_token": text}, {"runner_token_file": path}, {}):
        settings = SecretsSettings(data_dir=tmp_path, **given)
        assert given_or_own_credential(settings, "runner_token").read().reveal() == TOKEN


def test_only_a_file_of_our_own_may_be_missing(tmp_path):
    settings = SecretsSettings(data_dir=tmp_path, runner_token_file=tmp_path / "absent")
    assert given_or_own_credential(settings, "admin_token").read() is None
    with pytest.raises(StartupError, match="SEALRUN_RUNNER_TOKEN_FILE"):
        given_credential(settings, "runner_token").read()


async def test_separate_services_accept_tokens_with_line_ends(new_database, tmp_path):
    builder_file = tmp_path / "token"
    builder_file.write_bytes(f"\ufeffbuilder-{TOKEN}\n".encode())
    tokens = {"runner_token": f"{TOKEN}\n", "builder_token_file": builder_file}
    async with new_database() as url:
        with start_split_server(tmp_path / "data", url, **tokens) as server, server.secrets(KEY="four"):
            assert server.run("return {{KEY}}.length").result == 4
            assert server.call("CreateSandbox", name="box", language="LANGUAGE_PYTHON").name == "box"


def test_a_runner_refuses_a_token_of_two_lines_without_quoting_it(tmp_path):
    peers = {f"{name}_address": "127.0.0.1:1" for name in ("compiler", "builder", "secrets")}
    database_url = f"postgresql:///none?host={tmp_path}"
    runner = Process(
        tmp_path / "data", "runner", runner_token=f"{TOKEN}\nmore", database_url=database_url, **peers
    )
    try:
        assert runner.process.wait(120) == 1
    finally:
        runner.stop()
    assert "SEALRUN_RUNNER_TOKEN must hold one token" in runner.log.read_text()
    assert TOKEN not in runner.log.read_text()
