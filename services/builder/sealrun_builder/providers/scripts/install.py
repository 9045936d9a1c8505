"""Runs as root at a provider, and adds one recipe to an image. Its order comes as JSON, never as shell text.

A build's log is the only way back, so it ends by printing its report there, packed in numbered lines.
"""

import base64
import contextlib
import importlib.metadata
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

_HOME = Path("/opt/sealrun/image")
_SITE, _NODE, _BIN, _TOOLS = (_HOME / name for name in ("python", "node", "bin", "tools"))
# What steps find on every backend, and the Debian package that has it.
_USUAL = {
    "node": "nodejs",
    "npm": "npm",
    "jq": "jq",
    "curl": "curl",
    "/usr/share/zoneinfo/UTC": "tzdata",
    "/etc/ssl/certs": "ca-certificates",
}
_AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"
_ENDING_CHARACTERS = 8000
_LINE_CHARACTERS = 800


class Failed(Exception):
    """Its arguments are the source, the installer's last words and the package, if that is known."""


def run(source: str, *command: object, package: str = "") -> None:
    ending = ""
    try:
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        raise Failed(source, f"{command[0]}: {error.strerror}", package) from None
    for raw in process.stdout or ():
        print(line := raw.decode(errors="replace"), end="", flush=True)
        ending = (ending + line)[-_ENDING_CHARACTERS:]
    if process.wait():
        raise Failed(source, ending, package)


def add_system_packages(order: dict[str, Any]) -> None:
    lacking = [
        name for sign, name in _USUAL.items() if not (shutil.which(sign) or os.path.exists(f"/{sign}"))
    ]
    if wanted := [*lacking, *order["system_packages"]]:
        run("apt", "apt-get", "update")
        run("apt", "apt-get", "install", "--yes", "--no-install-recommends", "--no-remove", "--", *wanted)
        run("apt", "apt-get", "clean")
    for usual, renamed in order["aliases"]:
        if found := shutil.which(renamed):
            link(usual, found)


def link(name: str, target: str) -> None:
    (_BIN / name).unlink(missing_ok=True)
    (_BIN / name).symlink_to(target)


def fetch_uv(order: dict[str, Any]) -> None:
    """Given several indexes at once, pip would take whichever file it liked best."""
    pip = (sys.executable, "-m", "pip", "install", "--quiet", "--no-cache-dir", f"--target={_TOOLS}")
    *own_indexes, main_index = order["pip_indexes"]
    for options in own_indexes:
        with contextlib.suppress(Failed):
            run("pip", *pip, *options, order["uv"])
            return
    run("pip", *pip, *main_index, order["uv"])


def add_python_packages(order: dict[str, Any], scratch: Path) -> None:
    uv = shutil.which("uv", path=f"{_TOOLS}/bin:{os.environ['PATH']}")
    if uv is None:
        fetch_uv(order)
        uv = f"{_TOOLS}/bin/uv"
    wanted, lock = scratch / "requirements.in", scratch / "requirements.txt"
    wanted.write_text("\n".join(order["pip"]))
    lock.write_text("\n".join(order["pip_preferred"]))  # uv keeps the versions that its output already has.
    (config := scratch / "uv.toml").write_text(order["uv_config"])
    options = (f"--config-file={config}", f"--python={sys.executable}")
    if hashed := [line for line in order["pip"] if " --hash=" in line]:
        # The lock drops the hashes, so these go in first, and the lock then finds them installed.
        (checked := scratch / "hashed.txt").write_text("\n".join(hashed))
        install = ("--no-deps", "--compile-bytecode", f"--requirements={checked}", f"--target={_SITE}")
        run("pip", uv, "pip", "install", "--reinstall", *install, *options)
    run("pip", uv, "pip", "compile", "--quiet", wanted, f"--output-file={lock}", *options)
    install = ("--no-deps", "--compile-bytecode", f"--requirements={lock}", f"--target={_SITE}")
    run("pip", uv, "pip", "install", *install, *options)


