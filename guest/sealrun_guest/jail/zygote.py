"""The process that jails are forked from. It never holds a step's code, data or secrets."""

import gc
import importlib
import os
import signal
import site
import socket
import sys
from pathlib import Path
from typing import NoReturn

from .. import runtimes
from ..javascript import node_process
from . import isolate_worker, kernel, packets, supervisor


def _preload(config: packets.ZygoteConfig) -> None:
    for folder in config["python_paths"]:
        site.addsitedir(folder)
    for name in config["preload"]:
        try:
            importlib.import_module(name)
        except Exception:  # The step that imports it gets the error, with its own line.
            for part in [each for each in sys.modules if each.startswith(f"{name}.")]:
                del sys.modules[part]
    # Thread pools shut down on a real fork. A bare clone would leave the jail waiting for their threads.
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)


def _warm_stateful() -> None:
    """No other zygote loads these modules, since every jail pays for its zygote's size."""
    from ..kernels import main as kernels
    from .stateful import keeper  # noqa: F401

    kernels.warm()


def main(control_fd: int) -> None:
    control = socket.socket(fileno=control_fd)
    config: packets.ZygoteConfig = packets.receive(control)[0]
    gc.disable()  # A collection touches every object, and a jail pays for each page that it touches.
    if config["runtime"] == "isolate":
        runtimes.warm_isolates(Path(packets.V8))
    elif config["runtime"] == "node":
        node_process.warm(config["preload"], config["memory_bytes"])
    else:
        runtimes.warm()
        if config["preload"]:
            _preload(config)
        if config["stateful"]:
            _warm_stateful()
    seccomp = kernel.Filter(bytes.fromhex(config["seccomp"]))
    gc.collect()
    gc.freeze()
    kernel.release_free_memory()
    sys.stdout.flush()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    packets.send(control, packets.ZygoteReady(kind="zygote_ready"))
    _fork_jails(control, seccomp)


def _fork_jails(control: socket.socket, seccomp: kernel.Filter) -> NoReturn:
    jail: packets.JailConfig | None
    while True:
        jail, fds = packets.receive(control)
        if jail is None:
            os._exit(0)
        try:
            if kernel.fork_into_namespaces() == 0:
                control.close()
                if jail["runtime"] == "isolate":
                    isolate_worker.become_worker(jail, fds, seccomp)
                supervisor.supervise(jail, fds, seccomp)
        except OSError as error:
            supervisor.report_failure(fds[0], error)
        for fd in fds:
            os.close(fd)
