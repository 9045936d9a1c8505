"""The command line of `sealrun serve`. Each option has a `SEALRUN_` variable of the same name."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


class Service(StrEnum):
    COMPILER = "compiler"
    RUNNER = "runner"
    BUILDER = "builder"
    SECRETS = "secrets"
    GATEWAY = "gateway"


def _option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


def serve(
    service: Annotated[
        Service | None, typer.Argument(help="Run only this service. By default, all of them.")
    ] = None,
    data_dir: Annotated[
        Path | None, _option("Where data is kept. By default ~/.local/share/sealrun.")
    ] = None,
    host: Annotated[str | None, _option("The address to listen on. By default 127.0.0.1.")] = None,
    port: Annotated[int | None, _option("The port. By default 7325; 0 picks a free one.")] = None,
    http_port: Annotated[
        int | None, _option("The HTTP API's port. By default 7380, or a free one if that is taken.")
    ] = None,
    workers: Annotated[int | None, _option("Server processes. By default one for every 4 cores.")] = None,
    egress_host: Annotated[
        list[str] | None,
        _option("Publish an internal address to steps. Repeatable.", metavar="NAME=ADDRESS[:PORT]"),
    ] = None,
    database_url: Annotated[
        str | None, _option("A PostgreSQL URL. If it has a password, use SEALRUN_DATABASE_URL instead.")
    ] = None,
    compiler_address: Annotated[
        str | None, _option("For a runner or gateway on its own.", metavar="HOST:PORT")
    ] = None,
    builder_address: Annotated[
        str | None, _option("For a runner or gateway on its own.", metavar="HOST:PORT")
    ] = None,
    runner_address: Annotated[str | None, _option("For a gateway on its own.", metavar="HOST:PORT")] = None,
    secrets_address: Annotated[
        str | None, _option("For any other service on its own.", metavar="HOST:PORT")
    ] = None,
    tls_cert_file: Annotated[Path | None, _option("Serve TLS with this PEM certificate chain.")] = None,
    tls_key_file: Annotated[Path | None, _option("That certificate's private key.")] = None,
    tls_ca_file: Annotated[Path | None, _option("The CA of the other services' certificates.")] = None,
    allow_plaintext: Annotated[
        bool, _option("Listen beyond loopback without TLS.", "--allow-plaintext")
    ] = False,
) -> None:
    """Run the server: the four services and the HTTP gateway on an embedded PostgreSQL, or one of them."""
    options = {
        "data_dir": data_dir,
        "host": host,
        "port": port,
        "http_port": http_port,
        "workers": workers,
        "database_url": database_url,
        "compiler_address": compiler_address,
        "builder_address": builder_address,
        "runner_address": runner_address,
        "secrets_address": secrets_address,
        "tls_cert_file": tls_cert_file,
        "tls_key_file": tls_key_file,
        "tls_ca_file": tls_ca_file,
        "allow_plaintext": allow_plaintext or None,
    }
    overrides = {
        name: value.absolute() if isinstance(value, Path) else value
        for name, value in options.items()
        if value is not None and value != ""  # An empty option counts as unset, like an empty variable.
    }
    from sealrun_server import main as server  # It is slow to load, and `--help` doesn't need it.

    server.serve(service.value if service else None, overrides, egress_host or ())
