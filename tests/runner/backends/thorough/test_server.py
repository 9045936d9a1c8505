"""Steps through a whole server, on each provider."""

import pytest

from tests.runner.backends.serving import server_on
from tests.runner.backends.standins import STAND_INS
from tests.support.server import details, eventually, refused

SECRET = "s3cr3t-'\"$(x)`y`\\-value"
OWN_IMAGES = {"e2b_template": "base", "daytona_image": "base"}


@pytest.fixture(scope="module", params=STAND_INS)
def remote(request, tmp_path_factory):
    with server_on(
        request.param, tmp_path_factory.mktemp("remote"), provider_retry_seconds=1, **OWN_IMAGES
    ) as made:
        yield made


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "print('{{KEY}}')\nreturn [{{KEY}}, <a.n>]"),
        ("shell", 'echo "{{KEY}}"; echo "__SIM_RESULT__=[$(jq -Rn --arg k "$KEY" \'$k\'), <a.n>]"'),
        ("javascript", "import os from 'node:os'; console.log(`{{KEY}}`); return [{{KEY}}, <a.n>]"),
    ],
)
def test_a_secret_is_bound_and_masked_and_never_logged(remote, language, code):
    machines = len(remote.stand_in.machines)
    with remote.secrets(KEY=SECRET):
        ran = remote.run(code, language, blocks={"a": {"n": 7}})
    assert (ran.result, ran.stdout.splitlines()[0]) == ([SECRET, 7], "{{KEY}}")
    assert "s3cr3t" not in ran.masked_text
    assert len(remote.stand_in.machines) == machines + 1
    assert not [line for line in remote.stand_in.logged if "s3cr3t" in line]


def test_import_free_javascript_stays_local(remote):
    creates = remote.stand_in.calls["create"]
    assert (remote.run("return 1").result, remote.stand_in.calls["create"]) == (1, creates)


def test_a_tenant_may_choose_another_backend(remote):
    creates = remote.stand_in.calls["create"]
    assert remote.new_tenant(backend="local").run("return 1", "python").result == 1
    assert remote.stand_in.calls["create"] == creates


def test_files_go_in_and_out_and_a_session_keeps_them(remote):
    given = remote.upload(b"\0\xff" * 1000, "in put.bin")
    with remote.session() as session:
        assert (
            remote.run('cp "$INPUT_FILE" kept', "shell", inputs={"file": given}, session=session).result
            is None
        )
        ran = remote.run('cp kept "$STEP_OUT"', "shell", session=session)
    assert remote.download(ran.outcome.files[0].value) == b"\0\xff" * 1000
    eventually(lambda: not remote.stand_in.running)


def test_a_lost_client_takes_its_machine_with_it(remote):
    stream = remote.stream("echo begun; sleep 600", "shell")
    next(event for event in stream if event.stdout)
    assert remote.stand_in.running
    stream.cancel()
    eventually(lambda: not remote.stand_in.running)


def test_a_sealed_secret_is_refused(remote):
    sealed = {"value": SECRET, "allowed_hosts": ["api.test"]}
    with remote.secrets(SEALED=sealed), refused("FAILED_PRECONDITION", "SEALS_UNSUPPORTED"):
        remote.run("return {{SEALED}}", "python")


def test_a_tenants_deny_list_is_not_dropped(remote):
    tenant = remote.new_tenant(network={"deny_hosts": ["api.test"]})
    with refused("FAILED_PRECONDITION", "NETWORK_POLICY_UNENFORCEABLE"):
        tenant.run("return 1", "python")


def test_a_rate_limit_is_an_error_of_the_call_and_no_outcome(remote):
    remote.stand_in.fail("create", *[429] * 100)
    with refused("RESOURCE_EXHAUSTED", "PROVIDER_RATE_LIMITED") as raised:
        remote.run("return 1", "python")
    remote.stand_in.recover()
    assert details(raised.value).metadata["provider"] == remote.stand_in.name


def test_the_servers_deny_list_is_not_dropped(tmp_path):
    with server_on("e2b", tmp_path, egress_deny_hosts="api.test", **OWN_IMAGES) as server:
        with refused("FAILED_PRECONDITION", "NETWORK_POLICY_UNENFORCEABLE"):
            server.run("return 1", "python")
        assert not server.stand_in.machines


def test_a_stateful_session_is_refused_at_its_opening(remote):
    creates = remote.stand_in.calls["create"]
    with refused("FAILED_PRECONDITION", "STATE_UNSUPPORTED"):
        remote.call("OpenSession", stateful=True)
    assert remote.stand_in.calls["create"] == creates
