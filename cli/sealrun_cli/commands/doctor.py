"""`sealrun doctor`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from sealrun._client.endpoint import find_data_dir
from sealrun_cli.output import JsonFlag, print_json


def doctor(
    data_dir: Annotated[
        Path | None, typer.Option(metavar="PATH", help="The server's folder. By default SEALRUN_DATA_DIR.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what isolation this host gives, and how to mend what is missing."""
    from sealrun_server.host import host_checks  # It loads the whole runner.

    checks = host_checks(find_data_dir(data_dir))
    broken = any(each.required and not each.passed for each in checks)
    if as_json:
        print_json([dataclasses.asdict(each) for each in checks])
        raise typer.Exit(1 if broken else 0)
    for each in checks:
        if each.passed:
            word, colour = "ok", "green"
        elif each.required:
            word, colour = "missing", "red"
        else:
            word, colour = "best effort", "yellow"
        typer.echo(f"{typer.style(f'{word:<12}', fg=colour, bold=True)}{each.name}: {each.detail}")
        if each.remedy and not each.passed:
            print(f"{'':<12}{each.remedy}")
    print("\nSteps that need what is missing are refused." if broken else "\nThis host can run steps.")
    raise typer.Exit(1 if broken else 0)
