"""Checks of request fields. No message quotes what it refuses, which could be a misplaced value."""

import re
from collections.abc import Collection, Sequence, Sized
from datetime import UTC, datetime

from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from sealrun_base.errors import invalid_field
from sealrun_net.hosts import parse_host_pattern

MAX_NAME = 128
MAX_DESCRIPTION = 1000
MAX_ID = 64

_SECRET_NAME = re.compile(rf"[A-Za-z_][A-Za-z0-9_]{{0,{MAX_NAME - 1}}}")
LATEST_TIME = datetime(9000, 1, 1, tzinfo=UTC)


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.fullmatch(name) is not None


def secret_name(name: str, field: str = "name") -> str:
    if not is_secret_name(name):
        raise invalid_field(
            field, f"a secret's name has 1 to {MAX_NAME} letters, digits and `_`, and starts with no digit"
        )
    return name


def printable_name(name: str, field: str = "name") -> str:
    if not (0 < len(name) <= MAX_NAME and name.isprintable() and name == name.strip()):
        raise invalid_field(field, f"a name has 1 to {MAX_NAME} printable characters, and no space at an end")
    return name


def text(value: str, field: str, limit: int, *, required: bool = False) -> str:
    if required and not value:
        raise invalid_field(field, "is required")
    if len(value) > limit:
        raise invalid_field(field, f"has {len(value):,} characters; the limit is {limit:,}")
    if "\0" in value:
        raise invalid_field(field, "can't hold a NUL")
    return value


def at_most(items: Sized, field: str, limit: int) -> None:
    if len(items) > limit:
        raise invalid_field(field, f"has {len(items):,} entries; the limit is {limit:,}")


def bounded_bytes(size: int, field: str, limit: int) -> None:
    if size > limit:
        raise invalid_field(field, f"has {size:,} bytes; the limit is {limit:,}", "VALUE_TOO_LARGE")


def host_patterns(patterns: Sequence[str], field: str, limit: int) -> list[str]:
    """Check the patterns, and return them in their canonical spelling, without repeats."""
    at_most(patterns, field, limit)
    found = []
    for index, pattern in enumerate(patterns):
        try:
            found.append(str(parse_host_pattern(pattern)))
        except ValueError as error:
            raise invalid_field(f"{field}[{index}]", str(error)) from None
    return list(dict.fromkeys(found))


def moment(stamp: Timestamp, field: str) -> datetime:
    if not (0 <= stamp.seconds < LATEST_TIME.timestamp() and 0 <= stamp.nanos < 10**9):
        raise invalid_field(field, f"must be a time between the years 1970 and {LATEST_TIME.year}")
    return stamp.ToDatetime(UTC)


def future(stamp: Timestamp, field: str) -> datetime:
    if (found := moment(stamp, field)) <= datetime.now(UTC):
        raise invalid_field(field, "must be in the future")
    return found


def masked_paths(mask: FieldMask, resource: Message, changeable: Collection[str]) -> list[str]:
    """Which of the `changeable` leaf paths an update means. A path covers those below it."""
    if not mask.paths:
        return [path for path in _populated(resource) if path in changeable]
    found: list[str] = []
    for index, given in enumerate(mask.paths):
        covered = [path for path in changeable if given in ("*", path) or path.startswith(f"{given}.")]
        if not covered:
            raise invalid_field(f"update_mask.paths[{index}]", f"must be one of {', '.join(changeable)}")
        found += covered
    return list(dict.fromkeys(found))


def _populated(message: Message) -> list[str]:
    paths = []
    for field, value in message.ListFields():
        paths.append(field.name)
        if isinstance(value, Message):
            paths += [f"{field.name}.{below}" for below in _populated(value)]
    return paths
