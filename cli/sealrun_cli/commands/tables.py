"""`sealrun tables`."""

import itertools
from typing import Annotated

import typer

from sealrun_cli.connection import Target, with_server
from sealrun_cli.output import JsonFlag, Limit, show, show_all

app = typer.Typer()

Name = Annotated[str, typer.Argument(metavar="NAME")]


@app.command("list")
@with_server
def list_(target: Target, as_json: JsonFlag = False) -> None:
    """List the tables."""
    columns = {"name": "name", "rows": "row_count", "size": "size_bytes", "updated": "update_time"}
    with target.connect() as client:
        show_all(client.tables.list(), columns, as_json)


@app.command()
@with_server
def get(target: Target, name: Name, as_json: JsonFlag = False) -> None:
    """Describe a table."""
    with target.connect() as client:
        show(client.tables.get(name), as_json)


@app.command()
@with_server
def rows(target: Target, name: Name, limit: Limit = 0) -> None:
    """Print a table's rows, one JSON object a line."""
    with target.connect() as client:
        for row in itertools.islice(client.tables.rows_json(name), limit or None):
            print(row.replace("\n", " ").replace("\r", " "))  # In JSON a raw line end is only space.


@app.command()
@with_server
def delete(target: Target, name: Name) -> None:
    """Delete a table."""
    with target.connect() as client:
        client.tables.delete(name)
    print(f"Deleted {name}.")
