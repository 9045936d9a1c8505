"""Downloads a managed CLI, checks its digest, unpacks it to `files` and puts its commands in `bin`."""

import bz2
import gzip
import hashlib
import json
import lzma
import os
import shlex
import shutil
import stat
import subprocess
import sys
import tarfile
import urllib.request
import zipfile
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import IO, Any

_SINGLE_FILES: dict[str, Callable[..., Any]] = {
    "binary": open,
    "gz": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
}


class Tree:
    """Takes files and links, and refuses any that would be written outside it."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def inside(self, name: str) -> Path:
        path = Path(os.path.realpath(self._root / name))
        if not path.is_relative_to(self._root):
            raise ValueError(f"the artifact's path {name!r} leads out of its folder")
        return path

    def _place(self, name: str) -> Path:
        path = self.inside(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def add_file(self, name: str, content: IO[bytes], mode: int) -> None:
        path = self._place(name)
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(0o755 if mode & 0o100 else 0o644)

    def add_link(self, name: str, target: str) -> None:
        """An absolute target, as in a Debian package, is read from the artifact's own root."""
        path = self._place(name)
        if target.startswith("/"):
            target = os.path.relpath(self._root / target.lstrip("/"), path.parent)
        self.inside(os.path.relpath(path.parent / target, self._root))
        path.symlink_to(target)

    def add_tar(self, stream: IO[bytes]) -> None:
        with tarfile.open(fileobj=stream, mode="r|*") as archive:
            for entry in archive:
                if entry.isdir():
                    self.inside(entry.name).mkdir(parents=True, exist_ok=True)
                elif entry.issym():
                    self.add_link(entry.name, entry.linkname)
                elif entry.islnk():
                    os.link(self.inside(entry.linkname), self._place(entry.name))
                elif entry.isreg() and (content := archive.extractfile(entry)):
                    self.add_file(entry.name, content, entry.mode)

    def add_zip(self, path: Path) -> None:
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                mode = entry.external_attr >> 16
                if stat.S_ISLNK(mode):
                    self.add_link(entry.filename, os.fsdecode(archive.read(entry)))
                elif not entry.is_dir():
                    with archive.open(entry) as content:
                        self.add_file(entry.filename, content, mode)


def download(url: str, sha256: str, path: Path) -> None:
    request = urllib.request.Request(url, headers={"User-Agent": "sealrun"})
    with urllib.request.urlopen(request, timeout=60) as reply, path.open("w+b") as file:
        shutil.copyfileobj(reply, file)
        file.seek(0)
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if found != sha256:
        raise ValueError(f"the download's SHA-256 is {found}, and the catalog says {sha256}")


def unpack(path: Path, kind: str, places: set[str], tree: Tree) -> None:
    if kind == "zip":
        tree.add_zip(path)
    elif kind in _SINGLE_FILES:
        for place in places:
            with _SINGLE_FILES[kind](path, "rb") as content:
                tree.add_file(place, content, 0o755)
    else:
        if kind == "deb":  # Only its files: none of its scripts is run.
            package, path = path, path.with_suffix(".tar")
            with path.open("wb") as out:
                subprocess.run(["dpkg-deb", "--fsys-tarfile", package], stdout=out, check=True)
        with path.open("rb") as stream:
            tree.add_tar(stream)


def install(artifact: dict[str, Any], home: Path) -> None:
    path, tree = Path("/tmp/artifact"), Tree(home / "files")
    download(artifact["url"], artifact["sha256"], path)
    unpack(path, artifact["format"], set(artifact["commands"].values()), tree)
    (home / "bin").mkdir()
    for command, place in artifact["commands"].items():
        if not tree.inside(place).is_file():
            raise ValueError(f"the artifact has no file {place}")
        tree.inside(place).chmod(0o755)
        # Not a link: vendors' scripts look for their other files beside the path that they were run by.
        starter = home / "bin" / command
        starter.write_text(f'#!/bin/sh\nexec {shlex.quote(str(home / "files" / place))} "$@"\n')
        starter.chmod(0o755)


if __name__ == "__main__":
    try:
        install(json.loads(sys.argv[1]), Path(sys.argv[2]))
    except (
        OSError,
        ValueError,
        EOFError,
        HTTPException,
        lzma.LZMAError,
        subprocess.CalledProcessError,
        tarfile.TarError,
        zipfile.BadZipFile,
    ) as error:
        sys.exit(f"error: {error}")
