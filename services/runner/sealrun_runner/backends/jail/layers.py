"""Combines a session's image with the one that a step's own imports resolve to."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path

from sealrun_guest import paths
from sealrun_sandbox.images.layout import ImageLayout, Mount


def _python_of(image: ImageLayout) -> tuple[object, ...]:
    """Equal for two images only if packages that were built for one work in the other."""
    layers = [each.source for each in image.mounts if (image.python or "").startswith(f"{each.target}/")]
    return image.python, *layers


def has_same_python(image: ImageLayout, other: ImageLayout) -> bool:
    return _python_of(image) == _python_of(other)


def added_path(tree: Path) -> str:
    """Images give their layers the same few paths, so one that is added gets a path of its own."""
    return f"{paths.ADDED}/{hashlib.sha256(os.fsencode(tree)).hexdigest()[:16]}"


def combined(session: ImageLayout, step: ImageLayout) -> ImageLayout:
    """The image for a step that gets a fresh jail. Where both have a package, the session's usually wins."""
    if (session.root and not step.root) or (session.python and not step.python):
        return with_layers_of(session, step)
    if set(session.mounts) <= set(step.mounts):
        return step
    if step.root != session.root or (step.node and not session.node) or not has_same_python(session, step):
        return with_layers_of(step, session)  # These can't be added to another image.
    return with_layers_of(session, step)


def with_layers_of(image: ImageLayout, other: ImageLayout) -> ImageLayout:
    """`image`, and after it those layers of packages and commands that only `other` has."""
    present = {mount.source for mount in image.mounts}
    grown = image
    for mount in reversed(other.mounts):
        target = added_path(mount.source)
        python_paths = _moved(other.python_paths, mount.target, target)
        bin_paths = _moved(other.bin_paths, mount.target, target)  # Only a runtime's layer has none.
        if mount.source in present or not bin_paths or (python_paths and not has_same_python(image, other)):
            continue
        grown = replace(
            grown,
            mounts=(*grown.mounts, Mount(mount.source, target)),
            python_paths=grown.python_paths + python_paths,
            node_paths=grown.node_paths + _moved(other.node_paths, mount.target, target),
            bin_paths=grown.bin_paths + bin_paths,
        )
    return image if grown is image else replace(grown, copy=f"{image.copy}+{other.key}")


def _moved(folders: tuple[str, ...], old: str, new: str) -> tuple[str, ...]:
    return tuple(new + each.removeprefix(old) for each in folders if f"{each}/".startswith(f"{old}/"))
