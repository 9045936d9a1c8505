"""Layer archives, format 1: a zstd-compressed tar of folders, files and links.

An entry named `.wh.NAME` removes NAME from the root layers before it. The trees are written by
install scripts, so no link in one is ever followed. This runs as a program (see `layers`), so that
the server's event loop shares no interpreter lock with it.
"""

import hashlib
import json
import os
import shutil
import stat
import sys
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

import zstandard

_WHITEOUT = ".wh."
_FIXED_TIME = 1_000_000_000  # Equal content gives an equal archive; ZIP refuses dates before 1980.
_MAX_ENTRIES = 2_000_000
_BUFFER = 1024 * 1024
_NEEDED_MODES = {stat.S_IFDIR: 0o700, stat.S_IFREG: 0o400}

Snapshot = Mapping[str, list[int]]


class BadArchive(Exception):
    pass


def _walk(root: Path, below: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Parents first, in a fixed order."""
    for entry in sorted(os.scandir(root / below), key=lambda each: each.name):
        name = f"{below}{entry.name}"
        status = entry.stat(follow_symlinks=False)
        # An install script may leave a file or folder that even its owner can't read.
        needed = _NEEDED_MODES.get(stat.S_IFMT(status.st_mode), 0)
        if status.st_mode & needed != needed:
            os.chmod(entry.path, status.st_mode | needed)
        if not entry.name.startswith(_WHITEOUT):
            yield name, status
            if stat.S_ISDIR(status.st_mode):
                yield from _walk(root, f"{name}/")


def _identity(status: os.stat_result) -> list[int]:
    if stat.S_ISDIR(status.st_mode):
        return []
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def snapshot(root: Path) -> Snapshot:
    return {name: _identity(status) for name, status in _walk(root)}


def pack(root: Path, out: IO[bytes], before: Snapshot | None) -> int:
    """Write the tree, or for a root layer its changes since `before`. Returns the size of the files."""
    entries = dict(_walk(root))
    size = 0
    first_names: dict[int, str] = {}
    compressor = zstandard.ZstdCompressor(level=2).stream_writer(out, closefd=False)
    with compressor, tarfile.open(fileobj=compressor, mode="w|", bufsize=64 * 1024) as archive:
        for name in before or ():
            parent, slash, last = name.rpartition("/")
            if name not in entries and (not parent or (parent in entries and not _identity(entries[parent]))):
                archive.addfile(tarfile.TarInfo(f"{parent}{slash}{_WHITEOUT}{last}"))
        for name, status in entries.items():
            if before and before.get(name) == _identity(status):
                continue
            entry = tarfile.TarInfo(name)
            entry.mode = 0o755 if status.st_mode & 0o100 else 0o644
            # Debian's bytecode is checked against its source's time.
            entry.mtime = _FIXED_TIME if before is None else int(status.st_mtime)
            if stat.S_ISDIR(status.st_mode):
                entry.type = tarfile.DIRTYPE
            elif stat.S_ISLNK(status.st_mode):
                entry.type = tarfile.SYMTYPE
                entry.linkname = os.readlink(root / name)
            elif not stat.S_ISREG(status.st_mode):
                continue
            elif before is not None and first_names.setdefault(status.st_ino, name) != name:
                entry.type = tarfile.LNKTYPE
                entry.linkname = first_names[status.st_ino]
            else:
                entry.size = status.st_size
                size += entry.size
                with open(root / name, "rb") as content:
                    archive.addfile(entry, content)
                continue
            archive.addfile(entry)
    return size


class _Tree:
    """Writes only into real folders below its root."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._folders = {""}

    def place(self, name: str) -> str:
        if any(part in ("", ".", "..") for part in name.split("/")):
            raise BadArchive(f"the path {name!r} leaves the layer")
        parent = name.rpartition("/")[0]
        if parent not in self._folders:
            if not stat.S_ISDIR(os.lstat(self.place(parent)).st_mode):
                raise BadArchive(f"the path {name!r} passes through a link")
            self._folders.add(parent)
        return f"{self._root}/{name}"

    def clear(self, name: str) -> str:
        path = self.place(name)
        try:
            os.unlink(path)
        except FileNotFoundError:
            pass
        except (IsADirectoryError, PermissionError):
            shutil.rmtree(path)
            self._folders = {""}
        return path


def unpack(source: IO[bytes], root: Path, max_bytes: int) -> None:
    """Lay an archive over what `root` holds. Everyone may read the result; nothing in it is set-uid."""
    tree = _Tree(root)
    reader = zstandard.ZstdDecompressor().stream_reader(source, closefd=False)
    with tarfile.open(fileobj=reader, mode="r|", bufsize=64 * 1024) as archive:
        for count, entry in enumerate(archive):
            max_bytes -= entry.size
            if max_bytes < 0 or count > _MAX_ENTRIES:
                raise BadArchive("it is larger than its record says")
            parent, slash, last = entry.name.rpartition("/")
            if last.startswith(_WHITEOUT):
                tree.clear(f"{parent}{slash}{last.removeprefix(_WHITEOUT)}")
            elif entry.isdir():
                path = tree.place(entry.name)
                if os.path.islink(path) or not os.path.isdir(path):
                    os.mkdir(tree.clear(entry.name), 0o755)
            elif entry.issym():
                os.symlink(entry.linkname, tree.clear(entry.name))
            elif entry.islnk():
                os.link(tree.place(entry.linkname), tree.clear(entry.name), follow_symlinks=False)
            elif entry.isreg() and (content := archive.extractfile(entry)):
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                path = tree.clear(entry.name)
                with open(os.open(path, flags, 0o755 if entry.mode & 0o100 else 0o644), "wb") as file:
                    shutil.copyfileobj(content, file, _BUFFER)
                os.utime(path, (entry.mtime, entry.mtime))
            else:
                raise BadArchive(f"{entry.name!r} is neither a file, a folder nor a link")
    while source.read(_BUFFER):  # The writer must not find the pipe closed.
        pass


def read_file(source: IO[bytes], name: str, max_bytes: int) -> bytes:
    """A regular file's content, cut at `max_bytes`. Empty if the archive has no such file."""
    reader = zstandard.ZstdDecompressor().stream_reader(source, closefd=False)
    found = b""
    with tarfile.open(fileobj=reader, mode="r|", bufsize=64 * 1024) as archive:
        for entry in archive:
            if entry.name == name and entry.isreg() and (content := archive.extractfile(entry)):
                found = content.read(max_bytes)
    while source.read(_BUFFER):  # The writer must not find the pipe closed.
        pass
    return found


def main(action: str, root: str, *arguments: str) -> None:
    os.umask(0o022)
    if action == "unpack":
        unpack(sys.stdin.buffer, Path(root), int(arguments[0]))
    elif action == "read":
        sys.stdout.buffer.write(read_file(sys.stdin.buffer, root, int(arguments[0])))
    elif action == "snapshot":
        Path(arguments[0]).write_text(json.dumps(snapshot(Path(root))))
    else:
        before = json.loads(Path(arguments[1]).read_text()) if arguments[1:] else None
        with open(arguments[0], "w+b") as out:
            unpacked = pack(Path(root), out, before)
            out.seek(0)
            print(hashlib.file_digest(out, "sha256").hexdigest(), out.tell(), unpacked)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (BadArchive, OSError, RecursionError, tarfile.TarError, zstandard.ZstdError) as error:
        sys.exit(getattr(error, "strerror", None) or str(error))
