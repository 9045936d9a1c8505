"""The grpcurl example, and the stubs that `make stubs` has written."""

import os
import shutil

from tests.clients.languages.programs import ROOT, run

JARS = ["protobuf", "guava", "geronimo-annotation-1.3-spec", "grpc-api", "grpc-protobuf", "grpc-stub"]


def test_grpcurl(server):
    path = f"{ROOT}/.tools/languages/bin:{os.environ['PATH']}"
    done = run(ROOT / "examples/grpcurl/run.sh", env={"PATH": path, "SEALRUN_DATA_DIR": str(server.data_dir)})
    lines = ["STATUS_SUCCEEDED", '{"total":42}', "the key is {{GRPCURL_EXAMPLE_KEY}}", "STATUS_SUCCEEDED"]
    assert done.stdout.splitlines() == lines
    assert not server.call("ListSecrets").secrets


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
