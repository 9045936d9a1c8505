"""A real S3 server on loopback: SeaweedFS, whose `weed` must be on PATH. `make test-s3` sees to that."""

import contextlib
import json
import secrets
import shutil
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

_START_SECONDS = 120
_SERVICES = ("master", "volume", "filer", "s3")


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


class S3Server:
    """It keeps its ports and its data over `stop` and `start`."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        names = [f"{service}.{port}" for service in _SERVICES for port in ("port", "port.grpc")]
        self._ports = dict(zip(names, _free_ports(len(names)), strict=True))
        self._key = {"accessKey": "sealrun", "secretKey": secrets.token_hex(16)}
        self._process = None

    def start(self):
        program = shutil.which("weed")
        assert program, "SeaweedFS's `weed` isn't on PATH; `make test-s3` installs it"
        identity = {
            "name": "tests",
            "credentials": [self._key],
            "actions": ["Admin", "Read", "List", "Write"],
        }
        (self._folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = {
            **self._ports,
            **dict.fromkeys(("ip", "ip.bind", "s3.ip.bind"), "127.0.0.1"),
            "dir": ".",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "filer.localSocket": "filer.sock",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 200,
            "volume.preStopSeconds": 0,
        }
        command = [program, "server", *(f"-{name}={value}" for name, value in options.items())]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        deadline = time.monotonic() + _START_SECONDS
        while not self._serves():
            assert self._process.poll() is None and time.monotonic() < deadline, (
                self._folder / "log"
            ).read_text()
            time.sleep(0.2)

    def _send(self, port, method, path, body=None):
        url = f"http://127.0.0.1:{self._ports[port]}{path}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(urllib.request.Request(url, body, method=method), timeout=30).close()

    def _serves(self):
        with contextlib.suppress(OSError):
            self._send("s3.port", "GET", "/status")
            self._send("filer.port", "PUT", "/probe", bytes(100_000))  # This needs a volume.
            return True
        return False

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def new_bucket(self):
        """The settings, by their short names, of a blob store in a new bucket."""
        name = f"b{secrets.token_hex(6)}"
        self._send("filer.port", "POST", f"/buckets/{name}/")
        return {
            "blob_url": f"s3://{name}/sealrun",
            "blob_endpoint": f"http://127.0.0.1:{self._ports['s3.port']}",
            "blob_region": "us-east-1",
            "blob_access_key_id": self._key["accessKey"],
            "blob_secret_access_key": self._key["secretKey"],
        }


@contextlib.contextmanager
def running_s3(folder):
    server = S3Server(folder)
    try:
        server.start()
        yield server
    finally:
        server.stop()
