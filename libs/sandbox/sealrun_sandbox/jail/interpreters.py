"""Brings the host's Python and Node into a jail, wherever they are installed."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from sealrun_sandbox.images.layout import Mount
from sealrun_sandbox.jail.etc import STEP_HOME
from sealrun_sandbox.jail.spec import Entry, File, Symlink

BIN = "/opt/sealrun/bin"  # Has python, python3, pip, node and npm.
_PYTHON = Path("/opt/sealrun/python")
_ZONES = "share/zoneinfo"  # conda's Pythons look only in their own prefix for time zones.
_NODE = Path("/opt/sealrun/node")
# Each step mounts its own on these.
_TAKEN = ("/tmp", "/work", "/step", "/dev", STEP_HOME)
_PIP_SCRIPT = f'#!/bin/sh\nexec {BIN}/python3 -m pip "$@"\n'.encode()
# npm installs beside the nearest package.json or node_modules, which must not be the image's /node_modules.
_NPM_SCRIPT = b"""#!/bin/sh
d=$PWD
while [ -n "$d" ] && [ ! -e "$d/package.json" ] && [ ! -d "$d/node_modules" ]; do d=${d%%/*}; done
[ -n "$d" ] || [ ! -d /node_modules ] || mkdir node_modules 2>/dev/null
exec node "%s" "$@"
"""


@dataclass(frozen=True, slots=True)
class Provision:
    program: str = ""  # In the jail.
    entries: tuple[Entry, ...] = ()
    hidden: tuple[Path, ...] = ()  # Host folders to cover.
    late_entries: tuple[Entry, ...] = ()  # Go on top of the covers.
    environment: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of_python(cls, program: str) -> "Provision":
        """For an interpreter that an image brings itself."""
        return cls(program, _python_commands(program))

    @classmethod
    def of_node(cls, prefix: str) -> "Provision":
        """For a Node that an image brings itself."""
        program = f"{prefix}/bin/node"
        return cls(
            program, (Symlink(f"{BIN}/node", program), *_npm_commands(f"{prefix}/lib/node_modules/npm"))
        )


def _npm_commands(npm: str) -> tuple[Entry, ...]:
    return (
        File(f"{BIN}/npm", _NPM_SCRIPT % f"{npm}/bin/npm-cli.js".encode(), 0o755),
        Symlink(f"{BIN}/npx", f"{npm}/bin/npx-cli.js"),
    )


def _python_commands(program: str) -> tuple[Entry, ...]:
    return (
        *(Symlink(f"{BIN}/{name}", program) for name in ("python", "python3")),
        *(File(f"{BIN}/{name}", _PIP_SCRIPT, 0o755) for name in ("pip", "pip3")),
    )


@cache
def provide_python(with_host_usr: bool) -> Provision:
    """The server's base interpreter and standard library, with pip and no other package."""
    prefix = Path(sys.base_prefix).resolve()
    program = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    library = Path(sysconfig.get_path("stdlib")).resolve()
    in_usr = prefix.is_relative_to("/usr")
    # It keeps its path if it can, since that is compiled into it.
    moved = any(map(prefix.is_relative_to, _TAKEN)) or (in_usr and not with_host_usr)
    home = _PYTHON if moved else prefix

    def inside(path: Path) -> str:
        return str(home / path.relative_to(prefix))

    parts: list[Path] = []
    if in_usr and moved:
        parts = [program, library, *prefix.glob("lib*/libpython3*.so*")]
    elif not in_usr:
        parts = [program, *(prefix / name for name in ("lib", "lib64", "include", "ssl", _ZONES))]
    mounts = [Mount(part.resolve(), inside(part)) for part in parts if part.exists()]

    sites = [path for path in map(Path, site.getsitepackages([str(prefix)])) if path.is_dir()]
    shown = [path for path in sites if not parts or any(map(path.is_relative_to, parts))]
    pip = _pip(sites, library, inside(shown[0])) if shown else ()
    environment = {"LD_LIBRARY_PATH": f"{home}/lib"} if moved else {}
    if moved and prefix / _ZONES in parts:
        environment["PYTHONTZPATH"] = f"{home}/{_ZONES}:/usr/{_ZONES}"
    if (library / "EXTERNALLY-MANAGED").exists():
        environment["PIP_BREAK_SYSTEM_PACKAGES"] = "1"  # pip can only write to the step's own home.
    venv = [Path(sys.prefix)] if sys.prefix != sys.base_prefix else []
    entries = (*mounts, *_python_commands(inside(program)))
    return Provision(inside(program), entries, (*sites, *venv), pip, environment)


def _pip(sites: list[Path], library: Path, target: str) -> tuple[Entry, ...]:
    for folder in (*sites, Path(sysconfig.get_path("purelib"))):
        if (folder / "pip").is_dir():
            return (Mount(folder / "pip", f"{target}/pip"),)
    for folder in (library / "ensurepip" / "_bundled", Path("/usr/share/python-wheels")):
        for wheel in folder.glob("pip-*.whl"):
            return (Mount(wheel, f"{target}/{wheel.name}"), File(f"{target}/pip.pth", wheel.name.encode()))
    return ()


@cache
def find_node() -> Path | None:
    """Node's real program, behind any version manager's stand-in."""
    command = shutil.which("node")
    if command is None:
        return None
    program = Path(command).resolve()
    try:
        with program.open("rb") as stream:
            if stream.read(4) == b"\x7fELF" and program.name.startswith("node"):
                return program
        answer = subprocess.check_output([command, "-p", "process.execPath"], timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    return Path(os.fsdecode(answer.strip())).resolve()


@cache
def provide_node(with_host_usr: bool) -> Provision:
    program = find_node()
    if program is None:
        return Provision()
    prefix = program.parent.parent
    in_usr = prefix.is_relative_to("/usr")
    entries: list[Entry] = []
    if not (in_usr and with_host_usr):
        entries.append(Mount(program, f"{_NODE}/bin/node"))
        if not in_usr and any(prefix.glob("lib/*.so*")):  # As conda builds it.
            entries.append(Mount(prefix / "lib", f"{_NODE}/lib"))
        program = _NODE / "bin" / "node"
    entries.append(Symlink(f"{BIN}/node", str(program)))

    on_path = Path(shutil.which("npm") or "/").resolve().parent.parent
    for npm in (prefix / "lib" / "node_modules" / "npm", on_path):
        if (npm / "bin" / "npm-cli.js").is_file():
            place = npm
            if not (npm.is_relative_to("/usr") and with_host_usr):
                place = _NODE / "npm"
                entries.append(Mount(npm, str(place)))
            entries += _npm_commands(str(place))
            break
    return Provision(str(program), tuple(entries))
