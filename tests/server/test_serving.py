"""A server's life, overload, and several runners on one database."""

import socket
import subprocess

import grpc
import pytest
from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc

from sealrun.runner.v1.run_service_pb2 import RunRecord
from tests.support.processes import descendants, is_alive, running_with
from tests.support.server import (
    COMMAND,
    Caller,
    Process,
    Ran,
    Server,
    details,
    eventually,
    refused,
    start_server,
    start_split_server,
)
from tests.support.steps import long_sleep, until_output


def test_overload_is_refused_at_once(tmp_path):
    settings = {"max_running_steps": 1, "max_queued_steps": 1, "heartbeat_seconds": 0.1}
    with start_server(tmp_path / "data", **settings) as server:
        running = server.stream(long_sleep()[0], "shell")
        until_output(running)
        queued = server.stream("return 2", limits={"timeout": {"seconds": 1}})
        waited = [next(queued) for _ in range(15)]
        assert waited[-1].HasField("heartbeat")
        with refused("RESOURCE_EXHAUSTED", "QUEUE_FULL") as caught:
            server.run("return 3")
        assert details(caught.value, error_details_pb2.RetryInfo).retry_delay.ToMilliseconds() > 0
        running.cancel()
        assert Ran.of([*waited, *queued]).result == 2  # Its wait didn't count against its time.


def test_sigterm_drains_then_stops_everything(tmp_path):
    with start_server(tmp_path / "data", drain_seconds=4) as server:
        process = server.processes["runner"].process
        streams = [server.stream(code, "shell") for code in ("echo began; sleep 1", long_sleep()[0])]
        firsts = [until_output(each) for each in streams]
        family = descendants(process.pid)
        process.terminate()
        eventually(lambda: "Stopping" in server.processes["runner"].log.read_text())
        with refused("UNAVAILABLE", "DRAINING"):
            server.run("return 1")
        statuses = [Ran.of([*first, *stream]).status for first, stream in zip(firsts, streams, strict=True)]
        assert statuses == ["succeeded", "cancelled"] and process.wait(60) == 0
        assert not any(map(is_alive, family)) and not list(server.data_dir.glob("scratch/*"))
        assert (server.data_dir / "admin-token").stat().st_mode & 0o777 == 0o600


def test_a_killed_server_leaves_no_step_and_starts_again(tmp_path):
    code, mark = long_sleep()
    with start_server(tmp_path / "data") as server:
        server.call("PutSecret", name="K", value="plum-7731")
        file = server.upload(b"kept", "a.txt")
        stream = server.stream(code, "shell", request_id="r")
        run_id = until_output(stream)[0].started.run_id
        server.call("GetRun", run_id=run_id)
        process = server.processes["runner"].process
        family = descendants(process.pid)
        process.kill()
        eventually(lambda: not running_with(mark) and not any(map(is_alive, family)))
    with start_server(tmp_path / "data", port=server.address.rpartition(":")[2]) as again:
        assert again.token == server.token
        grpc.channel_ready_future(again.channels["runner"]).result(60)
        assert (again.run("return {{K}}").result, again.download(file)) == ("plum-7731", b"kept")
        assert again.call("GetRun", run_id=run_id).state == RunRecord.STATE_OUTCOME_UNKNOWN
        with refused("FAILED_PRECONDITION", "OUTCOME_UNKNOWN"):
            again.run(code, "shell", request_id="r")


def test_without_a_jail_steps_are_refused_with_the_remedy(tmp_path):
    with start_server(tmp_path / "data", bubblewrap="/nowhere/bwrap") as server:
        for language in ("javascript", "python"):
            with refused("FAILED_PRECONDITION", "ISOLATION_UNAVAILABLE") as caught:
                server.run("1", language)
            assert "Install bubblewrap" in caught.value.details()
        assert server.call("GetCapabilities").refusals
        check = health_pb2_grpc.HealthStub(server.channels["runner"]).Check
        states = health_pb2.HealthCheckResponse
        for service, state in (
            ("", states.NOT_SERVING),
            ("sealrun.secrets.v1.SecretsService", states.SERVING),
        ):
            assert check(health_pb2.HealthCheckRequest(service=service)).status == state
        assert not (server.data_dir / "ready").exists()


def test_without_cgroups_a_watchdog_limits_memory(tmp_path):
    with start_server(tmp_path / "data", cgroups="false") as server:
        limits = {"memory_bytes": 64 * 2**20}
        code = "import time\nx = b'x' * 300_000_000\ntime.sleep(20)"
        assert server.run(code, "python", limits=limits).status == "out_of_memory"
        assert "best effort" in server.call("GetCapabilities").backends[0].description


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--host", "0.0.0.0"], "--allow-plaintext"),
        (["--port", "99999"], "SEALRUN_PORT"),
        (["--tls-cert-file", "/dev/null", "--tls-key-file", "/dev/null"], "PEM"),
        (["runner"], "SEALRUN_DATABASE_URL"),
        (["compiler"], "--secrets-address"),
        (["compiler", "--secrets-address", "127.0.0.1:1", "--port", "TAKEN"], "another server"),
    ],
)
def test_a_bad_start_says_how_to_mend_it(tmp_path, arguments, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        arguments = [each.replace("TAKEN", str(taken.getsockname()[1])) for each in arguments]
        command = [COMMAND, "serve", *arguments, "--data-dir", str(tmp_path)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr


def test_any_runner_serves_a_session_a_retry_or_a_cancellation(tmp_path, database_url):
    with start_split_server(tmp_path / "data", database_url) as first:
        peers = {
            f"{name}_address": each.address for name, each in first.processes.items() if name != "runner"
        }
        process = Process(first.data_dir, "runner", database_url=database_url.reveal(), **peers)
        try:
            second = Server(first.processes | {"runner": process})
            session = second.call("OpenSession").session
            first.run("echo hi > note", "shell", session=session)
            assert second.run("cat note", "shell", session=session).stdout == "hi\n"

            code = long_sleep()[0]
            began = second.stream(code, "shell", request_id="r")
            run_id = until_output(began)[0].started.run_id
            retry = first.stream(code, "shell", request_id="r")
            seen = until_output(retry)
            first.call("CancelRun", run_id=run_id)
            outcome = Ran.of([*seen, *retry]).outcome
            assert outcome.run_id == run_id and first.run(code, "shell", request_id="r").outcome == outcome
        finally:
            process.stop()
        with refused("FAILED_PRECONDITION", "SESSION_LOST"):
            first.run("cat note", "shell", session=session)


def test_workers_share_a_port_and_end_with_the_first(tmp_path):
    with start_server(tmp_path / "data", workers=2) as server, server.session() as session:
        server.run("echo hi > note", "shell", session=session)
        holders = set()

        def both_have_served():
            with grpc.insecure_channel(server.address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
                caller = Caller({"runner": channel}, server.token)
                assert caller.run("cat note", "shell", session=session).stdout == "hi\n"
                with caller.session() as own:
                    caller.run("true", "shell", session=own)
                    holders.update(
                        each.parents[1] for each in server.data_dir.glob(f"scratch/*/*/session-{own}")
                    )
            return len(holders) == 2

        eventually(both_have_served)
        family = descendants(server.processes["runner"].process.pid)
    assert not any(map(is_alive, family)) and not list(server.data_dir.glob("scratch/*"))
