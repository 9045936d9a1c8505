"""Finds a pin that a running jail can't honour, because a layer that it already has comes first."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from sealrun_sandbox.images.layout import ImageLayout


def _entries(layout: ImageLayout, site_folder: str) -> list[str]:
    for mount in layout.mounts:
        if not Path(site_folder).is_relative_to(mount.target):
            continue
        folder = mount.source.resolve() / Path(site_folder).relative_to(mount.target)
        # A package may have made it a link, which on the host could lead anywhere.
        if folder.resolve() == folder and folder.is_dir():
            return os.listdir(folder)
    return []


def _versions(layout: ImageLayout) -> dict[str, Version]:
    """Those of the pip packages that an import would find, by their normalized names."""
    versions: dict[str, Version] = {}
    for site_folder in layout.python_paths:
        for entry in _entries(layout, site_folder):
            if entry.endswith(".dist-info"):
                name, _, version = entry.removesuffix(".dist-info").rpartition("-")
                with contextlib.suppress(InvalidVersion):
                    versions.setdefault(canonicalize_name(name), Version(version))
    return versions


def find_clash(running: ImageLayout, wanted: ImageLayout, requirements: Iterable[str]) -> str | None:
    """The package and version in `running` that a requirement rules out. `wanted` was built for them."""
    present, resolved = _versions(running), _versions(wanted)
    for line in requirements:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:  # The builder accepts more, such as a comment.
            continue
        name = canonicalize_name(requirement.name)
        if name not in present or name not in resolved:
            continue
        # If the builder didn't follow it either, a marker or the session's own `dependencies` set it aside.
        allowed = requirement.specifier
        was_followed = allowed.contains(resolved[name], prereleases=True)
        if was_followed and not allowed.contains(present[name], prereleases=True):
            return f"{name} {present[name]}"
    return None
