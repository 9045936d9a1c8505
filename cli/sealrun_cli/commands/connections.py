"""`sealrun connections`."""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from sealrun._client.vault import ConnectionOptions
from sealrun.errors import NotFound
from sealrun_cli.connection import Target, with_server
from sealrun_cli.failure import BadInput
from sealrun_cli.output import JsonFlag, show, show_all
from sealrun_cli.reading import pairs
from sealrun_cli.secret_input import read_env_file, read_secret, refuse_value_in_argv

app = typer.Typer()

Name = Annotated[str, typer.Argument(metavar="NAME")]
_KEY = re.compile(r"[A-Za-z0-9 _.-]{1,128}")


@app.command("set", context_settings={"allow_extra_args": True})
@with_server
def set_(
    target: Target,
    context: typer.Context,
    name: Name,
    keys: Annotated[
        list[str] | None, typer.Option("--key", metavar="KEY", help="A secret value, from a prompt or stdin.")
    ] = None,
    from_file: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A .env file of secret values.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--setting", metavar="KEY=VALUE", help="A plain setting; not masked.")
    ] = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Remove a value or setting.")
    ] = None,
    token_key: Annotated[str | None, typer.Option(metavar="KEY", help="Gives ALIAS_AUTHORIZATION.")] = None,
    token_scheme: Annotated[str | None, typer.Option(metavar="WORD", help="Bearer by default.")] = None,
    description: Annotated[str | None, typer.Option(metavar="TEXT", help="What it is for.")] = None,
    private: Annotated[bool | None, typer.Option(help="Never give it to a step.")] = None,
    sandbox_use: Annotated[bool | None, typer.Option(help="Switch its use in steps on or off.")] = None,
    governed: Annotated[bool | None, typer.Option(help="Under a governance policy; no step gets it.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Create a connection, or change what is given and keep the rest."""
    if context.args or any("=" in key for key in keys or ()):
        raise refuse_value_in_argv("Give --key KEY and type the value, or use --from-file.")
    if len(keys or ()) > 1 and not sys.stdin.isatty():
        raise BadInput("stdin holds one value. For several, pipe KEY=VALUE lines to `--from-file -`.")
    plain = pairs(settings, "--setting")
    values = (read_env_file(from_file, _KEY) if from_file else {}) | {
        key: read_secret(key) for key in keys or ()
    }
    options = ConnectionOptions(
        description=description,
        token_key=token_key,
        token_scheme=token_scheme,
        private=private,
        sandbox_disabled=None if sandbox_use is None else not sandbox_use,
        governed=governed,
    )
    with target.connect() as client:
        try:
            saved = client.connections.update(
                name, values, settings=plain, remove_keys=remove or (), **options
            )
        except NotFound:
            if remove or not (values or plain):
                raise
            saved = client.connections.put(name, values, settings=plain, **options)
        show(saved, as_json)


@app.command("list")
@with_server
def list_(target: Target, as_json: JsonFlag = False) -> None:
    """List the connections. Secret values are never shown."""
    columns = {"name": "name", "keys": "value_keys", "settings": "settings", "description": "description"}
    with target.connect() as client:
        show_all(client.connections.list(), columns, as_json)


@app.command()
@with_server
def get(target: Target, name: Name, as_json: JsonFlag = False) -> None:
    """Describe a connection, without its secret values."""
    with target.connect() as client:
        show(client.connections.get(name), as_json)


@app.command()
@with_server
def delete(target: Target, name: Name) -> None:
    """Destroy a connection."""
    with target.connect() as client:
        client.connections.delete(name)
    print(f"Deleted {name}.")
