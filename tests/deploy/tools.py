"""The programs that `make test-deploy` installs."""

import os
import subprocess
from pathlib import Path

import grpc

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/sealrun"
TOOLS = ROOT / ".tools/deploy/bin"


def run(*command, env=None, code=0):
    done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def make_credentials(path):
    run(DEPLOY / "make-credentials.sh", path)
    return dict(line.split("=") for line in path.read_text().splitlines())


def answers(caller):
    """The gateway finds replicas a moment after they are ready."""
    try:
        return [caller.call(name) for name in ("ListSecrets", "Compile", "ListSandboxes", "GetCapabilities")]
    except grpc.RpcError:
        return False
