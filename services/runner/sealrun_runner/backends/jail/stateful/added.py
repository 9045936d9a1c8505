"""Brings further packages into a jail that is already running.

Nothing can be mounted into it from outside. So it has a read-only view of one folder of the runner's, into
which the files of each new layer are linked.
"""

import asyncio
import contextlib
import errno
import os
import shlex
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from sealrun_guest import paths
from sealrun_runner.backends.jail.installed import exists_below
from sealrun_runner.backends.jail.layers import added_path, with_layers_of
from sealrun_runner.backends.jail.zygote import LIBRARY
from sealrun_runner.buffers.spool import full_disk_explained
from sealrun_sandbox.images.layout import ImageLayout
from sealrun_sandbox.jail.interpreters import BIN
from sealrun_sandbox.trees import remove_tree

# Python imports this as it starts. It puts the layers after what the session installed itself.
_SITE_HOOK = "import site\n\nfor folder in {folders!r}:\n    site.addsitedir(folder)\n"
_FROM_ROOT = f"{BIN}/python3 -I -S {LIBRARY}/sealrun_guest/jail/stateful/from_root.py"
_COMMAND_FOLDERS = ("usr/local/bin", "usr/bin", "usr/sbin")


async def _to_its_end(work: Callable[[], None]) -> None:
    """The image must stay on disk, and the session open, until the thread has finished."""
    working = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        await asyncio.shield(working)
    finally:
        await asyncio.wait([working])


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EMLINK, errno.EPERM):
            raise
        shutil.copy2(source, target)


class AddedPackages:
    def __init__(self, folder: Path, image: ImageLayout) -> None:
        self._folder = folder
        self._image = image
        self.layout = image  # The session's image with all that was added.
        self.commands: set[str] = set()  # Those that came from Debian roots.
        self._roots: set[Path] = set()

    async def add(self, other: ImageLayout) -> None:
        """Add the layers of `other` that the jail lacks. They stay, whatever becomes of that image."""
        layout = with_layers_of(self.layout, other)
        if layout is self.layout:
            return
        await _to_its_end(lambda: self._link(layout))
        self.layout = layout

    async def add_commands(self, root: Path, names: Collection[str]) -> None:
        """Offer those of these commands that a Debian root has, since the jail can't change its own root."""
        await _to_its_end(lambda: self._link_commands(root, names))

    def _link_commands(self, root: Path, names: Collection[str]) -> None:
        with full_disk_explained():
            if root not in self._roots:
                self._link_tree(root, added_path(root))
                self._roots.add(root)
            for name in (each for each in names if "/" not in each):
                found = [
                    f"{each}/{name}" for each in _COMMAND_FOLDERS if exists_below(root, f"{each}/{name}")
                ]
                if found:
                    command = f"{_FROM_ROOT} {added_path(root)} {shlex.quote('/' + found[0])}"
                    self._write("bin", name, f'#!/bin/sh\nexec {command} "$@"\n')
                    self.commands.add(name)

    def _link_tree(self, source: Path, path: str) -> None:
        target = self._on_host(path)
        remove_tree(target)  # An earlier try may have left a part.
        shutil.copytree(source, target, symlinks=True, copy_function=_link_or_copy)

    def _write(self, folder: str, name: str, text: str) -> None:
        """This replaces whatever is there at once, and follows no link."""
        draft = self._folder / "draft"
        draft.write_text(text)
        draft.chmod(0o755)
        draft.replace(self._made_folder(folder) / name)

    def _on_host(self, path: str) -> Path:
        return self._folder / os.path.relpath(path, paths.ADDED)

    def _link(self, layout: ImageLayout) -> None:
        with full_disk_explained():
            for mount in layout.mounts[len(self.layout.mounts) :]:
                self._link_tree(mount.source, mount.target)
            for path in layout.bin_paths[len(self.layout.bin_paths) :]:
                self._link_entries(path, "bin")
            for path in layout.node_paths[len(self.layout.node_paths) :]:
                self._link_entries(path, "node_modules")
            folders = layout.python_paths[len(self._image.python_paths) :]
            self._write("site", "sitecustomize.py", _SITE_HOOK.format(folders=folders))

    def _made_folder(self, name: str) -> Path:
        folder = self._folder / name
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
        return folder

    def _link_entries(self, path: str, name: str) -> None:
        """Make what is in the jail's folder `path` appear in the search folder `name`. The first wins."""
        source = self._on_host(path)
        if source.resolve() != self._folder.resolve() / source.relative_to(self._folder):
            return  # A package made it a link, which on the host could lead anywhere.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            for entry in os.listdir(source):
                if name == "node_modules" and entry.startswith("@"):  # Two layers may share a scope.
                    self._made_folder(name)
                    self._link_entries(f"{path}/{entry}", f"{name}/{entry}")
                    continue
                with contextlib.suppress(FileExistsError):
                    (self._made_folder(name) / entry).symlink_to(f"{path}/{entry}")
