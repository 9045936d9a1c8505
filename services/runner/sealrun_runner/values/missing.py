"""Says why a reference's path leads to nothing."""

import json
from collections.abc import Sequence
from typing import Any

from sealrun_base.suggestions import nearest_name
from sealrun_runner.jsontext.paths import NULL, Selector, Text, members
from sealrun_runner.values.rows import type_of

_LISTED_FIELDS = 10
_SHOWN_CHARACTERS = 100


def explain_missing(text: Text, path: Sequence[str], selector: Selector) -> str:
    """Empty if the path leads to a value, even to a null."""
    for segment in path:
        inner = selector.step(text, segment)
        if inner is NULL:  # A null that is really there is a view into the text, never this object.
            container = members(text)
            if container is not None:
                return explain_missing_member(container, segment)
            return f"{_quoted(segment)} is looked for in {type_of(text)}."
        text = inner
    return ""


def explain_missing_member(container: dict[str, Any] | list[Any], segment: str) -> str:
    if isinstance(container, list):
        return f"{_quoted(segment)} is looked for in an array of length {len(container):,}."
    problem = f"There is no field {_quoted(segment)}."
    if (nearest := nearest_name(segment, container)) is not None:
        return f"{problem} Did you mean {_quoted(nearest)}?"
    if not container or len(container) > _LISTED_FIELDS:
        return problem
    # A key that was cut short could show the start of a secret, too little of it to be masked.
    names = (_quoted(name) if len(name) <= _SHOWN_CHARACTERS else "..." for name in container)
    return f"{problem} The fields are {', '.join(names)}."


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)
