"""The process that cells are forked from. It never holds a step's code, data or secrets."""

import gc
import importlib
import os
import signal
import site
import socket
import sys
from pathlib import Path

from .. import runtimes
from ..javascript import node_process
from . import isolate_cell, kernel, orders, supervisor


def _preload(order: orders.TemplateOrder) -> None:
    for folder in order["python_paths"]:
        site.addsitedir(folder)
    for name in order["preload"]:
        try:
            importlib.import_module(name)
        except Exception:  # The step that imports it gets the error, with its own line.
            for part in [each for each in sys.modules if each.startswith(f"{name}.")]:
                del sys.modules[part]
    # Thread pools shut down on a real fork. A bare clone would leave the cell waiting for their threads.
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)


def main(control_fd: int) -> None:
    control = socket.socket(fileno=control_fd)
    order: orders.TemplateOrder = orders.receive(control)[0]
    gc.disable()  # A collection touches every object, and a cell pays for each page that it touches.
    if order["runtime"] == "isolate":
        runtimes.warm_isolates(Path(orders.V8))
    elif order["runtime"] == "node":
        node_process.warm(order["preload"], order["memory_bytes"])
    else:
        runtimes.warm()
        if order["preload"]:
            _preload(order)
    seccomp = kernel.Filter(bytes.fromhex(order["seccomp"]))
    gc.collect()
    gc.freeze()
    kernel.release_free_memory()
    sys.stdout.flush()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    orders.send(control, {})
    while True:
        cell, fds = orders.receive(control)
        if cell is None:
            os._exit(0)
        try:
            if kernel.fork_into_namespaces() == 0:
                control.close()
                if cell["runtime"] == "isolate":
                    isolate_cell.become_worker(cell, fds, seccomp)
                supervisor.supervise(cell, fds, seccomp)
        except OSError as error:
            supervisor.refuse(fds[0], error)
        for fd in fds:
            os.close(fd)
