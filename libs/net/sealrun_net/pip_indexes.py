"""The order in which Python indexes are asked. A project comes whole from the first that has its name.

Otherwise anyone could publish a private package's name on the public index, with a higher version.
"""

import json
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sealrun_net.registries import Registries, Registry

_SHA256 = re.compile(r"sha256[:=]([0-9a-f]{64})")


class PipIndex(NamedTuple):
    registry: Registry
    is_flat: bool = False  # One list of all its files, as with pip's `--find-links`.

    @property
    def may_be_a_cache(self) -> bool:
        """A folder index in the host's own configuration often only holds copies of public files."""
        return self.registry.from_host and self.registry.folder is not None and not self.is_flat


def in_order(registries: Registries) -> list[PipIndex]:
    """The last is the main index. Like pip, this passes over a folder of the host's that is gone."""
    others = [PipIndex(each, is_flat=True) for each in registries.pip_find_links]
    others += map(PipIndex, registries.pip_extra_indexes)
    present = [each for each in others if not _is_stale(each.registry)]
    return [*present, PipIndex(registries.pip_index)]


def _is_stale(registry: Registry) -> bool:
    return registry.from_host and registry.folder is not None and not registry.folder.exists()


def uv_config(indexes: Sequence[PipIndex]) -> str:
    """A file, because uv's `--find-links` option would let the public index outbid those links."""
    lines = ['index-strategy = "first-index"']
    for index in indexes:
        lines += ["[[index]]", f"url = {json.dumps(index.registry.url, ensure_ascii=False)}"]
        if index.is_flat:
            lines.append('format = "flat"')
    return "\n".join([*lines, "default = true\n"])


def digests_in(texts: Iterable[str]) -> set[str]:
    """The SHA-256 digests in an index's links, or in a lock file."""
    return {digest for text in texts for digest in _SHA256.findall(text)}
