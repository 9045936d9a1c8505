import uuid
from pathlib import Path

import pytest


def test_secrets_from_a_file_to_their_deletion(sealrun, connected):
    Path(".env").write_text("export A='one-$value'\nB=two-value\n")
    sealrun("secrets", "import", ".env", "--expires", "30d")
    sealrun("secrets", "set", "A", "--allow-host", "api.example.com", "--description", "\x1b[2J", stdin="new")
    listed = sealrun("secrets", "list").out
    assert [line.split("\t")[:3] for line in listed.splitlines()] == [
        ["A", "2", "api.example.com"],
        ["B", "1", ""],
    ]
    assert "value" not in listed and "\x1b" not in listed
    assert "version 3, sealed" in sealrun("secrets", "restore", "A", 1).out
    assert [each["version"] for each in sealrun("secrets", "versions", "A", "--json").json] == [3, 2, 1]
    assert sealrun("audit", "--subject", "B", "--since", "1h", "--json").json[0]["action"] == "secret.put"
    sealrun("secrets", "delete", "A", "B")
    assert sealrun("secrets", "list", "--json").json == []


@pytest.mark.parametrize(
    "arguments",
    [
        ("secrets", "set", "K", "hunter2"),
        ("secrets", "set", "K=hunter2"),
        ("connections", "set", "c", "--key", "k=hunter2"),
        ("connections", "set", "c", "k=hunter2"),
    ],
)
def test_a_value_in_argv_is_refused_and_not_repeated(sealrun, arguments):
    refusal = sealrun(*arguments, code=2).err
    assert "never taken from the command line" in refusal and "hunter2" not in refusal


def test_a_tenant_gets_a_token_that_can_be_revoked(sealrun, server, monkeypatch):
    name, here = f"t{uuid.uuid4().hex}", ("--data-dir", server.data_dir)
    sealrun(
        "tenants", "create", name, "--set", "max-storage-bytes=1MiB", "--set", "allow_hosts=a.example", *here
    )
    settings = sealrun("tenants", "update", name, "--set", "scripts_disabled=true", "--json", *here).json[
        "settings"
    ]
    assert (settings["max_storage_bytes"], settings["network"]["allow_hosts"]) == ("1048576", ["a.example"])
    made = sealrun("tokens", "create", "--scope", "run,read", "--tenant", name, "--json", *here).json
    with monkeypatch.context() as patch:
        patch.setenv("SEALRUN_TOKEN", made["secret"])
        assert sealrun("status", "--json", *here).json["identity"]["tenant"] == name
        assert "SCOPE_MISSING" in sealrun("tokens", "list", *here, code=1).err
    sealrun("tokens", "revoke", made["token"]["id"], "--tenant", name, *here)
    assert sealrun("tokens", "list", "--tenant", name, "--json", *here).json == []
    assert "--yes" in sealrun("tenants", "delete", name, *here, code=2).err
    sealrun("tenants", "delete", name, "--yes", *here)


def test_a_key_rotation_is_waited_for(sealrun, connected):
    sealrun("secrets", "set", "K", stdin="a value")
    before = sealrun("keys", "status", "--json").json
    after = sealrun("keys", "rotate", "--json").json
    assert after["key_id"] != before["key_id"] and after["pending"] == "0"


def test_a_sandboxs_bad_lines_are_numbered_as_in_the_file(sealrun, connected):
    Path("requirements.txt").write_bytes(b"\xef\xbb\xbf# Data\r\n\r\n-e .\r\nsix\r\n./local\r\n")
    refusal = sealrun("sandboxes", "create", "s", "-r", "requirements.txt", code=1).err
    assert "line 3" in refusal and "line 5" in refusal


def test_an_empty_sandbox_from_creation_to_deletion(sealrun, connected):
    assert sealrun("sandboxes", "create", "s").out.startswith("s is ready")
    changed = sealrun("sandboxes", "update", "s", "-l", "javascript", "--with", "", "--json").json
    assert (changed["language"], changed["dependencies"]) == ("LANGUAGE_JAVASCRIPT", [])
    assert sealrun("sandboxes", "list").out.startswith("s\tjavascript\tready")
    sealrun("sandboxes", "delete", "s")
    sealrun("sandboxes", "get", "s", code=1)
