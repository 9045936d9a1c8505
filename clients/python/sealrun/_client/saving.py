"""Outcomes and handles as plain JSON data, for an engine to keep between steps.

The form is protobuf's JSON, so every client reads it. Only a call to restore makes a handle of it again: data
that merely looks like a saved handle stays data.
"""

from typing import Any, TypeAlias, TypeVar

from google.protobuf import json_format
from google.protobuf.message import Message

from sealrun._client.arguments import invalid
from sealrun.runner.v1.runner_pb2 import RunResponse
from sealrun.runner.v1.value_pb2 import File, StoredValue, Table, Value

Saved: TypeAlias = dict[str, Any]
Handle: TypeAlias = File | StoredValue | Table
AnyMessage = TypeVar("AnyMessage", bound=Message)

HANDLE_FIELDS: dict[type, str] = {File: "file", StoredValue: "stored", Table: "table"}


def save(message: Message) -> Saved:
    return json_format.MessageToDict(message)


def _parse(saved: Saved, kind: type[AnyMessage]) -> AnyMessage:
    """Return an empty message for what doesn't parse, since the parser's error may quote a secret."""
    try:
        # A newer client may have saved fields that this one doesn't know.
        return json_format.ParseDict(saved, kind(), ignore_unknown_fields=True)
    except (json_format.ParseError, TypeError):
        return kind()


def restore_run(saved: Saved) -> RunResponse:
    run = _parse(saved, RunResponse)
    if not run.outcome.run_id:
        raise invalid("saved", "is not what `Outcome.save` gives")
    return run


def save_handle(handle: Handle) -> Saved:
    """Plain JSON data that `restore_handle` takes, in any client."""
    if type(handle) not in HANDLE_FIELDS:
        raise invalid("handle", "must be a File, a StoredValue or a Table")
    return {HANDLE_FIELDS[type(handle)]: save(handle)}


def restore_handle(saved: Saved) -> Handle:
    """Undo `save_handle`. Give it only what you saved yourself."""
    value = _parse(saved, Value)
    kind = value.WhichOneof("kind")
    if kind is None or not (value.file.id or value.stored.id or value.table.name):
        raise invalid("saved", "is not what `save_handle` gives")
    handle: Handle = getattr(value, kind)
    return handle
