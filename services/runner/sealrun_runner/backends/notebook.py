"""Brings the server's own IPython into the jails of stateful sessions, so that none waits for an install."""

from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from sealrun_guest.kernels import NOTEBOOK_PACKAGES
from sealrun_sandbox.images.layout import Mount

# IPython runs without these. One is compiled for the server's Python, and the others complete typed text.
_LEFT_OUT = frozenset({"psutil", "jedi", "parso"})


def _with_requirements(root: str) -> Iterator[metadata.Distribution]:
    names = [root]
    for name in names:
        distribution = metadata.distribution(name)
        yield distribution
        for requirement in map(Requirement, distribution.requires or ()):
            is_needed = requirement.marker is None or requirement.marker.evaluate({"extra": ""})
            required = canonicalize_name(requirement.name)
            if is_needed and required not in names and required not in _LEFT_OUT:
                names.append(required)


@cache
def notebook_mounts() -> tuple[Mount, ...]:
    """IPython and what it needs, and none of the server's other packages. This blocks."""
    mounts = []
    for distribution in _with_requirements("ipython"):
        names = {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}
        for name in sorted(names):
            mounts.append(
                Mount(Path(str(distribution.locate_file(name))).resolve(), f"{NOTEBOOK_PACKAGES}/{name}")
            )
    return tuple(mounts)
