"""Installs a Python or a Node from a conda channel, and prints each package's version as JSON.

rattler checks every archive against the SHA-256 in the channel's index. No package's script is run.
"""

import asyncio
import json
import shutil
import sys
from pathlib import Path

# Manuals, static libraries and the installer's records, which hold the channel's address.
_UNNEEDED = ("conda-meta", "man", "share/man", "share/doc", "share/info", "lib/*.a", "lib/python3*/test")


async def install(channel: str, cache: Path, prefix: Path, specs: list[str]) -> dict[str, str]:
    import rattler

    records = await rattler.solve(
        [channel],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    if unchecked := [each.name.normalized for each in records if not each.sha256]:
        raise ValueError(f"The channel gives no SHA-256 for {', '.join(unchecked)}.")
    await rattler.install(
        records, prefix, cache_dir=cache / "packages", execute_link_scripts=False, show_progress=False
    )
    return {each.name.normalized: str(each.version) for each in records}


def trim(prefix: Path) -> None:
    for pattern in _UNNEEDED:
        for path in list(prefix.glob(pattern)):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)


if __name__ == "__main__":
    library, channel, cache, prefix, *specs = sys.argv[1:]
    sys.path.insert(0, library)
    try:
        versions = asyncio.run(install(channel, Path(cache), Path(prefix), specs))
    except Exception as error:  # rattler's errors share no base class, and a traceback would bury the cause.
        sys.exit(f"{type(error).__name__}: {error}")
    trim(Path(prefix))
    json.dump(versions, sys.stdout)
