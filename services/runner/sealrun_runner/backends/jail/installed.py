"""Finds the packages that a session has in its own folders, which need no image."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_PYTHON_VERSIONS = range(9, 16)
_USER_SITES = [f".local/lib/python3.{minor}/site-packages" for minor in _PYTHON_VERSIONS]


def exists_below(top: Path, path: str) -> bool:
    """Untrusted code made these folders, so no link among them is followed on the host."""
    *folders, name = path.split("/")
    if {"", ".", ".."} & {*folders, name}:
        return False
    with contextlib.ExitStack() as opened:
        try:
            fd = os.open(top, _FOLDER)
            opened.callback(os.close, fd)
            for folder in folders:
                fd = os.open(folder, _FOLDER, dir_fd=fd)
                opened.callback(os.close, fd)
            os.lstat(name, dir_fd=fd)
        except (OSError, ValueError):
            return False
    return True


def own_python_modules(work: Path, home: Path, modules: Collection[str]) -> set[str]:
    """Those of the dotted `modules` that the session wrote or installed. This blocks."""
    sites = [f"{site}/" for site in _USER_SITES if exists_below(home, site)]
    places = [(work, ""), (home, ""), *((home, site) for site in sites)]

    def is_own(module: str) -> bool:
        # A bare folder is only a namespace, such as `google`, so the search goes on below it.
        path = ""
        for part in module.split(".")[:3]:
            path += part
            for top, prefix in places:
                if exists_below(top, f"{prefix}{path}.py") or exists_below(
                    top, f"{prefix}{path}/__init__.py"
                ):
                    return True
            path += "/"
        return False

    return set(filter(is_own, modules))


def own_node_packages(work: Path, home: Path, specifiers: Collection[str]) -> set[str]:
    """Those of the imports whose package the session installed. This blocks."""

    def is_own(specifier: str) -> bool:
        package = "/".join(specifier.split("/")[: 2 if specifier.startswith("@") else 1])
        return any(exists_below(top, f"node_modules/{package}") for top in (work, home))

    return set(filter(is_own, specifiers))
