"""Brings further packages into a jail that is already running.

Nothing can be mounted into it from outside. So it has a read-only view of one folder of the runner's, into
which the files of each new layer are linked.
"""

import asyncio
import contextlib
import errno
import os
import shutil
from pathlib import Path

from sealrun_guest import paths
from sealrun_runner.backends.jail.layers import with_layers_of
from sealrun_runner.buffers.spool import full_disk_explained
from sealrun_sandbox.images.layout import ImageLayout
from sealrun_sandbox.trees import remove_tree

# Python imports this as it starts. It puts the layers after what the session installed itself.
_SITE_HOOK = "import site\n\nfor folder in {folders!r}:\n    site.addsitedir(folder)\n"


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

    async def add(self, other: ImageLayout) -> None:
        """Add the layers of `other` that the jail lacks. They stay, whatever becomes of that image."""
        layout = with_layers_of(self.layout, other)
        if layout is self.layout:
            return
        linking = asyncio.ensure_future(asyncio.to_thread(self._link, layout))
        try:
            await asyncio.shield(linking)
        finally:  # The image must stay on disk, and the session open, until the thread has finished.
            await asyncio.wait([linking])
        self.layout = layout

    def _on_host(self, path: str) -> Path:
        return self._folder / os.path.relpath(path, paths.ADDED)

    def _link(self, layout: ImageLayout) -> None:
        with full_disk_explained():
            for mount in layout.mounts[len(self.layout.mounts) :]:
                target = self._on_host(mount.target)
                remove_tree(target)  # An earlier try may have left a part.
                shutil.copytree(mount.source, target, symlinks=True, copy_function=_link_or_copy)
            for path in layout.bin_paths[len(self.layout.bin_paths) :]:
                self._link_entries(path, "bin")
            for path in layout.node_paths[len(self.layout.node_paths) :]:
                self._link_entries(path, "node_modules")
            hook = self._made_folder("site") / "sitecustomize.py"
            draft = hook.with_suffix(".new")
            draft.write_text(_SITE_HOOK.format(folders=layout.python_paths[len(self._image.python_paths) :]))
            draft.chmod(0o644)
            draft.replace(hook)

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
                if name == "node_modules" and entry.startswith("@"):
                    self._made_folder(name)
                    self._link_entries(f"{path}/{entry}", f"{name}/{entry}")
                    continue
                with contextlib.suppress(FileExistsError):
                    (self._made_folder(name) / entry).symlink_to(f"{path}/{entry}")
