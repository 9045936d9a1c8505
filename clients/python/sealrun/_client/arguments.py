"""Converts the client's Python arguments to the API's enums and messages."""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Literal

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from sealrun.errors import InvalidArgument, Violation
from sealrun.type.v1 import code_pb2

Language = Literal["javascript", "typescript", "python", "shell", "bash"]
Dialect = Literal["function", "tool", "script"]
Seconds = float | timedelta
Dependencies = Iterable[str] | Mapping[str, str]

_LANGUAGES = {
    "javascript": code_pb2.LANGUAGE_JAVASCRIPT,
    "typescript": code_pb2.LANGUAGE_TYPESCRIPT,
    "python": code_pb2.LANGUAGE_PYTHON,
    "shell": code_pb2.LANGUAGE_SHELL,
    "bash": code_pb2.LANGUAGE_SHELL,
}
_DIALECTS = {
    "function": code_pb2.DIALECT_FUNCTION,
    "tool": code_pb2.DIALECT_TOOL,
    "script": code_pb2.DIALECT_SCRIPT,
}
_MAX_SECONDS = 315_576_000_000  # What a protobuf Duration holds.


def invalid(field: str, description: str) -> InvalidArgument:
    return InvalidArgument(
        f"{field}: {description}", reason="INVALID_FIELD", violations=[Violation(field, description)]
    )


def language_number(name: str) -> code_pb2.Language.ValueType:
    if name not in _LANGUAGES:
        raise invalid("language", f"{name!r} is none of {', '.join(_LANGUAGES)}")
    return _LANGUAGES[name]


def dialect_number(name: str) -> code_pb2.Dialect.ValueType:
    if name not in _DIALECTS:
        raise invalid("dialect", f"{name!r} is none of {', '.join(_DIALECTS)}")
    return _DIALECTS[name]


def strings(given: Iterable[str]) -> list[str]:
    """A lone string is one item, not a list of its letters."""
    return [given] if isinstance(given, str) else list(given)


def duration(given: Seconds | None, field: str) -> Duration | None:
    if given is None:
        return None
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    if not (math.isfinite(seconds) and 0 <= seconds <= _MAX_SECONDS):
        raise invalid(field, f"{seconds} is no length of time in seconds")
    found = Duration()
    found.FromNanoseconds(round(seconds * 1e9))
    return found


def timestamp(given: datetime | None) -> Timestamp | None:
    """A time with no zone is local, as everywhere in Python."""
    if given is None:
        return None
    found = Timestamp()
    found.FromDatetime(given.astimezone(UTC))
    return found


def _pin(name: str, versions: object, npm: bool) -> str:
    if not isinstance(versions, str):  # As a number, 1.10 would be 1.1.
        raise invalid("dependencies", f"the version of {name!r} must be a string")
    versions = versions.strip()
    if versions in ("", "*", "latest"):
        return name
    if npm:
        return f"{name}@{versions}"
    return f"{name}=={versions}" if versions[0].isalnum() else f"{name}{versions}"


def requirements(given: Dependencies, language: str) -> list[str]:
    """Requirement lines, from lines or from `{name: range}`."""
    if not isinstance(given, Mapping):
        return strings(given)
    npm = language in ("javascript", "typescript")
    return [_pin(name, versions, npm) for name, versions in given.items()]
