"""The program that checks schemas and arguments. It stands alone, so that it starts quickly.

A request on stdin is two sizes, a schema, and arguments or nothing. Each gets a line of JSON: the faults,
as pairs of a path and a description.
"""

import contextlib
import functools
import itertools
import json
import resource
import signal
import struct
import sys
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import jsonschema_rs
from jsonschema_rs import ValidationError

SIZES = struct.Struct("!II")

_MAX_FAULTS = 20
_MAX_TEXT = 400
_MEMORY_BYTES = 2 * 1024**3
_DEFAULT_DRAFT = "https://json-schema.org/draft/2020-12/schema"

Fault = tuple[list[str | int], str]


def _parse(text: bytes) -> Any:
    # As floats, 19.99 is no multiple of 0.01; and `int` refuses over 4,300 digits.
    return json.loads(text, parse_float=Decimal, parse_int=lambda n: int(n) if len(n) < 4000 else Decimal(n))


@functools.lru_cache(maxsize=64)
def _validator(schema: bytes) -> Any:
    return jsonschema_rs.validator_for(_parse(schema), offline=True, validate_formats=True, mask="the value")


def _shown(value: object) -> str:
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False, default=float)


def _type_of(value: object) -> str:
    names = {type(None): "null", bool: "a boolean", str: "a string", list: "an array", dict: "an object"}
    return names.get(type(value), "a number")


def _describe(error: ValidationError) -> Iterator[Fault]:
    """What to change, in words that follow the field's path."""
    path = error.instance_path
    facts = error.kind.as_dict()
    match error.kind.name:
        case "required":
            yield [*path, facts["property"]], "is required"
        case "additionalProperties" | "unevaluatedProperties":
            for name in facts["unexpected"]:
                yield [*path, name], "is not a known field; leave it out"
        case "falseSchema":
            yield path, "is not allowed; leave it out"
        case "type":
            yield path, f"must be of type {' or '.join(facts['types'])}, not {_type_of(error.instance)}"
        case "enum":
            yield path, f"must be one of {', '.join(map(_shown, facts['options']))}"
        case "anyOf" | "oneOf" if facts.get("context") and all(facts["context"]):
            forms = [
                " and ".join(
                    " ".join([*map(str, inner[len(path) :]), problem])
                    for inner, problem in _faults(branch[:3])
                )
                for branch in facts["context"][:8]
            ]
            yield path, f"fits none of its forms: {'; or '.join(forms)}"
        case _:
            yield path, error.message.removeprefix("the value ")


def _faults(errors: Iterable[ValidationError]) -> list[Fault]:
    found = itertools.islice((fault for error in errors for fault in _describe(error)), _MAX_FAULTS)
    return [
        ([each[:100] if isinstance(each, str) else each for each in path], problem[:_MAX_TEXT])
        for path, problem in found
    ]


def _schema_faults(schema: bytes) -> list[Fault]:
    try:
        _validator(schema)
    except ValidationError as first:
        parsed = _parse(schema)
        with contextlib.suppress(ValidationError):  # Compiling stops at one fault; its draft names them all.
            draft = _validator(json.dumps({"$ref": parsed.get("$schema", _DEFAULT_DRAFT)}).encode())
            if faults := _faults(draft.iter_errors(parsed)):
                return list({repr(fault): fault for fault in faults}.values())
        if "Retrieval is disabled" in first.message:
            return [([], "a `$ref` can't lead outside the schema; put what it names under `$defs`")]
        return [(first.instance_path, first.message[:_MAX_TEXT])]
    return []


def _answer(schema: bytes, arguments: bytes) -> list[Fault]:
    try:
        if not arguments:
            return _schema_faults(schema)
        return _faults(_validator(schema).iter_errors(_parse(arguments)))
    except (ValueError, ArithmeticError, jsonschema_rs.ReferencingError) as error:
        return [([], f"can't be checked: {str(error)[:_MAX_TEXT]}")]


def main(seconds: float) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    requests = sys.stdin.buffer
    while header := requests.read(SIZES.size):
        schema, arguments = map(requests.read, SIZES.unpack(header))
        signal.setitimer(signal.ITIMER_PROF, seconds)  # Its signal ends the process, even in native code.
        faults = _answer(schema, arguments)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(faults), flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
