"""Pid 1 of a jail. It sets the jail up, starts the step's process, watches it, and reports how it ended.

`packets` describes what it exchanges with the runner.
"""

import json
import os
import resource
import select
import signal
import socket
import time
from typing import NoReturn

from .. import deadline, network, outputs, runtimes, syscalls
from ..shell import places
from . import confinement, kernel, packets
from .watchdog import Watchdog


def report_failure(control_fd: int, error: OSError) -> None:
    failed = packets.Failed(kind="failed", error=error.strerror or type(error).__name__)
    try:  # noqa: SIM105
        os.write(control_fd, json.dumps(failed).encode())
    except OSError:  # The runner has gone.
        pass


def supervise(config: packets.JailConfig, fds: list[int], seccomp: kernel.Filter) -> NoReturn:
    try:
        control = socket.socket(fileno=fds[0])
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        confinement.build(config)
        sockets = network.prepare()
        own = syscalls.pidfd_open(1)
        packets.send(control, packets.Ready(kind="ready"), [own, *(each.fileno() for each in sockets)])
        os.close(own)
        for each in sockets:
            each.close()
        if config.get("stateful"):
            _keep(config, control, fds, seccomp)
            os._exit(0)
        if (step := os.fork()) == 0:
            _become_step(config, control, fds, seccomp)
        for fd in fds[1:]:
            os.close(fd)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # With no handler, pid 1 can't be sent a signal.
        _watch(config, control, step)
    except OSError as error:
        report_failure(fds[0], error)
    finally:
        os._exit(0)


def _keep(config: packets.JailConfig, control: socket.socket, fds: list[int], seccomp: kernel.Filter) -> None:
    from .stateful.keeper import Keeper  # Only the zygote of stateful jails has loaded it.

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # With no handler, pid 1 can't be sent a signal.
    Keeper(config, control, fds, seccomp).run()


def _become_step(
    config: packets.JailConfig, control: socket.socket, fds: list[int], seccomp: kernel.Filter
) -> NoReturn:
    _, channel, stdout, stderr, *cgroup_fds = fds
    for fd, number in ((stdout, 1), (stderr, 2)):
        os.dup2(fd, number)
        os.close(fd)
    confinement.confine(config, cgroup_fds, seccomp)
    control.close()
    runtimes.serve(config["runtime"], channel, config["memory_bytes"], config["cpus"], config["prefault"])


def _reap(step: int, flags: int) -> int | None:
    """Collect children, orphans among them. Returns the step's wait status if it was one."""
    found = None
    try:
        while (ended := os.waitpid(-1, flags))[0]:
            pid, status = ended
            if pid == step:
                found = status
    except ChildProcessError:
        pass
    return found


def _is_out_of_time(control: socket.socket) -> bool:
    if not any(select.select([control], [], [], 0)):
        return False
    packet: packets.OutOfTime | None = packets.receive(control)[0]
    return packet is not None and packet["kind"] == "out_of_time"


def _watch(config: packets.JailConfig, control: socket.socket, step: int) -> None:
    events = select.poll()
    events.register(control, select.POLLIN)  # The runner stops the step by a packet, or by hanging up.
    events.register(syscalls.pidfd_open(step), select.POLLIN)
    watchdog = Watchdog(config, report_to=control)
    if config["prefault"]:
        # This only touches the pages that the last check will need. It is safe beside a running step.
        watchdog.final_breach()
    watch: packets.Watch | None = packets.receive(control)[0]
    if watch is None:
        return
    status = None
    breach: packets.Breach = ""
    while status is None and not breach and not events.poll(watchdog.pause() * 1000):
        status = _reap(step, os.WNOHANG)
        breach = watchdog.breach(time.monotonic())
    is_out_of_time = status is None and not breach and _is_out_of_time(control)
    place = deadline.ask(config["runtime"], step) if is_out_of_time else {}
    try:  # noqa: SIM105
        os.kill(-1, signal.SIGKILL)  # In a pid namespace, this is every process but ourselves.
    except ProcessLookupError:
        pass
    late_status = _reap(step, 0)
    if status is None:
        status = signal.SIGKILL if late_status is None else late_status
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    report = packets.Exit(
        kind="exit",
        status=status,
        breach=breach or watchdog.final_breach(),
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        peak_memory_bytes=watchdog.peak(usage.ru_maxrss * 1024),
    )
    if is_out_of_time:
        report["place"] = place
    elif config["runtime"] == "shell" and status:
        report["place"] = places.read()
    if not report["breach"]:
        _send_outputs(control, watch, report)
    packets.send(control, report)


def _send_outputs(control: socket.socket, watch: packets.Watch, report: packets.Exit) -> None:
    """Send the step's files, and add to `report` what kept any of them back."""
    found = outputs.Outputs(watch["output_files"], watch["output_bytes"])
    try:
        found.gather()
        if watch["collect_path"] is not None:
            kernel.drop_capabilities()  # The path must reach no further than the step itself could.
            found.add_path(watch["collect_path"])
    except outputs.Refused as refusal:
        report["refusal"] = refusal.fault
        return
    for file in found.files:
        packet = packets.OutputFile(
            kind="output_file", name=file.name, size=file.size, is_result=file.is_result
        )
        packets.send(control, packet, [file.fd])
    report["warnings"] = found.warnings
