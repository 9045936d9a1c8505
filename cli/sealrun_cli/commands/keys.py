"""`sealrun keys`."""

import time
from typing import Annotated

import typer

from sealrun_cli.connection import Target, with_server
from sealrun_cli.failure import note
from sealrun_cli.output import JsonFlag, show

app = typer.Typer()

Root = Annotated[bool, typer.Option("--root", help="The root key, in place of the tenant's.")]


@app.command()
@with_server
def rotate(
    target: Target,
    root: Root = False,
    wait: Annotated[bool, typer.Option(help="Wait until nothing is left under the old key.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Switch to a new key. Runs go on meanwhile, and an interrupted rotation resumes by itself."""
    with target.connect(platform=root) as client:
        state = client.keys.rotate_root() if root else client.keys.rotate_tenant()
        last_shown = 0
        while wait and state.pending:
            if state.pending != last_shown:
                note(f"{state.pending:,} left under the old key")
                last_shown = state.pending
            time.sleep(0.5)
            state = client.keys.root_status() if root else client.keys.tenant_status()
        show(state, as_json, always="pending")


@app.command()
@with_server
def status(target: Target, root: Root = False, as_json: JsonFlag = False) -> None:
    """Show the current key, and what is still `pending` under an earlier one."""
    with target.connect(platform=root) as client:
        show(client.keys.root_status() if root else client.keys.tenant_status(), as_json, always="pending")
