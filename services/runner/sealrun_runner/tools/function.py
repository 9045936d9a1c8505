"""A tool's function: its name, description and parameters."""

import json
import re
from dataclasses import dataclass
from typing import Any, Self

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
MAX_DESCRIPTION = 8000


def dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    description: str
    parameters: dict[str, Any]
    strict: bool | None = None
    parameters_field: str = ""  # Where the request had them.

    @classmethod
    def of_saved(cls, schema_json: str) -> Self:
        return cls(**json.loads(schema_json)["function"])

    def as_dict(self) -> dict[str, Any]:
        strict = {} if self.strict is None else {"strict": self.strict}
        return {"name": self.name, "description": self.description, "parameters": self.parameters, **strict}

    @property
    def schema_json(self) -> str:
        return dumps({"type": "function", "function": self.as_dict()})

    @property
    def declared(self) -> frozenset[str]:
        """The parameters' names, through `allOf` and its kin and through local references."""
        names: set[str] = set()
        waiting = [self.parameters]
        seen: set[int] = set()
        while waiting:
            schema = waiting.pop()
            if not isinstance(schema, dict) or id(schema) in seen:
                continue
            seen.add(id(schema))
            if isinstance(properties := schema.get("properties"), dict):
                names.update(properties)
            for key in ("allOf", "anyOf", "oneOf"):
                if isinstance(schema.get(key), list):
                    waiting += schema[key]
            waiting.append(self._referred(schema.get("$ref")))
        return frozenset(names)

    def _referred(self, reference: object) -> Any:
        if not (isinstance(reference, str) and reference.startswith("#/")):
            return None
        found: Any = self.parameters
        for key in reference[2:].split("/"):
            found = found.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
        return found
