"""Uploads and downloads, with a progress bar if a person is watching."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path, PurePosixPath

from sealrun import Client, File, StoredValue
from sealrun.errors import InvalidArgument
from sealrun_cli.failure import BadInput
from sealrun_cli.reading import STDIN, label


@contextlib.contextmanager
def progress_bar(title: str, total: int | None) -> Iterator[Callable[[int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bars:
        task = bars.add_task(title, total=total)
        yield lambda done: bars.update(task, completed=done)


def require_file(path: Path) -> Path:
    if path != STDIN and (path.is_dir() or not path.exists()):
        raise BadInput(f"{path} {'is a folder' if path.is_dir() else 'does not exist'}.")
    return path


def size_of(path: Path) -> int | None:
    return path.stat().st_size if path != STDIN and path.is_file() else None


def upload(
    client: Client, path: Path, *, name: str = "", content_type: str = "", ttl: timedelta | None = None
) -> File:
    with progress_bar(f"Uploading {label(path)}", size_of(path)) as advance:
        return client.values.upload_file(
            sys.stdin.buffer if path == STDIN else path,
            name=name or Path(label(path)).name,
            content_type=content_type,
            ttl=ttl,
            on_progress=advance,
        )


def download(client: Client, value: File | StoredValue, path: Path) -> None:
    with progress_bar(f"Downloading {path}", value.size_bytes) as advance:
        client.values.download(value, path, on_progress=advance)


def place_in(folder: Path, name: str) -> Path:
    """Where a file that a step named goes: inside `folder`, whatever the name and the links there."""
    relative = PurePosixPath(name)
    if relative.parts and "\0" not in name and not relative.is_absolute() and ".." not in relative.parts:
        path = folder / relative
        if path.parent.resolve().is_relative_to(folder.resolve()):
            path.parent.mkdir(parents=True, exist_ok=True)
            return path
    raise InvalidArgument(f"The file {name!r} would land outside {folder}.", reason="UNSAFE_FILE_NAME")
