"""A confined child of a stateful jail. It reads its order, and becomes what that asks for."""

import errno
import json
import os
import signal
from typing import NoReturn

from ... import paths, wire
from ...kernels import main as kernels
from ...runtimes import THREAD_VARIABLES
from .. import packets
from . import files, orders


def _read_exactly(fd: int, size: int) -> bytes:
    """A buffered read would take the start of an interpreter's first job too."""
    data = b""
    while len(data) < size:
        if not (more := os.read(fd, size - len(data))):
            raise EOFError("the runner has gone")
        data += more
    return data


def _read_payload(fd: int) -> bytes:
    _, size = wire.HEADER.unpack(_read_exactly(fd, wire.HEADER.size))
    return _read_exactly(fd, size)


def _set_environment(environment: dict[str, str], cpus: int) -> None:
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(cpus)))
    # Packages that later steps bring appear in these folders, so that running interpreters find them too.
    for name, folder in packets.ADDED_SEARCH_PATHS.items():
        os.environ[name] = ":".join(filter(None, (os.environ.get(name), f"{paths.ADDED}/{folder}")))
    os.environ.update(environment)


def _enter(directory: str) -> None:
    os.chdir(directory)
    os.environ["PWD"] = directory


def _interpret(order: orders.Interpret, channel: int, config: packets.JailConfig) -> NoReturn:
    _set_environment(order["environment"], config["cpus"])
    try:
        _enter(order["directory"])
    except OSError as error:
        message = f"The context's working directory can't be entered: {error.strerror}."
        wire.send_error(channel, {"reason": "START_FAILED", "message": message})
        os._exit(1)
    kernels.serve(order["runtime"], channel, config["memory_bytes"])


def _execute(order: orders.Execute, cpus: int) -> NoReturn:
    _set_environment(order["environment"], cpus)
    _enter(order["directory"])
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program would inherit that.
        signal.signal(number, signal.SIG_DFL)
    os.execvp(order["command"][0], order["command"])


def serve(channel: int, config: packets.JailConfig) -> NoReturn:
    order: orders.Order = json.loads(_read_payload(channel))
    if order["kind"] == "interpret":
        _interpret(order, channel, config)
    try:
        if order["kind"] == "execute":
            _execute(order, config["cpus"])
        elif order["kind"] == "collect":
            files.collect(order, channel)
        else:
            data = _read_payload(channel) if order["kind"] == "write" else b""
            files.obey(order, data, channel, config["disk_bytes"])
    except OSError as error:
        wire.send(channel, wire.ERROR, json.dumps(orders.Fault(errno=error.errno or errno.EIO)).encode())
    os._exit(0)
