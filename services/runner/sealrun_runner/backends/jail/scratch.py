"""The folders in which sandboxes keep their files."""

import os
import secrets
from collections import Counter
from pathlib import Path

from sealrun_base.settings import MIB
from sealrun_runner.backends.usage import DiskSpace
from sealrun_sandbox.jail.user import JailSettings, host_user
from sealrun_sandbox.trees import remove_tree

_MOST_OF_A_DISK_KEPT = 4  # A quarter.
_SIGNIFICANT_BITS = 3


class ScratchFolders:
    """One for each image: a zygote may load its image's packages, so it sees no other image's steps."""

    def __init__(self, parent: Path, settings: JailSettings, min_free_bytes: int) -> None:
        self._parent = parent
        self._settings = settings
        self._min_free_bytes = min_free_bytes
        self._folders: dict[str, Path] = {}
        self._holders = Counter[str]()

    def hold(self, image_key: str) -> Path:
        """`release` must follow."""
        if image_key not in self._folders:
            folder = self._parent / secrets.token_hex(8)
            self._folders[image_key] = host_user(self._settings).make_folder(folder)
        self._holders[image_key] += 1
        return self._folders[image_key]

    def release(self, image_key: str) -> None:
        """Each holder has removed its own files by now, so the last one finds the folder empty."""
        self._holders[image_key] -= 1
        if not self._holders[image_key]:
            del self._holders[image_key]
            remove_tree(self._folders.pop(image_key))

    def disk_space(self) -> DiskSpace:
        disk = os.statvfs(self._parent)
        kept = min(self._min_free_bytes, disk.f_blocks * disk.f_frsize // _MOST_OF_A_DISK_KEPT)
        return DiskSpace(disk.f_bavail * disk.f_frsize, kept)

    def room_below(self, disk_limit: int) -> int:
        """What a step may write if the disk can't spare its whole limit, and otherwise 0."""
        room = max(MIB, self.disk_space().room_for_a_step)
        if room >= disk_limit:
            return 0
        # Rounded down, or every step would have a limit of its own and find no sandbox ready.
        dropped = room.bit_length() - _SIGNIFICANT_BITS
        return room >> dropped << dropped
