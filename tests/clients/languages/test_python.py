"""The distribution with only the Python client, on the oldest and the newest libraries that it allows."""

import re
import sys

import pytest

from tests.clients.languages.programs import ROOT, example, run

UV = (sys.executable, ROOT / "scripts/uv_pip.py")
MAX_BYTES = 40_000_000
# After the manual's example: asyncio, errors' details, retries, saving, and every stub.
MORE = """
import asyncio, importlib, json, pkgutil, socket, grpc, sealrun
from sealrun.runner.v1 import runner_pb2, runner_pb2_grpc

async def main():
    async with sealrun.AsyncClient() as client:
        file = await client.values.upload_file(b"text", name="a.txt")
        file = sealrun.restore_handle(json.loads(json.dumps(sealrun.save_handle(file))))
        outcome = await client.run("return sim.files.readText(params.file)", inputs={"file": file})
        assert sealrun.Outcome.restore(outcome.save()).result == "text"
        assert [secret.name async for secret in client.secrets.list()] == ["API_KEY"]
asyncio.run(main())

def refusal(client):
    try:
        client.capabilities()
    except sealrun.SealrunError as error:
        return error.reason

assert refusal(Client(token="wrong")) == "TOKEN_INVALID"
with socket.socket() as unused:
    unused.bind(("127.0.0.1", 0))
    away = Client("127.0.0.1:%d" % unused.getsockname()[1], retry=sealrun.RetryPolicy(first_delay=0.001))
    assert refusal(away) == "UNAVAILABLE"

for module in pkgutil.walk_packages(sealrun.__path__, "sealrun."):
    importlib.import_module(module.name)
stub = runner_pb2_grpc.RunnerServiceStub(grpc.insecure_channel(client.address))
assert stub.Run.future(runner_pb2.RunRequest()).code() == grpc.StatusCode.UNAUTHENTICATED
"""


@pytest.mark.parametrize("resolution", ["lowest-direct", "highest"])
def test_the_client_alone_is_small_and_runs_steps(resolution, as_tenant, tmp_path):
    options = ["--resolution", resolution, "--compile-bytecode", "--target", tmp_path]
    run(*UV, "install", *options, "--reinstall-package", "sealrun-client", ROOT / "clients/python")
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < MAX_BYTES

    code = example("python-client.md", "python")
    # With -S, nothing of the checkout's environment can be imported.
    printed = run(sys.executable, "-S", "-", input=code + MORE, env=as_tenant, cwd=tmp_path).stdout
    assert printed.splitlines() == re.findall(r"  # (.*)", code)


def test_the_full_wheel_has_the_notices_of_its_javascript(tmp_path):
    run(*UV, "install", "--no-deps", "--reinstall", "--target", tmp_path, ROOT)
    for folder, package in [("sealrun_guest/javascript", "undici"), ("sealrun_compiler", "sucrase")]:
        notices = (tmp_path / folder / "vendor/THIRD-PARTY-NOTICES.txt").read_text()
        assert re.search(rf"^{package} [\d.]+ \(MIT\)\n\n[^=]*Permission is hereby granted", notices, re.M)
