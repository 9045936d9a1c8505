"""Combines a session's image with the one that a step's own imports resolve to."""

import hashlib
import os
from dataclasses import replace

from sealrun_guest import paths
from sealrun_sandbox.images.layout import ImageLayout, Mount


def _python_of(image: ImageLayout) -> tuple[object, ...]:
    """Equal for two images only if packages that were built for one work in the other."""
    layers = [each.source for each in image.mounts if (image.python or "").startswith(f"{each.target}/")]
    return image.python, *layers


def includes(image: ImageLayout, other: ImageLayout) -> bool:
    """Whether `image` was built on top of `other`."""
    return set(other.mounts) <= set(image.mounts) and (other.root is None or image.root is not None)


def with_layers_of(image: ImageLayout, other: ImageLayout) -> ImageLayout:
    """`image`, and after it those layers of packages and commands that only `other` has.

    Images give their layers the same few paths, so these move to paths of their own.
    """
    present = {mount.source for mount in image.mounts}
    has_same_python = _python_of(image) == _python_of(other)
    combined = image
    for mount in reversed(other.mounts):
        if mount.source in present:
            continue
        name = hashlib.sha256(os.fsencode(mount.source)).hexdigest()[:16]
        target = f"{paths.ADDED}/{name}"
        python_paths = _moved(other.python_paths, mount.target, target)
        is_python = (other.python or "").startswith(f"{mount.target}/")
        if is_python or (python_paths and not has_same_python):
            continue
        combined = replace(
            combined,
            mounts=(*combined.mounts, Mount(mount.source, target)),
            python_paths=combined.python_paths + python_paths,
            node_paths=combined.node_paths + _moved(other.node_paths, mount.target, target),
            bin_paths=combined.bin_paths + _moved(other.bin_paths, mount.target, target),
        )
    return image if combined is image else replace(combined, copy=f"{image.copy}+{other.key}")


def _moved(folders: tuple[str, ...], old: str, new: str) -> tuple[str, ...]:
    return tuple(new + each.removeprefix(old) for each in folders if f"{each}/".startswith(f"{old}/"))
