"""A service's own folder on the data disk. A lock on it tells a live service's from a dead one's."""

import contextlib
import fcntl
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from sealrun_sandbox.trees import remove_tree


def _sweep(parent: Path) -> None:
    for folder in parent.iterdir():
        with contextlib.suppress(OSError), _locked(folder, fcntl.LOCK_NB):
            remove_tree(folder)


@contextlib.contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(fd)


@contextlib.contextmanager
def own_folder(parent: Path) -> Iterator[Path]:
    """An empty folder that is removed on the way out, or else by the next service to start."""
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = parent / secrets.token_hex(6)
    with contextlib.ExitStack() as stack:
        with _locked(parent):
            _sweep(parent)
            folder.mkdir(mode=0o700)
            stack.enter_context(_locked(folder))
        stack.callback(remove_tree, folder)
        yield folder