def add_npm_packages(order: dict[str, Any], scratch: Path) -> None:
    _NODE.mkdir(exist_ok=True)
    options = ("--save-exact", "--no-audit", "--no-fund", "--no-update-notifier", f"--cache={scratch}/npm")
    run("npm", "npm", "install", f"--prefix={_NODE}", *options, *order["npm_registries"], "--", *order["npm"])


def add_cli(cli: dict[str, Any], fetch: Path) -> None:
    name, home = cli["name"], _HOME / "clis" / cli["name"]
    if (artifact := cli["artifacts"].get(platform.machine())) is None:
        raise Failed("managed_cli", f"The catalog has no artifact for {platform.machine()}.", name)
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    print(f"Downloading {name} {cli['version']}.", flush=True)
    run("managed_cli", sys.executable, "-I", fetch, json.dumps(artifact), home, package=name)
    Path("/tmp/artifact").unlink(missing_ok=True)
    for command in artifact["commands"]:
        link(command, f"{home}/bin/{command}")
    run("managed_cli", *cli["check"], package=name)


def installed() -> list[list[Any]]:
    """Each package's source, name, version and modules, and whether it is nested in another."""
    found: list[list[Any]] = []
    for each in importlib.metadata.distributions(path=[str(_SITE)]):
        tops = {file.parts[0].partition(".")[0] for file in each.files or () if file.suffix in (".py", ".so")}
        found.append(
            ["pip", each.name, each.version, sorted(filter(str.isidentifier, tops - {"bin"})), False]
        )
    if (lock := _NODE / "node_modules" / ".package-lock.json").exists():
        for path, fields in json.loads(lock.read_bytes())["packages"].items():
            above, _, name = path.rpartition("node_modules/")
            found.append(["npm", name, fields.get("version", ""), [], bool(above)])
    if shutil.which("dpkg-query"):
        query = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package} ${Version}\n"]
        lines = subprocess.run(query, capture_output=True, text=True).stdout.splitlines()
        found += [["apt", *line.split()[1:], [], False] for line in lines if line.startswith("installed ")]
    return found


def report(order: dict[str, Any], fields: dict[str, Any]) -> None:
    if order["report"]:
        text = base64.b64encode(zlib.compress(json.dumps(fields).encode())).decode()
        parts = [text[at : at + _LINE_CHARACTERS] for at in range(0, len(text), _LINE_CHARACTERS)]
        for number, part in enumerate(parts):
            print(f"sealrun-report {order['report']} {number}/{len(parts)} {part}", flush=True)


def main(order: dict[str, Any]) -> None:
    os.umask(0o022)
    _BIN.mkdir(parents=True, exist_ok=True)
    os.environ.update(
        PATH=f"{_BIN}:{os.environ['PATH']}",
        DEBIAN_FRONTEND="noninteractive",
        UV_PYTHON_DOWNLOADS="never",
        # So that an authority in the operator's base image counts for every installer.
        **dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"), _AUTHORITIES),
        **dict.fromkeys(("UV_NO_CONFIG", "UV_NO_PROGRESS", "UV_NO_WRAP", "UV_NO_CACHE"), "1"),
    )
    try:
        with tempfile.TemporaryDirectory() as scratch:
            add_system_packages(order)
            if order["pip"]:
                add_python_packages(order, Path(scratch))
            if order["npm"]:
                add_npm_packages(order, Path(scratch))
            (fetch := Path(scratch, "fetch_cli.py")).write_text(order["fetch_cli"])
            for cli in order["clis"]:
                add_cli(cli, fetch)
    except Failed as failure:
        report(order, {"failure": failure.args})
        sys.exit(1)
    report(order, {"packages": installed()})


if __name__ == "__main__":
    main(json.loads(zlib.decompress(base64.b64decode(sys.argv[2]))))
