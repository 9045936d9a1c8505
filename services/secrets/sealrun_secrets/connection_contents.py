"""What a connection holds, and how a put or an update changes that."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from sealrun.secrets.v1.connection_pb2 import Connection, PutConnectionRequest, UpdateConnectionRequest
from sealrun_base.errors import invalid_field
from sealrun_secrets import fields
from sealrun_secrets.settings import SecretsSettings

_MAX_KEYS = 100
_KEY = re.compile(r"(?=.*[A-Za-z0-9])[A-Za-z0-9_. -]{1,128}")
_SCHEME = re.compile(r"[A-Za-z0-9_.-]{0,32}")


@dataclass(frozen=True, slots=True)
class Contents:
    values: Mapping[str, str] = field(repr=False)
    settings: Mapping[str, str]

    @classmethod
    def parse(cls, values: str | bytes, settings: str) -> "Contents":
        return cls(json.loads(values), json.loads(settings))

    def authorization(self, token_key: str, scheme: str) -> str:
        # A pasted token often ends in a line break, which no header can hold.
        return f"{scheme} {self.values[token_key].strip()}".strip() if token_key else ""


def _check_keys(request: PutConnectionRequest | UpdateConnectionRequest) -> None:
    """This check comes first, so that the others can safely quote a key."""
    for name, entries in (("values", request.values), ("settings", request.settings)):
        fields.at_most(entries, name, _MAX_KEYS)
        if not all(map(_KEY.fullmatch, entries)):
            raise invalid_field(
                name, "a key has at most 128 ASCII letters, digits, spaces and `_.-`, and not only signs"
            )


def after_put(saved: Contents | None, request: PutConnectionRequest) -> Contents:
    _check_keys(request)
    values = dict(request.values)
    for key, value in request.values.items():
        if saved is not None and not value:
            if key not in saved.values:  # A mistyped key would otherwise destroy the saved value.
                raise invalid_field(f"values[{key}]", "is empty, but there is no saved value to keep")
            values[key] = saved.values[key]
    return Contents(values, dict(request.settings))


def after_update(saved: Contents, request: UpdateConnectionRequest) -> Contents:
    _check_keys(request)
    for index, key in enumerate(request.remove_keys):
        if key not in saved.values and key not in saved.settings:
            raise invalid_field(f"remove_keys[{index}]", "the connection has no such key")
    gone = {*request.remove_keys, *request.values, *request.settings}
    return Contents(
        {key: value for key, value in saved.values.items() if key not in gone} | dict(request.values),
        {key: value for key, value in saved.settings.items() if key not in gone} | dict(request.settings),
    )


def check(contents: Contents, connection: Connection, limits: SecretsSettings) -> None:
    fields.text(connection.description, "description", fields.MAX_DESCRIPTION)
    if not _SCHEME.fullmatch(connection.token_scheme):
        raise invalid_field("token_scheme", "must be one word of at most 32 characters, such as Bearer")
    if connection.token_key and connection.token_key not in contents.values:
        raise invalid_field("token_key", "must be the key of one of the connection's secret values")
    if not contents.authorization(connection.token_key, connection.token_scheme).isprintable():
        raise invalid_field("token_key", "its value must be one printable line, to go in a header")

    # However keys are split into words, those that differ in a letter or digit get different variables.
    taken = {"authorization": "the token's header"} if connection.token_key else {}
    fields.at_most([*contents.values, *contents.settings], "values", _MAX_KEYS)
    total = 0
    for name, entries in (("values", contents.values), ("settings", contents.settings)):
        for key, value in sorted(entries.items()):
            path = f"{name}[{key}]"
            letters = re.sub(r"[^a-z0-9]", "", key.lower())
            if letters in taken:
                raise invalid_field(path, f"could get the same variable as {taken[letters]}")
            taken[letters] = path
            if "\0" in value:
                raise invalid_field(path, "can't hold a NUL, as no environment variable can")
            fields.bounded_bytes(size := len(value.encode()), path, limits.max_secret_bytes)
            total += size
    fields.bounded_bytes(total, "values", limits.max_connection_bytes)
