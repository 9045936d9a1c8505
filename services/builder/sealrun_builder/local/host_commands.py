"""The commands of the default image, which shows steps the host's /usr."""

import os
from pathlib import Path

from sealrun_builder.base import BaseManifest

_FOLDERS = tuple(map(Path, ("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")))
_SHOWN = ("/usr", "/bin", "/sbin")


def find_host_commands(base: BaseManifest) -> frozenset[str]:
    """Those that the base could stand in for are looked at closely, since they may not work in a jail."""
    replaceable = {
        name for names in (*base.system_commands.values(), *base.python_commands.values()) for name in names
    }
    found = [folder / name for folder in _FOLDERS if folder.is_dir() for name in os.listdir(folder)]
    return frozenset(path.name for path in found if path.name not in replaceable or _works_in_a_jail(path))


def _works_in_a_jail(command: Path) -> bool:
    """A link may lead out of /usr, and a Python script needs the host's packages, which are hidden."""
    program = command.resolve()
    try:
        with program.open("rb") as file:
            first_line = file.readline(256)
    except OSError:
        return False
    is_python = first_line.startswith(b"#!") and b"python" in first_line
    return any(map(program.is_relative_to, _SHOWN)) and not is_python
