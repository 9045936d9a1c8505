"""Stands in for a container engine and its DNS.

A container is this host's programs at the image's paths, run as the image's user, with a read-only root, no
capabilities and its own processes. It has a loopback address where a real one has a network of its own.
"""

import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

import dns.message
import dns.rrset

from sealrun_base.database.installation import host_folders
from sealrun_sandbox.jail.interpreters import find_node
from tests.deploy.tools import DEPLOY, ROOT
from tests.support.server import COMMAND, eventually

_DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
ENTRYPOINT = json.loads(re.search(r"^ENTRYPOINT (.*)", _DOCKERFILE, re.M)[1])
UID = int(re.search(r"^USER (\d+)", _DOCKERFILE, re.M)[1])
_IMAGE_ENV = dict(re.findall(r"^ENV (\w+)=(.*)", _DOCKERFILE, re.M))
_ETC = ["alternatives", "apt", "ld.so.cache", "nsswitch.conf", "os-release", "protocols", "services", "ssl"]
_NAMESERVER = "127.0.0.53"
_numbers = itertools.count(1)


def listens(address, port):
    with contextlib.suppress(OSError), socket.create_connection((address, port), 5):
        return True
    return False


def new_address():
    return f"127.0.1.{next(_numbers)}"


class Container:
    def __init__(self, folder, address, port, command, env, mounts, read_only=()):
        """`mounts` gives the host's folder for each path; None for an empty one."""
        self.address, self.port, self.log = address, port, folder / "log"
        made = {
            "/etc/passwd": f"sealrun:x:{UID}:{UID}::/var/lib/sealrun:/bin/sh\n",
            "/etc/resolv.conf": f"nameserver {_NAMESERVER}\n",
            "/etc/hosts": "127.0.0.1 localhost\n",
        }
        same = ["/usr", "/bin", "/sbin", "/lib", "/lib64", ROOT, sys.base_prefix, find_node().parents[1]]
        options = ["--tmpfs", "/", "--dev", "/dev", "--bind", "/proc", "/proc", "--dir", "/etc/sealrun"]
        for path in map(Path, [*same, *(f"/etc/{name}" for name in _ETC)]):
            options += ["--dir", path.parent, "--ro-bind-try", path, path]
        for target, text in made.items():
            (source := folder / Path(target).name).write_text(text)
            options += ["--ro-bind", source, target]
        options += ["--ro-bind", DEPLOY / "haproxy.cfg", "/etc/sealrun/haproxy.cfg", "--dir", "/image"]
        options += ["--symlink", DEPLOY / "gateway.sh", "/image/sealrun-gateway"]
        options += ["--symlink", COMMAND, "/image/sealrun"]
        for number, (target, source) in enumerate(mounts.items()):
            (source := source or folder / f"volume{number}").mkdir(exist_ok=True)
            shutil.chown(source, UID, UID)
            options += ["--dir", Path(target).parent]
            options += ["--ro-bind" if target in read_only else "--bind", source, target]
        options += ["--remount-ro", "/", "--chdir", "/", "--unshare-pid", "--as-pid-1", "--die-with-parent"]
        drop = (
            f"--reuid={UID} --regid={UID} --clear-groups --no-new-privs --inh-caps=-all --bounding-set=-all"
        )
        start = f'mount -t proc proc /proc && exec setpriv {drop} --pdeathsig=KILL "$@"'
        path = f"/image:{find_node().parent}:/usr/sbin:/usr/bin:/bin"
        self._info = folder / "info"
        with self.log.open("w") as log, self._info.open("w") as info:
            options += ["--cap-add", "ALL", "--info-fd", str(info.fileno())]
            self.process = subprocess.Popen(
                ["bwrap", *options, "sh", "-c", start, "sh", *command],
                env={"PATH": path, "HOME": "/var/lib/sealrun", **_IMAGE_ENV, **env},
                stdout=log,
                stderr=log,
                pass_fds=[info.fileno()],
            )

    def wait_until_ready(self):
        eventually(lambda: listens(self.address, self.port) or self.process.poll() is not None, 150)
        assert self.process.poll() is None, self.log.read_text()

    def send(self, number=signal.SIGTERM):
        """Signals its first process, as an engine does."""
        if self.process.poll() is None:
            os.kill(json.loads(self._info.read_text())["child-pid"], number)


class Engine(socketserver.UDPServer):
    """Starts containers, and answers their DNS queries from `names`."""

    def __init__(self, new_folder):
        super().__init__((_NAMESERVER, 53), None)
        self.names, self._new_folder, self._containers = {}, new_folder, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, client):
        reply = dns.message.make_response(dns.message.from_wire(request[0]), recursion_available=True)
        question = reply.question[0]
        addresses = self.names.get(question.name.to_text(omit_final_dot=True))
        if not addresses:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif question.rdtype == dns.rdatatype.A:
            reply.answer.append(dns.rrset.from_text_list(question.name, 1, "IN", "A", list(addresses)))
        request[1].sendto(reply.to_wire(), client)

    def start(self, name, *arguments, **options):
        self._containers.append(Container(self._new_folder(name), *arguments, **options))
        return self._containers[-1]

    def start_postgres(self, user, password):
        """It is named `postgres`, and has a database named after the user."""
        script = """
            echo "$PASSWORD" >/tmp/password
            "$BIN/initdb" --no-sync --encoding=UTF8 --auth=scram-sha-256 --pwfile=/tmp/password -U "$NAME"
            echo "CREATE DATABASE $NAME" | "$BIN/postgres" --single -F postgres
            exec "$BIN/postgres" -F -h "$ADDRESS" -k /tmp -c dynamic_shared_memory_type=mmap
        """
        address = new_address()
        env = {"BIN": str(next(host_folders())), "PGDATA": "/tmp/data", "ADDRESS": address}
        env |= {"NAME": user, "PASSWORD": password}
        container = self.start("postgres", address, 5432, ["sh", "-ec", script], env, {"/tmp": None})
        eventually(lambda: "ready to accept" in container.log.read_text() or container.process.poll())
        container.wait_until_ready()
        self.names["postgres"] = [address]

    def server_close(self):
        for container in self._containers:
            container.send(signal.SIGKILL)
            container.process.wait()
            print(f"--- {container.log.parent.name}\n{container.log.read_text()[-1500:]}")
        self.shutdown()
        super().server_close()
