"""Removing what jailed code wrote, however deep it goes and whatever its modes and links."""

import errno
import os
import secrets
from contextlib import suppress
from pathlib import Path

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_OPEN_FOLDERS = 32


def remove_tree(path: Path | str) -> None:
    """Remove a file or folder, if it is there, following no link. This blocks: call it in a thread."""
    with suppress(OSError):  # Most are empty folders.
        return os.rmdir(path)
    parent_path, name = os.path.split(os.path.abspath(path))
    with suppress(FileNotFoundError):
        parent = os.open(parent_path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            if not _remove_leaf(name, parent):
                _remove_folder(name, parent)
        finally:
            os.close(parent)


def _remove_leaf(name: str, parent: int, is_folder: bool = True) -> bool:
    """Remove anything but a folder with something in it."""
    try:
        if is_folder:
            os.rmdir(name, dir_fd=parent)
        else:
            os.unlink(name, dir_fd=parent)
    except FileNotFoundError:
        pass
    except NotADirectoryError:
        os.unlink(name, dir_fd=parent)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


def _open_folder(name: str, parent: int) -> int:
    try:
        fd = os.open(name, _FOLDER, dir_fd=parent)
    except PermissionError:
        # chmod would follow a link, so pin the folder first.
        pinned = os.open(name, os.O_PATH | _FOLDER, dir_fd=parent)
        try:
            os.chmod(f"/proc/self/fd/{pinned}", 0o700)
            return os.open(".", _FOLDER, dir_fd=pinned)
        finally:
            os.close(pinned)
    if os.fstat(fd).st_mode & 0o700 != 0o700:
        os.fchmod(fd, 0o700)
    return fd


def _remove_folder(name: str, parent: int) -> None:
    top = _open_folder(name, parent)
    try:
        while _empty(top, top, 1):
            pass
    finally:
        os.close(top)
    os.rmdir(name, dir_fd=parent)


def _empty(folder: int, top: int, depth: int) -> bool:
    """Empty a folder. What lies too deep is moved to the top for another pass; says whether any was."""
    moved = False
    with os.scandir(folder) as entries:
        for entry in entries:
            if _remove_leaf(entry.name, folder, entry.is_dir(follow_symlinks=False)):
                continue
            child = _open_folder(entry.name, folder)
            try:
                if depth < _MAX_OPEN_FOLDERS:
                    moved |= _empty(child, top, depth + 1)
                    os.rmdir(entry.name, dir_fd=folder)
                else:
                    os.rename(entry.name, secrets.token_hex(16), src_dir_fd=folder, dst_dir_fd=top)
                    moved = True
            finally:
                os.close(child)
    return moved
