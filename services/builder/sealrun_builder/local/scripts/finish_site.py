"""Readies a site folder for steps, and prints the top-level modules of each package in it as JSON."""

import json
import re
import subprocess
import sys
from importlib.metadata import Distribution, distributions
from pathlib import Path


def point_commands_at(python: str, folder: Path) -> None:
    """A runner's interpreter may lie elsewhere than the builder's."""
    for command in folder.glob("*"):
        if command.is_file() and not command.is_symlink():
            with command.open("rb") as file:
                is_python = re.fullmatch(rb"#!/\S*/python[\d.]*\n", file.readline(4096))
                rest = file.read() if is_python else b""
            if is_python:
                command.write_bytes(f"#!{python}\n".encode() + rest)


def modules_of(package: Distribution) -> list[str]:
    tops = {file.parts[0].partition(".")[0] for file in package.files or () if file.suffix in (".py", ".so")}
    return sorted(filter(str.isidentifier, tops))


if __name__ == "__main__":
    site, python = sys.argv[1:]
    point_commands_at(python, Path(site, "bin"))
    # A layer keeps no times, so bytecode can't depend on them. A file that doesn't compile is no failure.
    options = ["-qq", "-f", "-j2", "-x", "/tests?/", "--invalidation-mode", "unchecked-hash"]
    subprocess.run([sys.executable, "-I", "-m", "compileall", *options, site], stdout=subprocess.DEVNULL)
    json.dump({each.metadata["Name"]: modules_of(each) for each in distributions(path=[site])}, sys.stdout)
