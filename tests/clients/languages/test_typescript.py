"""The TypeScript client, as its users get it: built, type-checked, and run against a server with TLS."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.server import Process
from tests.support.tls import issue

ROOT = Path(__file__).parents[3]
CLIENT = ROOT / "clients/typescript"


def run(*command, env=None, **options):
    options = {"cwd": CLIENT, "env": os.environ | (env or {}), **options}
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module", autouse=True)
def built():
    run("npm", "run", "build")


def test_the_clients_own_tests_pass(tmp_path):
    tls = issue(tmp_path, "127.0.0.1")
    process = Process(tmp_path / "data", **tls)
    try:
        env = {"SEALRUN_ADDRESS": process.address, "SEALRUN_TLS_CA_FILE": str(tls["tls_ca_file"])}
        env["SEALRUN_TOKEN"] = (process.data_dir / "admin-token").read_text()
        assert re.search(r"pass [1-9]", run("npm", "test", env=env))
    finally:
        process.stop()


def test_the_manuals_example_prints_what_it_says(server, tenant):
    code = re.search(r"```ts\n(.*?)```", (ROOT / "docs/other-languages.md").read_text(), re.S)[1]
    env = {"SEALRUN_ADDRESS": server.address, "SEALRUN_TOKEN": tenant.token}
    printed = run("node", "--input-type=module", env=env, input=code)
    assert printed.splitlines() == re.findall(r"; // (.*)", code)
