"""Requirements that ask for exactly what an earlier answer gave."""

import re
from collections.abc import Collection, Iterator

from sealrun_builder.detection import imported_packages
from sealrun_builder.recipe import BuiltImage, PackageSource
from sealrun_builder.requirements import npm_name, pip_name, split_hashes
from sealrun_builder.spec import Spec

_WITH_EXTRAS = re.compile(r"[a-z0-9-]+(\[[^\]]*\])?")


def npm_pins(spec: Spec, imports: Collection[str], built: BuiltImage) -> list[str]:
    """Only what is asked for by name: what those bring along may be aliases of other packages."""
    names = {*map(npm_name, spec.npm), *(imported_packages(imports) & built.npm_names)}
    return [
        f"{each.name}@{each.version}"
        for each in built.packages
        if each.source is PackageSource.NPM and each.name in names and not each.nested
    ]


def _pip_pins(
    spec: Spec, imports: Collection[str], built: BuiltImage, base_image: BuiltImage
) -> Iterator[str]:
    versions = built.versions(PackageSource.PIP)
    below = base_image.versions(PackageSource.PIP)
    if len({each.versions(PackageSource.CONDA).get("python") for each in (built, base_image)}) > 1:
        below = {}  # The base's packages are for another Python, so the image has none of them.
    declared = {pip_name(each) for each in spec.pip}
    for requirement in spec.pip:
        if split_hashes(requirement)[1]:
            yield requirement
        elif (match := _WITH_EXTRAS.match(requirement)) and (version := versions.get(pip_name(requirement))):
            yield f"{match[0]}=={version}"
    others = [
        each for each in built.packages if each.source is PackageSource.PIP and each.name not in declared
    ]
    yield from (f"{each.name}=={each.version}" for each in others if set(each.modules) & set(imports))
    yield from (f"{each.name}=={each.version}" for each in others if below.get(each.name) != each.version)


def pip_pins(spec: Spec, imports: Collection[str], built: BuiltImage, base_image: BuiltImage) -> list[str]:
    """What is declared, then what is imported, and then what those brought along."""
    return list(dict.fromkeys(_pip_pins(spec, imports, built, base_image)))
