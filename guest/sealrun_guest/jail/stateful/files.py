"""Works on a stateful session's files for the runner.

This runs confined inside the jail, where the kernel resolves every path and link as it does for the session's
own code. So no path needs checking, and there is no race for that code to win.
"""

import contextlib
import errno
import json
import os
import shutil
import stat
from collections.abc import Iterator

from ... import outputs, paths, wire
from .. import disk, packets
from . import orders


def _text(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def _send_entry(channel: int, path: str) -> None:
    found = os.lstat(path)
    link_target = ""
    if stat.S_ISLNK(found.st_mode):
        link_target = os.readlink(path)
        with contextlib.suppress(OSError):  # A link that leads nowhere is described itself.
            found = os.stat(path)
    entry = orders.FileEntry(
        path=_text(path),
        mode=found.st_mode,
        size=found.st_size,
        modified_ns=found.st_mtime_ns,
        link_target=_text(link_target),
    )
    wire.send(channel, wire.RESULT, json.dumps(entry).encode())


def _paths_below(top: str, depth: int) -> Iterator[str]:
    waiting = [(top, depth)]
    while waiting:
        folder, levels = waiting.pop()
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    yield entry.path
                    if levels > 1 and entry.is_dir(follow_symlinks=False):
                        waiting.append((entry.path, levels - 1))
        except OSError:
            if folder == top:
                raise


def _open_regular(path: str, flags: int) -> int:
    """Opening a pipe or a device could block, and reading one might never end."""
    fd = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    mode = os.fstat(fd).st_mode
    if not stat.S_ISREG(mode):
        raise OSError(errno.EISDIR if stat.S_ISDIR(mode) else errno.ENXIO, "not a regular file")
    return fd


def _read(path: str, channel: int) -> None:
    fd = _open_regular(path, os.O_RDONLY)
    while data := os.read(fd, wire.MAX_REPORT_PAYLOAD):
        wire.send(channel, wire.PART, data)


def _make_parents(path: str) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    except FileExistsError:
        raise OSError(errno.ENOTDIR, "a file is in the way") from None


def _write(path: str, offset: int, data: bytes, disk_limit: int) -> None:
    size = os.path.getsize(path) if os.path.exists(path) else 0
    if offset > size:
        raise OSError(errno.ERANGE, "past the end")
    # The watchdog would kill the session's processes for passing the limit, so this must not pass it.
    if (growth := offset + len(data) - size) > 0:
        used = disk.used_bytes(enough=disk_limit)
        if used is None or used + growth + 2 * disk.SMALLEST_FILE > disk_limit:
            raise OSError(errno.EDQUOT, "over the limit")
    _make_parents(path)
    with open(_open_regular(path, os.O_WRONLY | os.O_CREAT), "wb") as file:
        file.seek(offset)
        file.write(data)
        file.truncate()


def _move(path: str, new_path: str) -> None:
    os.lstat(path)  # No folder is made for a file that is missing.
    _make_parents(new_path)
    try:
        os.rename(path, new_path)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # The working folder, the home and /tmp are mounts of their own.
        if os.path.isdir(new_path):
            raise OSError(errno.EEXIST, "a folder is in the way") from None
        shutil.move(path, new_path)


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            if os.path.ismount(path):  # It would be emptied before the removal failed.
                raise OSError(errno.EBUSY, "a mount")
            shutil.rmtree(path)
        else:
            os.unlink(path)


def obey(order: orders.FileOrder, data: bytes, channel: int, disk_limit: int) -> None:
    """Raises OSError."""
    path = order["path"]
    match order["kind"]:
        case "list":
            for each in _paths_below(path, order["depth"]):
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    _send_entry(channel, each)
        case "stat":
            _send_entry(channel, path)
        case "read":
            _read(path, channel)
        case "write":
            _write(path, order["offset"], data, disk_limit)
            _send_entry(channel, path)
        case "make_folder":
            os.makedirs(path)
            _send_entry(channel, path)
        case "move":
            _move(path, order["new_path"])
            _send_entry(channel, order["new_path"])
        case "remove":
            _remove(path)
    wire.send(channel, wire.DONE, b"{}")


def _empty_outputs() -> None:
    os.chmod(paths.OUT, 0o755)
    for folder, subfolders, _ in os.walk(paths.OUT):  # The code may have left some of them read-only.
        for path in (os.path.join(folder, name) for name in subfolders):
            if not os.path.islink(path):
                os.chmod(path, 0o700)
    for name in os.listdir(paths.OUT):
        _remove(f"{paths.OUT}/{name}")


def _send_output(file: outputs.Output, channel: int) -> None:
    header = packets.OutputFile(kind="output_file", name=file.name, size=file.size, is_result=file.is_result)
    wire.send(channel, wire.RESULT, json.dumps(header).encode())
    left = file.size
    while left:
        if not (data := os.read(file.fd, min(left, wire.MAX_REPORT_PAYLOAD))):
            raise outputs.Refused("OUTPUT_NOT_FOUND", f"The output {file.name} shrank while it was read.")
        wire.send(channel, wire.PART, data)
        left -= len(data)


def collect(order: orders.Collect, channel: int) -> None:
    found = outputs.Outputs(order["output_files"], order["output_bytes"])
    try:
        try:
            if not order["discard"]:
                found.gather()
            if order["collect_path"] is not None:
                found.add_path(order["collect_path"])
        finally:
            _empty_outputs()  # The files that were found are open, and can still be read.
        for warning in found.warnings:
            wire.send_warning(channel, warning)
        for file in found.files:
            _send_output(file, channel)
    except outputs.Refused as refusal:
        wire.send_error(channel, refusal.fault)
    except OSError as error:
        message = f"The files under $STEP_OUT can't be collected: {error.strerror}."
        wire.send_error(channel, {"reason": "OUTPUT_NOT_FOUND", "message": message})
    else:
        wire.send(channel, wire.DONE, b"{}")
