"""Pid 1 of a cell: it builds the walls, starts the step's process, watches it, and says how it ended.

Its packets to the runner: {} with its pidfd and the network's sockets, or {error}; then {file, size} with a
descriptor for each output; and last the ending.
"""

import json
import os
import resource
import select
import signal
import socket
import time
from typing import Any, NoReturn

from .. import deadline, network, outputs, runtimes
from ..shell import places
from . import kernel, orders, walls
from .watchdog import Watchdog


def refuse(control_fd: int, error: OSError) -> None:
    try:  # noqa: SIM105
        os.write(control_fd, json.dumps({"error": error.strerror or type(error).__name__}).encode())
    except OSError:
        pass


def supervise(order: orders.CellOrder, fds: list[int], seccomp: kernel.Filter) -> NoReturn:
    try:
        control = socket.socket(fileno=fds[0])
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        walls.build(order)
        sockets = network.prepare()
        own = os.pidfd_open(1)
        orders.send(control, {}, [own, *(each.fileno() for each in sockets)])
        os.close(own)
        for each in sockets:
            each.close()
        if (step := os.fork()) == 0:
            _become_step(order, control, fds, seccomp)
        for fd in fds[1:]:
            os.close(fd)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # With no handler, pid 1 can't be sent a signal.
        _watch(order, control, step)
    except OSError as error:
        refuse(fds[0], error)
    finally:
        os._exit(0)


def _become_step(
    order: orders.CellOrder, control: socket.socket, fds: list[int], seccomp: kernel.Filter
) -> NoReturn:
    _, channel, stdout, stderr, *entrances = fds
    for fd, number in ((stdout, 1), (stderr, 2)):
        os.dup2(fd, number)
        os.close(fd)
    walls.confine(order, entrances, seccomp)
    control.close()
    runtimes.serve(order["runtime"], channel, order["memory_bytes"], order["cpus"], order["rehearse"])


def _reap(step: int, flags: int) -> int | None:
    """Collect children, orphans among them. Returns the step's wait status if it was one."""
    found = None
    try:
        while (ended := os.waitpid(-1, flags))[0]:
            found = ended[1] if ended[0] == step else found
    except ChildProcessError:
        pass
    return found


def _is_out_of_time(control: socket.socket) -> bool:
    has_news = any(select.select([control], [], [], 0))
    return has_news and orders.receive(control)[0] == orders.OUT_OF_TIME


def _watch(order: orders.CellOrder, control: socket.socket, step: int) -> None:
    events = select.poll()
    events.register(control, select.POLLIN)  # The runner stops the step by a packet, or by hanging up.
    events.register(os.pidfd_open(step), select.POLLIN)
    watchdog = Watchdog(order, report_to=control)
    if order["rehearse"]:  # The step may already be running, so only what is safe beside it.
        watchdog.final_breach()
    watch: orders.WatchOrder | None = orders.receive(control)[0]
    if watch is None:
        return
    status, breach = None, ""
    while status is None and not breach and not events.poll(watchdog.pause() * 1000):
        status, breach = _reap(step, os.WNOHANG), watchdog.breach(time.monotonic())
    is_out_of_time = status is None and not breach and _is_out_of_time(control)
    place = deadline.ask(order["runtime"], step) if is_out_of_time else {}
    try:  # noqa: SIM105
        os.kill(-1, signal.SIGKILL)
    except ProcessLookupError:
        pass
    last = _reap(step, 0)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    ending: dict[str, Any] = {
        "status": last if status is None else status,
        "breach": breach or watchdog.final_breach(),
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_memory_bytes": watchdog.peak(usage.ru_maxrss * 1024),
    }
    if is_out_of_time:
        ending["place"] = place
    elif order["runtime"] == "shell" and ending["status"]:
        ending["place"] = places.read()
    if not ending["breach"]:
        ending |= _send_outputs(control, watch)
    orders.send(control, ending)


def _send_outputs(control: socket.socket, watch: orders.WatchOrder) -> dict[str, Any]:
    found = outputs.Outputs(watch["output_files"], watch["output_bytes"])
    try:
        found.gather()
        if watch["collect_path"] is not None:
            kernel.drop_capabilities()  # The path gets no further than the step itself could.
            found.add_path(watch["collect_path"])
    except outputs.Refused as refusal:
        return {"refusal": refusal.fault}
    for name, fd, size, is_result in found.files:
        orders.send(control, {"file": name, "size": size, "is_result": is_result}, [fd])
    return {"warnings": found.warnings}
