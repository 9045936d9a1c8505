"""The Go client, copied out of the checkout and built on Debian's packages."""

import json
import shutil

import pytest

from tests.clients.languages.programs import ROOT, run

MODULE = "example.com/sealrun"


@pytest.fixture(scope="module")
def go(tmp_path_factory):
    folder = tmp_path_factory.mktemp("go")
    shutil.copytree(ROOT / "clients/go", folder / "src" / MODULE)
    shutil.copytree(ROOT / "stubs/go", folder / "src/example.com/stubs")
    debian = {"GO111MODULE": "off", "GOPATH": f"{folder}:/usr/share/gocode", "CGO_ENABLED": "0"}
    return lambda *arguments, env=None: run("go", *arguments, env=debian | (env or {}), cwd=folder)


def test_the_committed_stubs_are_fresh():
    run(ROOT / "scripts/generate_go_stubs.sh", "--check")


def test_it_is_formatted_and_every_stub_compiles(go):
    assert run("gofmt", "-l", *ROOT.glob("clients/go/*.go"), ROOT / "examples/go").stdout == ""
    go("build", f"{MODULE}/...", "example.com/stubs/...")


def test_the_clients_own_tests_pass(go, over_tls):
    assert "--- PASS" in go("test", "-v", "-vet=off", "-timeout=120s", MODULE, env=over_tls).stdout


def test_the_example(go, as_tenant, losing_its_server, tmp_path):
    go("build", "-o", program := tmp_path / "example", ROOT / "examples/go/main.go")
    done = run(program, env=as_tenant, input="print('hello')\nreturn params['n'] * 2")
    assert (done.stdout, done.stderr) == ("42\n", "hello\n")
    assert json.loads(run(program, env=as_tenant, input="return '€' * 2_000_000").stdout) == "€" * 2_000_000
    assert "line 2: UNCAUGHT_EXCEPTION" in run(program, env=as_tenant, input="\n1 / 0", code=1).stderr
    assert "TOKEN_INVALID" in run(program, env=as_tenant | {"SEALRUN_TOKEN": "x"}, input="", code=1).stderr
    assert "Unavailable" in losing_its_server(program, make_input=lambda bash: f"os.system({bash!r})")
