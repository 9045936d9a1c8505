"""A cell for an isolate's worker, which is its only process.

A worker starts no process and writes no file, so it needs no supervisor: the runner watches it from outside.
The supervisor's fork would add a third to what each waiting step costs in memory.
"""

import os
import socket
from typing import NoReturn

from .. import runtimes
from . import kernel, orders, walls
from .supervisor import refuse
from .watchdog import resident_bytes


def become_worker(order: orders.CellOrder, fds: list[int], seccomp: kernel.Filter) -> NoReturn:
    control_fd, channel, *entrances = fds
    try:
        control = socket.socket(fileno=control_fd)
        walls.build(order)
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for number in (1, 2):  # The template's would be every worker's.
            os.dup2(nowhere, number)
        os.close(nowhere)
        own = os.pidfd_open(1)
        _, shared_bytes = resident_bytes("self")
        walls.confine(order, entrances, seccomp)
        orders.send(control, {"shared_bytes": shared_bytes}, [own])
        os.close(own)
        control.close()
    except OSError as error:
        refuse(control_fd, error)
    else:
        runtimes.serve(order["runtime"], channel, order["memory_bytes"], order["cpus"])
    finally:
        os._exit(1)
