"""The OpenAPI document under a standard validator and schemathesis. `make test-http` installs them."""

import subprocess
import sys
from pathlib import Path

import pytest

from sealrun_gateway.catalog import PUBLIC_METHODS
from tests.gateway.harness import client_of, published_url
from tests.support.server import start_server

TOOLS = Path(__file__).resolve().parents[2] / ".tools/openapi"
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,"
    "unsupported_method"
)
# OpenSession may wait for a build or a free place, and schemathesis can't frame a Connect stream.
LEFT_OUT = [
    "OpenSession",
    *(each.name for each in PUBLIC_METHODS if each.client_streaming or each.server_streaming),
]
pytestmark = pytest.mark.timeout(600)


def tool(folder, name, *arguments):
    command = [sys.executable, TOOLS / "bin" / name, *arguments]
    done = subprocess.run(command, cwd=folder, env={"PYTHONPATH": str(TOOLS)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr


def test_the_document_is_valid_and_the_server_keeps_to_it(tmp_path):
    # It builds nothing and its steps reach nothing, whatever the generated requests ask for.
    with start_server(tmp_path / "data", http_port=0, build_workers=0) as server:
        url = published_url(server.processes["runner"])
        tenant = server.new_tenant(network={"restricted": True})
        with client_of(url, "") as http:
            (tmp_path / "openapi.json").write_bytes(http.get("/openapi.json").content)
        tool(tmp_path, "openapi-spec-validator", "openapi.json")
        options = {
            "url": url,
            "header": f"Authorization: Bearer {tenant.token}",
            "checks": CHECKS,
            "phases": "examples,fuzzing",
            "max-examples": 5,
            "seed": 1,
            "exclude-path-regex": f"/({'|'.join(LEFT_OUT)})$",
        }
        tool(
            tmp_path,
            "schemathesis",
            "run",
            "openapi.json",
            *(f"--{name}={value}" for name, value in options.items()),
        )
