"""The entries and variables that put an image in a jail."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sealrun_sandbox.images.layout import ImageLayout, Mount
from sealrun_sandbox.jail.etc import etc_entries
from sealrun_sandbox.jail.interpreters import BIN, Provision, provide_node, provide_python
from sealrun_sandbox.jail.spec import Entry, Folder, Symlink, Tmpfs

_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")
_HOST_FOLDERS = ("usr", "bin", "sbin", "lib", "lib32", "lib64")
_NOT_FROM_ROOT = {"etc", "dev", "proc", "sys", "tmp", "run", "home", "root", "work", "step"}
# Where hosts keep applications and their configuration.
_PRIVATE_IN_USR = ("/usr/src", "/usr/etc", "/usr/local/src", "/usr/local/etc")


@dataclass(frozen=True, slots=True)
class ImageView:
    entries: tuple[Entry, ...]  # All read-only, unless the layout says otherwise. There is no /tmp.
    environment: dict[str, str]  # PATH, LANG and the image's own.
    python: str  # In the jail.


def view_image(layout: ImageLayout, hidden: Sequence[Path] = (), *, host_network: bool = False) -> ImageView:
    """`hidden` are host folders that must not show even if they lie in a mounted tree. This blocks."""
    root = layout.root
    python = provide_python(root is None) if layout.python is None else Provision.of_python(layout.python)
    has_node = root is not None and any(os.path.lexists(f"{root}{place}/node") for place in _SYSTEM_PATH)
    if layout.node:
        node = Provision.of_node(layout.node)
    else:
        node = Provision() if has_node else provide_node(root is None)
    added = [*python.entries, *node.entries]

    names = _HOST_FOLDERS if root is None else sorted(set(os.listdir(root)) - _NOT_FROM_ROOT)
    targets = [Path(entry.target) for entry in (*added, *layout.mounts)]
    system = [
        entry for name in names for entry in _mount_tree((root or Path("/")) / name, Path("/", name), targets)
    ]
    trees = [*system, *etc_entries(root, host_network), *added]

    private = [*hidden, *map(Path, _PRIVATE_IN_USR), *python.hidden]
    if root is None and layout.python:  # The host's /usr may hold the server's own packages.
        private += provide_python(True).hidden
    # A Debian root itself lies in the data folder, which is no reason to hide it.
    covers = _covers(trees, [path.resolve() for path in private])
    path = ":".join((*layout.bin_paths, BIN, *_SYSTEM_PATH))
    return ImageView(
        (*trees, *covers, *python.late_entries, *layout.mounts),
        {"PATH": path, "LANG": "C.UTF-8", **python.environment, **layout.environment},
        layout.python or python.program,
    )


def _mount_tree(source: Path, target: Path, later: Sequence[Path]) -> list[Entry]:
    """Mount a tree read-only. If a later mount has no mount point in it, mount its children one by one."""
    if source.is_symlink():
        return [Symlink(str(target), os.readlink(source))]
    if not source.exists():
        return []
    if source.is_dir():
        names = sorted(os.listdir(source)) if os.access(source, os.R_OK) else []
        inside = [path for path in later if path.is_relative_to(target)]
        if not names or not all(os.path.lexists(source / path.relative_to(target)) for path in inside):
            pieces = [entry for name in names for entry in _mount_tree(source / name, target / name, inside)]
            return [Folder(str(target)), *pieces]
    return [Mount(source, str(target))]


def _covers(trees: Sequence[Entry], private: Sequence[Path]) -> list[Tmpfs]:
    """Return empty folders that hide each private folder wherever a mounted tree would show it."""
    places = set()
    for tree in trees:
        if isinstance(tree, Mount):
            source = tree.source.resolve()
            for path in private:
                if path.is_relative_to(source) and path.is_dir():
                    places.add(Path(tree.target, path.relative_to(source)))
    outermost = [place for place in places if places.isdisjoint(place.parents)]
    return [Tmpfs(str(place)) for place in sorted(outermost)]
