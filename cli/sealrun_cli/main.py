"""The entry point of the `sealrun` command."""

import importlib

import typer


def main() -> None:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(lambda: None)
    app.command("serve")(importlib.import_module("sealrun_cli.server.command").serve)
    app()
