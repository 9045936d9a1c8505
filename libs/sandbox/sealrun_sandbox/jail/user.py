"""Who a jail is on the host."""

import os
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field, PositiveInt

from sealrun_base.settings import Settings


class JailSettings(Settings):
    jail_uid: PositiveInt = Field(
        default=65533, description="The otherwise unused uid and gid that a root server's sandboxes run as."
    )
    bubblewrap: str = Field(default="bwrap", description="The bubblewrap program, as a name or a path.")
    cgroups: bool = Field(
        default=True, description="Whether to enforce limits with cgroups where the server may make them."
    )


@dataclass(frozen=True, slots=True)
class HostUser:
    """The owner, on the host, of whatever jailed code may write."""

    uid: int
    gid: int

    def give(self, path: Path | str) -> None:
        """Make one file or folder this user's."""
        if os.geteuid() == 0:
            os.chown(path, self.uid, self.gid, follow_symlinks=False)

    def make_folder(self, path: Path) -> Path:
        """A folder that a jail can write in, once it is mounted there."""
        path.mkdir(parents=True, exist_ok=True)
        self.give(path)
        return path


def host_user(settings: JailSettings) -> HostUser:
    if os.geteuid() == 0:
        return HostUser(settings.jail_uid, settings.jail_uid)
    return HostUser(os.geteuid(), os.getegid())
