import io
import json
import os
import sys
from dataclasses import dataclass

import pytest

from sealrun_cli.main import main


@dataclass
class Ended:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def own_folders(monkeypatch, tmp_path):
    """No test may find a server that it didn't start."""
    for name in ("ADDRESS", "TOKEN", "TENANT", "TLS_CA_FILE"):
        monkeypatch.delenv(f"SEALRUN_{name}", raising=False)
    monkeypatch.setenv("SEALRUN_DATA_DIR", os.fspath(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sealrun(monkeypatch, capsys):
    """Runs the command in this process, and checks its exit code."""

    def command(*arguments, stdin=b"", code=0):
        content = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        with pytest.raises(SystemExit) as caught:
            main([str(each) for each in arguments])
        ended = Ended(caught.value.code, *capsys.readouterr())
        assert ended.code == code, ended
        return ended

    return command


@pytest.fixture
def connected(own_folders, monkeypatch, server, tenant):
    monkeypatch.setenv("SEALRUN_ADDRESS", server.address)
    monkeypatch.setenv("SEALRUN_TOKEN", tenant.token)
