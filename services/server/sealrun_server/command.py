"""The command line of `sealrun serve`. Each option has a `SEALRUN_` variable of the same name."""

import contextlib
import os
import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


class Service(StrEnum):
    COMPILER = "compiler"
    RUNNER = "runner"
    BUILDER = "builder"
    SECRETS = "secrets"


def _option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


@contextlib.contextmanager
def startup_errors_explained() -> Iterator[None]:
    from pydantic import ValidationError
    from pydantic_settings import SettingsError

    from sealrun_base.errors import ServiceError, StartupError

    try:
        yield
    except ValidationError as error:
        problems = [
            f"SEALRUN_{str(each['loc'][0]).upper()}: {each['msg']}" if each["loc"] else each["msg"]
            for each in error.errors()
        ]
        sys.exit("\n".join(f"sealrun: {problem}" for problem in problems))
    except (StartupError, ServiceError, SettingsError) as error:
        sys.exit(f"sealrun: {error}")


def serve(
    service: Annotated[
        Service | None, typer.Argument(help="Run only this service. By default, all four.")
    ] = None,
    data_dir: Annotated[
        Path | None, _option("Where data is kept. By default ~/.local/share/sealrun.")
    ] = None,
    host: Annotated[str | None, _option("The address to listen on. By default 127.0.0.1.")] = None,
    port: Annotated[int | None, _option("The port. By default 7325; 0 picks a free one.")] = None,
    workers: Annotated[int | None, _option("Server processes. By default one for every 4 cores.")] = None,
    egress_host: Annotated[
        list[str] | None,
        _option("Publish an internal address to steps. Repeatable.", metavar="NAME=ADDRESS[:PORT]"),
    ] = None,
    database_url: Annotated[
        str | None, _option("A PostgreSQL URL. If it has a password, use SEALRUN_DATABASE_URL instead.")
    ] = None,
    compiler_address: Annotated[str | None, _option("For a runner on its own.", metavar="HOST:PORT")] = None,
    builder_address: Annotated[str | None, _option("For a runner on its own.", metavar="HOST:PORT")] = None,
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
    """Run the server: all four services on an embedded PostgreSQL, or one of them."""
    options = {name: value for name, value in locals().items() if name not in ("service", "egress_host")}
    # Through the environment, every group of settings sees them.
    for name, value in options.items():
        if value is not None and value is not False:
            os.environ[f"SEALRUN_{name.upper()}"] = str(
                value.absolute() if isinstance(value, Path) else value
            )
    with startup_errors_explained():
        from sealrun_server.lifetime import run_server
        from sealrun_server.settings import ServerSettings

        run_server(ServerSettings(), service and service.value, egress_host or ())
