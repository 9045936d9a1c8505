"""Saves the charts and tables that a step showed."""

import itertools
import mimetypes
import os
import tempfile
from pathlib import Path

from sealrun import Client, File, Outcome
from sealrun_cli import transfers
from sealrun_cli.failure import note

# A display is saved in the first of these that it has, or else in its own first format.
_PREFERRED_TYPES = ("image/png", "image/jpeg", "image/svg+xml", "application/pdf", "text/html")


def _unused_path(folder: Path, number: int, extension: str) -> Path:
    """A display has no name of its own, so it must never replace a file that is there."""
    later_names = (f"display-{number} ({count}){extension}" for count in itertools.count(2))
    names = itertools.chain([f"display-{number}{extension}"], later_names)
    return next(folder / name for name in names if not os.path.lexists(folder / name))


def save_displays(client: Client, outcome: Outcome, folder: Path | None) -> None:
    """The server doesn't keep displays, so with no folder given they go into a new temporary one."""
    if not outcome.displays:
        return
    folder = folder or Path(tempfile.mkdtemp(prefix="sealrun-"))
    for number, display in enumerate(outcome.displays, 1):
        media_type = next(each for each in (*_PREFERRED_TYPES, *display) if each in display)
        path = _unused_path(folder, number, mimetypes.guess_extension(media_type) or ".txt")
        content = display[media_type]
        if isinstance(content, File):
            transfers.download(client, content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        note(f"Saved {str(path)!r}")
