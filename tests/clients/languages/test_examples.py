"""The examples, and the stubs that `make stubs` has written."""

import json
import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[3]
JARS = ["protobuf", "guava", "geronimo-annotation-1.3-spec", "grpc-api", "grpc-protobuf", "grpc-stub"]


def run(*command, env=None, code=0, **options):
    done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, **options)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def test_grpcurl(server):
    path = f"{ROOT}/.tools/languages/bin:{os.environ['PATH']}"
    done = run(ROOT / "examples/grpcurl/run.sh", env={"PATH": path, "SEALRUN_DATA_DIR": str(server.data_dir)})
    lines = ["STATUS_SUCCEEDED", '{"total":42}', "the key is {{GRPCURL_EXAMPLE_KEY}}", "STATUS_SUCCEEDED"]
    assert done.stdout.splitlines() == lines
    assert not server.call("ListSecrets").secrets


def test_go(server, tmp_path):
    shutil.copytree(ROOT / "stubs/go", tmp_path / "src/example.com/stubs")
    debian = {"GO111MODULE": "off", "GOPATH": f"{tmp_path}:/usr/share/gocode", "CGO_ENABLED": "0"}
    run("go", "build", "example.com/stubs/...", env=debian)
    run("go", "build", "-o", program := tmp_path / "example", ROOT / "examples/go/main.go", env=debian)

    env = {"SEALRUN_ADDRESS": server.address, "SEALRUN_TOKEN": server.token}
    done = run(program, env=env, input="print('hello')\nreturn params['n'] * 2")
    assert (done.stdout, done.stderr) == ("42\n", "hello\n")
    assert json.loads(run(program, env=env, input="return '€' * 2_000_000").stdout) == "€" * 2_000_000
    assert "line 2: UNCAUGHT_EXCEPTION" in run(program, env=env, input="\n1 / 0", code=1).stderr
    assert "reason: TOKEN_INVALID" in run(program, env=env | {"SEALRUN_TOKEN": "x"}, input="", code=1).stderr


def test_the_java_stubs_compile(tmp_path):
    jars = ":".join(f"/usr/share/java/{name}.jar" for name in JARS)
    sources = (ROOT / "stubs/java").rglob("*.java")
    run("javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", jars, "-d", tmp_path, *sources)
    assert (tmp_path / "com/sealrun/runner/v1/RunnerServiceGrpc.class").exists()


def test_the_breaking_check_catches_a_renamed_field(tmp_path):
    shutil.copytree(ROOT / "protos", tmp_path / "protos")
    shutil.copy(ROOT / "buf.yaml", tmp_path)
    step = tmp_path / "protos/sealrun/runner/v1/step.proto"
    step.write_text(step.read_text().replace("string time_zone =", "string zone ="))
    buf = ROOT / "guest/bundling/node_modules/.bin/buf"
    released = ROOT / "tests/clients/languages/released.binpb"
    assert (
        '"time_zone" to "zone"' in run(buf, "breaking", "--against", released, cwd=tmp_path, code=100).stdout
    )
