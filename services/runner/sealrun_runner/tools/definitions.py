"""Reads a tool's definition from any of the usual forms: OpenAI's, Anthropic's, MCP's or a bare schema."""

import json
import math
from typing import Any, NoReturn

from sealrun_base.errors import Violation
from sealrun_base.json_hints import with_hint
from sealrun_base.settings import KIB
from sealrun_runner.jsontext.check import BadJson, check_json
from sealrun_runner.tools.function import MAX_DESCRIPTION, NAME, Function, dumps

_MAX_SCHEMA_BYTES = 64 * KIB
_MAX_SCHEMA_DEPTH = 64
_PARAMETER_KEYS = ("parameters", "input_schema", "inputSchema")
# In a definition these would be dropped in silence, and the tool would take any arguments.
_MISPLACED_KEYS = ("properties", "required", "params", "arguments", "args", "schema", "parameter")
# A schema that has none of these constrains no argument. If it nests anything, it is some other document.
_SHAPING_KEYS = {
    "type",
    "properties",
    "patternProperties",
    "additionalProperties",
    "required",
    "$ref",
    "allOf",
    "anyOf",
    "oneOf",
    "if",
    "not",
}


def _refuse_number(text: str) -> NoReturn:
    raise ValueError(f"holds {text[:30]}, which is no finite number")


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        _refuse_number(text)
    return number


def _parse(text: str) -> dict[str, Any]:
    """Raises ValueError, whose message follows the field's name."""
    if not text.strip():
        raise ValueError("is required")
    if (size := len(text.encode())) > _MAX_SCHEMA_BYTES:
        raise ValueError(f"{size:,} bytes is over the limit of {_MAX_SCHEMA_BYTES:,}")
    try:
        parsed = json.loads(text, parse_float=_finite, parse_constant=_refuse_number)
        check_json(dumps(parsed).encode(), _MAX_SCHEMA_DEPTH)
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}, column {error.colno}: is not JSON: {error.msg}"
        raise ValueError(with_hint(problem, text.encode())) from None
    except UnicodeEncodeError:
        raise ValueError("holds half of a surrogate pair") from None
    except (RecursionError, BadJson):
        raise ValueError(f"is nested more than {_MAX_SCHEMA_DEPTH} levels deep") from None
    if not isinstance(parsed, dict):
        raise ValueError("must be a JSON object")
    return parsed


def _name(given: str, own: object, own_field: str, faults: list[Violation]) -> str:
    name, field = (given, "name") if own is None else (own, own_field)
    if name == "":
        faults.append(Violation(field, "is required"))
    elif not (isinstance(name, str) and NAME.fullmatch(name)):
        faults.append(Violation(field, "must be 1 to 64 ASCII letters, digits, `_` and `-`"))
    elif given not in ("", name):
        faults.append(Violation("name", f"differs from the schema's name, {name!r}"))
    return str(name)


def read_function(schema_json: str, name: str, description: str, faults: list[Violation]) -> Function | None:
    """Add whatever is wrong to `faults`. Return None if not even the parameters can be found."""
    try:
        given = _parse(schema_json.removeprefix("\ufeff"))
        field = "schema_json"
    except ValueError as error:
        faults.append(Violation("schema_json", str(error)))
        return None
    if "function" in given:
        if given.get("type", "function") != "function":
            faults.append(Violation(f"{field}.type", 'must be "function"'))
        given, field = given["function"], f"{field}.function"
        if not isinstance(given, dict):
            faults.append(Violation(field, "must be an object"))
            return None
    key = next((each for each in _PARAMETER_KEYS if each in given), None)
    is_definition = "name" in given or given.get("type") == "function"
    # A bare schema is the parameters alone, with no definition round them.
    is_bare = field == "schema_json" and key is None and ("properties" in given or not is_definition)
    if not is_bare and key is None:
        for each in _MISPLACED_KEYS:
            if each in given:
                faults.append(
                    Violation(f"{field}.{each}", "is misplaced: the schema goes under `parameters`")
                )
    parameters: Any
    if is_bare:
        parameters = given
        place = field
    else:
        parameters = given[key] if key and given[key] is not None else {}
        place = f"{field}.{key or 'parameters'}"

    name = _name(name, given.get("name"), f"{field}.name" if "name" in given else "name", faults)
    text = description or given.get("description") or ""
    if not isinstance(text, str) or len(text) > MAX_DESCRIPTION:
        problem = f"must be a string of at most {MAX_DESCRIPTION:,} characters"
        faults.append(Violation("description" if description else f"{field}.description", problem))
    strict = None if is_bare else given.get("strict")
    if not isinstance(strict, bool | None):
        faults.append(Violation(f"{field}.strict", "must be true or false"))
    if not isinstance(parameters, dict):
        faults.append(Violation(place, "must be a JSON Schema, as an object"))
        return None
    nests = any(isinstance(each, dict | list) for each in parameters.values())
    if parameters.keys().isdisjoint(_SHAPING_KEYS) and nests:
        problem = 'must be one tool\'s schema, as {"type": "object", "properties": {NAME: SCHEMA}}'
        faults.append(Violation(place, problem))
    elif parameters.get("type", "object") != "object":
        faults.append(Violation(f"{place}.type", 'must be "object"'))
    # The models' APIs insist on both, even for a tool that takes nothing.
    parameters = {**parameters, "type": "object", "properties": parameters.get("properties", {})}
    return Function(name, str(text), parameters, strict, place)
