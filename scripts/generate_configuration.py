"""Write docs/configuration.md from the settings' own descriptions. With --check, fail if it is stale."""

import importlib
import re
import sys
from pathlib import Path

from pydantic.fields import FieldInfo

from sealrun_base.settings import Settings

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/configuration.md"
INTRODUCTION = """# Configuration

`sealrun serve` needs no configuration. Each setting is an environment variable, and `sealrun serve --help`
lists those that are options too. Sizes are in bytes and times in seconds. Give the services of one
installation the same limits. This page is made from the source by `make docs`.
"""
# A setting is listed under the first of these whose class has it.
SECTIONS = {
    "Server": ["sealrun_server.settings.ServerSettings"],
    "The HTTP gateway": ["sealrun_gateway.settings.GatewaySettings"],
    "Steps, values and sessions": ["sealrun_runner.settings.RunnerSettings"],
    "The local jail": ["sealrun_runner.backends.jail.backend.LocalSettings"],
    "Network": ["sealrun_runner.egress.settings.EgressSettings"],
    "Tools and agents": [
        "sealrun_runner.tools.settings.ToolSettings",
        "sealrun_runner.agent.settings.AgentSettings",
    ],
    "Providers": [
        "sealrun_runner.backends.remote.settings.RemoteSettings",
        "sealrun_builder.providers.settings.ProviderBuildSettings",
    ],
    "Database": ["sealrun_base.database.DatabaseSettings"],
    "Blob store": ["sealrun_base.blobs.BlobSettings"],
    "Compiler": ["sealrun_compiler.settings.CompilerSettings"],
    "Builder, images and registries": ["sealrun_builder.settings.BuilderSettings"],
    "Secrets and tokens": ["sealrun_secrets.settings.SecretsSettings"],
    "Telemetry": ["sealrun_base.telemetry.settings.TelemetrySettings"],
}


def settings_class(path: str) -> type[Settings]:
    module, _, name = path.rpartition(".")
    found: type[Settings] = getattr(importlib.import_module(module), name)
    return found


def default_of(field: FieldInfo) -> str:
    value = None if field.default_factory else field.default
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        for size, unit in ((2**30, "GiB"), (2**20, "MiB")):
            if value and value % size == 0:
                return f"{value // size:g} {unit}"
        return f"{value:.10g}"
    return f"`{', '.join(value) if isinstance(value, tuple) else value}`" if value else ""


def page() -> str:
    lines = [INTRODUCTION]
    listed = set()
    for title, paths in SECTIONS.items():
        lines += [f"## {title}\n", "| Variable | Default | Sets |", "|---|---|---|"]
        for name, field in (each for path in paths for each in settings_class(path).model_fields.items()):
            if name not in listed:
                listed.add(name)
                if not field.description:
                    sys.exit(f"The setting {name} has no description.")
                description = re.sub(r"\s+", " ", field.description).replace("|", "\\|")
                lines.append(f"| `SEALRUN_{name.upper()}` | {default_of(field)} | {description} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(page())
    elif PAGE.read_text() != page():
        sys.exit("docs/configuration.md is stale: run `make docs`.")
