import os

import pytest


@pytest.fixture(autouse=True)
def no_ambient_server(monkeypatch, tmp_path):
    """No test may find a server that it didn't start."""
    for name in ("ADDRESS", "TOKEN", "TENANT", "TLS_CA_FILE"):
        monkeypatch.delenv(f"SEALRUN_{name}", raising=False)
    monkeypatch.setenv("SEALRUN_DATA_DIR", os.fspath(tmp_path / "data"))
