"""Where the gateway listens, its settings, and how it starts and stops."""

import os
import signal
import socket
import ssl

import httpx
import pytest

from sealrun_base.errors import StartupError
from sealrun_server import http_listener
from sealrun_server.settings import ServerSettings
from tests.gateway.harness import client_of, events_of, failure, lone_gateway, published_url
from tests.gateway.test_dify import run as run_for_dify
from tests.support.processes import descendants, is_alive, running_with
from tests.support.server import Process, eventually
from tests.support.tls import issue


def test_the_default_port_gives_way_but_one_that_was_asked_for_must_be_free(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        taken = holder.getsockname()[1]
        monkeypatch.setattr(http_listener, "DEFAULT_HTTP_PORT", taken)
        with http_listener.open_listener(ServerSettings(http_port=None)) as listener:
            assert listener.getsockname()[1] != taken
        with pytest.raises(StartupError, match="--http-port"):
            http_listener.open_listener(ServerSettings(http_port=taken))
    with http_listener.open_listener(ServerSettings(http_port=None)) as listener:
        assert listener.getsockname()[1] == taken


def test_a_bad_origin_stops_the_server_at_its_start(tmp_path):
    server = Process(tmp_path / "data", cors_origins="https://app.test/page")
    try:
        assert server.process.wait(120) == 1
    finally:
        server.stop()
    assert "SEALRUN_CORS_ORIGINS" in server.log.read_text()


def test_a_gateway_on_its_own_keeps_to_its_settings(server, tenant, tmp_path):
    settings = {
        "cors_origins": "https://app.test, https://other.test",
        "dify_timeout_seconds": 0.1,
        "http_stall_seconds": 1,
        "max_request_bytes": 200_000,
        "http_body_budget_bytes": 1,
    }
    with (
        lone_gateway(server, tmp_path / "data", **settings) as process,
        client_of(published_url(process), tenant.token) as http,
    ):
        assert http.get("/healthz").json() == {"status": "serving"}
        for origin, allowed in (("https://app.test", "https://app.test"), ("https://evil.test", None)):
            asking = {"origin": origin, "access-control-request-method": "POST"}
            for response in (http.options("/v1/run", headers=asking), http.post("/v1/run", headers=asking)):
                assert response.headers.get("access-control-allow-origin") == allowed

        timed_out = run_for_dify(http, "nodejs", "while (true);")
        assert timed_out["exit_code"] == -1 and "error: timeout" in timed_out["error"]

        assert failure(http.post("/v1/run", content=b" " * 200_001)) == (413, "REQUEST_TOO_LARGE")
        padding = {"inputs": {"padding": "x" * 190_000}}
        waiting = {"code": "await new Promise((done) => setTimeout(done, 60000))", **padding}
        with http.stream("POST", "/v1/run", json=waiting, headers={"accept": "text/event-stream"}):
            assert failure(http.post("/v1/run", json=waiting)) == (429, "GATEWAY_BUSY")
            assert http.post("/v1/run", json={"code": "1"}).is_success
        eventually(lambda: http.post("/v1/run", json={"code": "1", **padding}).is_success)

        head = f"POST /v1/files?name=a HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {tenant.token}\r\n"
        with socket.create_connection((http.base_url.host, http.base_url.port)) as connection:
            connection.sendall(f"{head}content-length: 9\r\n\r\nhalf".encode())
            assert connection.recv(100).startswith(b"HTTP/1.1 408")
    assert process.process.returncode == 0


def test_a_servers_gateway_starts_on_use_serves_tls_is_restarted_and_drains(tmp_path):
    tls = issue(tmp_path / "tls", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    published = f"--egress-host=self.test=127.0.0.1:{port}"
    server = Process(tmp_path / "data", f"--http-port={port}", published, workers=2, **tls)

    def gateways():
        return set(running_with("sealrun_server.gateway_main")) & set(descendants(server.process.pid))

    try:
        assert server.address and published_url(server) == f"https://127.0.0.1:{port}"
        assert not gateways()
        token = (server.data_dir / "admin-token").read_text().strip()
        trust = ssl.create_default_context(cafile=tls["tls_ca_file"])
        with client_of(published_url(server), token, verify=trust) as http:
            reaching = {"code": f"await fetch('https://self.test:{port}/healthz')"}
            # The next request must not reuse a connection to the process that is about to be killed.
            reply = http.post("/v1/run", json=reaching, headers={"connection": "close"})
            assert reply.json()["hosts"][0]["refusal"]

            (first,) = gateways()
            os.kill(first, signal.SIGKILL)
            eventually(lambda: not is_alive(first))
            slow = {
                "code": "console.log('began'); await new Promise((done) => setTimeout(done, 500)); return 1"
            }
            with http.stream(
                "POST", "/v1/run", json=slow, headers={"accept": "text/event-stream"}
            ) as response:
                events = events_of(response)
                assert [next(events)[0] for _ in range(2)] == ["started", "stdout"]
                (second,) = gateways()
                server.process.terminate()
                assert dict(events)["outcome"]["result"] == 1
            assert server.process.wait(90) == 0 and not is_alive(second)
            with pytest.raises(httpx.ConnectError):
                http.get("/healthz")
    finally:
        server.stop()
