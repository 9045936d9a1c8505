"""Checks the names of data keys."""

from collections.abc import Sequence

from sealrun_secrets import fields

_MAX_NAMES = 10_000


def data_key_names(names: Sequence[str]) -> list[str]:
    fields.at_most(names, "names", _MAX_NAMES)
    return [fields.text(name, "names", fields.MAX_ID, required=True) for name in names]
