"""The Dockerfile, and the services started with the commands and variables that Compose resolves."""

import json

import grpc
import httpx

from tests.deploy.containers import ENTRYPOINT, new_address
from tests.deploy.tools import DEPLOY, ROOT, TOOLS, answers, make_credentials, run
from tests.support.server import COMMAND, SERVICES, Caller, eventually


def test_the_dockerfile_lints():
    assert not run(ROOT / ".tools/hadolint/bin/hadolint", DEPLOY / "Dockerfile").stdout


def test_credentials_are_private_and_never_replaced(tmp_path):
    made = make_credentials(file := tmp_path / "env")
    assert len(set(made.values())) == len(made) and file.stat().st_mode & 0o077 == 0
    assert "exists" in run(DEPLOY / "make-credentials.sh", file, code=1).stderr
    assert made["SEALRUN_ROOT_KEY"] in file.read_text()


def test_the_command_line_and_http_work_through_the_gateways(engine, tmp_path):
    credentials = make_credentials(tmp_path / "env")
    compose = [TOOLS / "docker-compose", "--file", DEPLOY / "compose.yaml", "--env-file", tmp_path / "env"]
    services = json.loads(run(*compose, "config", "--format", "json").stdout)["services"]
    database = services.pop("postgres")["environment"]
    engine.start_postgres(database["POSTGRES_USER"], database["POSTGRES_PASSWORD"])
    containers = []
    for name, service in services.items():
        address = new_address()
        engine.names[name] = [address]
        env = {key: value.replace("0.0.0.0", address) for key, value in service["environment"].items()}
        mounts = dict.fromkeys(service["tmpfs"])
        for volume in service.get("volumes", ()):
            mounts[volume["target"]] = tmp_path / volume["source"] if "source" in volume else None
        command = [*(service.get("entrypoint") or ENTRYPOINT), *(service.get("command") or ())]
        port = service["ports"][0]["target"] if "ports" in service else 7325
        containers.append(engine.start(name, address, port, command, env, mounts))
    gateway, http = (containers[list(services).index(name)] for name in ("gateway", "http"))
    for container in containers:
        container.wait_until_ready()
    address, token = f"{gateway.address}:{gateway.port}", credentials["SEALRUN_ADMIN_TOKEN"]
    with grpc.insecure_channel(address) as channel:
        eventually(lambda: answers(Caller(dict.fromkeys(SERVICES, channel), token)))

    env = {"SEALRUN_ADDRESS": address, "SEALRUN_TOKEN": token}
    (tmp_path / "step.py").write_text("return params['n'] * 2")
    assert run(COMMAND, "run", tmp_path / "step.py", "--input", "n=21", env=env).stdout.strip() == "42"
    assert run(COMMAND, "values", "upload", tmp_path / "step.py", env=env).stdout
    assert run(COMMAND, "secrets", "list", env=env).stdout == ""

    with httpx.Client(base_url=f"http://{http.address}:{http.port}", trust_env=False, timeout=60) as client:
        eventually(lambda: client.get("/healthz").is_success)
        headers = {"authorization": f"Bearer {token}"}
        assert client.post("/v1/run", json={"code": "return 42"}, headers=headers).json()["result"] == 42
