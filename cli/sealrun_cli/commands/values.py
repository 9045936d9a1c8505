"""`sealrun values`."""

import sys
from datetime import timedelta
from pathlib import Path, PurePosixPath
from typing import Annotated

import typer

from sealrun import File, StoredValue
from sealrun_cli import transfers
from sealrun_cli.connection import Target, with_server
from sealrun_cli.failure import BadInput, note
from sealrun_cli.output import JsonFlag, show
from sealrun_cli.quantities import duration_option, format_size
from sealrun_cli.reading import STDIN, label, open_as_utf8

app = typer.Typer()

Id = Annotated[str, typer.Argument(metavar="ID")]


@app.command()
@with_server
def upload(
    target: Target,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="- for stdin.")],
    as_value: Annotated[
        bool, typer.Option("--as-value", help="Store its JSON as a value, not a file.")
    ] = False,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="By default the file's own.")] = "",
    content_type: Annotated[str, typer.Option(metavar="TYPE", help="By default from the name.")] = "",
    ttl: Annotated[timedelta | None, duration_option(help="How long to keep it, such as 12h.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Store a file, and print its id for `sealrun run --value`."""
    transfers.require_file(file)
    stored: File | StoredValue
    with target.connect() as client:
        if as_value:
            title = f"Uploading {label(file)}"
            with (
                open_as_utf8(file) as text,
                transfers.progress_bar(title, transfers.size_of(file)) as advance,
            ):
                stored = client.values.upload_json(text, ttl=ttl, on_progress=advance)
        else:
            stored = transfers.upload(client, file, name=name, content_type=content_type, ttl=ttl)
    if as_json:
        show(stored, as_json=True)
    else:
        print(stored.id)


@app.command()
@with_server
def download(
    target: Target,
    id: Id,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="PATH", help="A file or folder; - for stdout. By default its name."
        ),
    ] = None,
) -> None:
    """Save a stored file or value."""
    with target.connect() as client:
        value = client.values.get(id)
        if out == STDIN:
            sys.stdout.buffer.writelines(client.values.chunks(value))
            return
        if out and not out.is_dir():
            path = out
            path.parent.mkdir(parents=True, exist_ok=True)
        else:
            name = PurePosixPath(value.name).name if isinstance(value, File) else f"{value.id}.json"
            path = transfers.place_in(out or Path(), name)
            if path.exists():  # The name is another's choice.
                raise BadInput(f"{str(path)!r} exists. To replace it, name it with --out.")
        transfers.download(client, value, path)
        note(f"Saved {str(path)!r} ({format_size(value.size_bytes)})")


@app.command()
@with_server
def get(target: Target, id: Id, as_json: JsonFlag = False) -> None:
    """Describe a stored file or value."""
    with target.connect() as client:
        show(client.values.get(id), as_json)


@app.command()
@with_server
def delete(target: Target, id: Id) -> None:
    """Delete a stored file or value before it expires."""
    with target.connect() as client:
        client.values.delete(id)
    print(f"Deleted {id}.")
