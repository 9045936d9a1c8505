"""The server's entry point, to which `sealrun serve` hands over."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence

from pydantic import ValidationError
from pydantic_settings import SettingsError

from sealrun_base.errors import ServiceError, StartupError
from sealrun_server.reader import SettingsReader


@contextlib.contextmanager
def startup_errors_explained() -> Iterator[None]:
    """Exit with a sentence, not a traceback, if the server can't start."""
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


def serve(only: str | None, overrides: Mapping[str, object], egress_hosts: Sequence[str]) -> None:
    """Run all the services, or `only` one. `overrides` are settings, by name, from the command line."""
    reader = SettingsReader(overrides, egress_hosts)
    with startup_errors_explained():
        # Each is imported only where it runs, to keep the other's start-up short.
        if only == "gateway":
            from sealrun_server.gateway_lifetime import run_gateway

            run_gateway(reader)
        else:
            from sealrun_server.lifetime import run_server

            run_server(reader, only)
