"""The shipped HAProxy, on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.server import SERVICES, eventually

_CONFIGURATION = Path(__file__).parents[2] / "deploy/haproxy.cfg"


class HAProxy:
    """`backends` has each service's address. It keeps its own address when it is killed and started again."""

    def __init__(self, backends):
        self._backends = backends
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.start()

    def start(self):
        program = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "These tests need HAProxy."
        env = {f"SEALRUN_{name.upper()}_ADDRESS": self._backends[name] for name in SERVICES}
        env |= {"GATEWAY_BIND": f"fd@{self._listener.fileno()}", "GATEWAY_MAX_REPLICAS": "1"}
        command = [program, "-db", "-f", _CONFIGURATION]
        self._process = subprocess.Popen(command, env=env, pass_fds=[self._listener.fileno()])
        self.wait_for_runner()

    def wait_for_runner(self):
        def is_serving():
            with contextlib.suppress(grpc.RpcError), grpc.insecure_channel(self.address) as channel:
                return health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=5)

        eventually(is_serving)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def close(self):
        self.kill()
        self._listener.close()
