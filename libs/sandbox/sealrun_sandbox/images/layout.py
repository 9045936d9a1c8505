"""An image as a jail sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

DEFAULT_IMAGE_ID = "default"


@dataclass(frozen=True, slots=True)
class Mount:
    source: Path  # On the host.
    target: str  # In the jail.
    writable: bool = False


@dataclass(frozen=True, slots=True)
class ImageLayout:
    """What to mount, read-only, and where to find the interpreters. With only an `id`: the default image."""

    id: str
    root: Path | None = None  # A Debian root. None: the host's /usr and a generated /etc.
    python: str | None = None  # In the jail. None: the server's own interpreter, mounted in.
    node: str | None = None  # Its own Node's prefix, in the jail. None: the root's or the host's.
    mounts: tuple[Mount, ...] = ()
    python_paths: tuple[str, ...] = ()  # Site folders, in the jail; the first wins.
    node_paths: tuple[str, ...] = ()  # node_modules folders, in the jail; the first wins.
    bin_paths: tuple[str, ...] = ()  # Put before the usual PATH.
    environment: Mapping[str, str] = field(default_factory=dict)
    preload: tuple[str, ...] = ()  # Heavy Python modules that a zygote may import ahead of time.
    copy: str = ""  # Tells one unpacking from another, of another tenant or after an eviction.

    @property
    def key(self) -> str:
        """What is mounted from layouts with one key is the same, and one tenant's."""
        return self.id + self.copy


DEFAULT_IMAGE = ImageLayout(DEFAULT_IMAGE_ID)
