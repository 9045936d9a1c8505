"""Printing the API's messages: laid out for people, or as JSON."""

import itertools
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC
from typing import Annotated, Any, TypeVar

import typer
from google.protobuf import json_format
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from sealrun_cli.failure import note
from sealrun_cli.quantities import format_size

Item = TypeVar("Item", bound=Message)

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option("--limit", "-n", min=0, help="The most to list; 0 is all.")]


def as_dict(message: Message) -> dict[str, Any]:
    """Protobuf's JSON form, with the fields' own names and none left out for being empty."""
    return json_format.MessageToDict(
        message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, ensure_ascii=False))


def _printable(text: str) -> str:
    """Escape control characters, so that a name which someone else chose can't steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def escape_controls(text: str) -> str:
    """Escape all but line ends and tabs, so that a model can't hide part of its text from the reviewer."""
    return "".join(each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in text)


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Timestamp):
        return f"{value.ToDatetime(UTC):%Y-%m-%d %H:%M:%S}Z" if value.seconds else ""
    if isinstance(value, Duration):
        return f"{value.ToMilliseconds() / 1000:,.3f}".rstrip("0").rstrip(".") + " s"
    if isinstance(value, str | int):
        return _printable(str(value))
    if isinstance(value, Mapping):
        return ", ".join(f"{_cell(key)}={_cell(each)}" for key, each in sorted(value.items()))
    return ", ".join(map(_cell, value))


def enum_word(message: Message, field: str) -> str:
    """Spell an enum field for people: `BUILD_STATE_READY` becomes `ready`."""
    kind, number = message.DESCRIPTOR.fields_by_name[field].enum_type, getattr(message, field)
    assert kind is not None
    prefix = kind.values_by_number[0].name.removesuffix("UNSPECIFIED")
    known = kind.values_by_number.get(number)
    return known.name.removeprefix(prefix).lower() if known else str(number)


def _field(message: Message, name: str) -> str:
    descriptor, value = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)
    if descriptor.enum_type and not descriptor.is_repeated:
        return enum_word(message, name)
    return format_size(value) if name.endswith("_bytes") else _cell(value)


def _facts(message: Message, prefix: str = "") -> Iterator[tuple[str, str]]:
    for field, value in message.ListFields():
        name = prefix + field.name
        if isinstance(value, Message) and not isinstance(value, Timestamp | Duration):
            yield from list(_facts(value, f"{name}.")) or [(name, "(empty)")]
        elif field.is_repeated and field.message_type and not isinstance(value, Mapping):
            for index, each in enumerate(value):
                yield from _facts(each, f"{name}[{index}].")
        else:
            yield name, _field(message, field.name)


def print_facts(facts: Iterable[tuple[str, Any]]) -> None:
    rows = [(name, _cell(value)) for name, value in facts]
    width = max((len(name) for name, _ in rows), default=0)
    for name, value in rows:
        typer.echo(f"{typer.style(name.ljust(width), bold=True)}  {value}")


def show(message: Message, as_json: bool, *, always: str = "") -> None:
    """Empty fields are left out for people, but for the one that `always` names."""
    if as_json:
        print_json(as_dict(message))
    else:
        facts = dict(_facts(message))
        if always:
            facts[always] = _field(message, always)
        print_facts(facts.items())


def show_all(
    items: Iterable[Item],
    columns: Mapping[str, str | Callable[[Item], object]],
    as_json: bool,
    *,
    limit: int = 0,
) -> None:
    """A column is a field's name or a function. A pipe gets a line of tab-separated cells for each item."""
    listed = list(itertools.islice(items, limit + 1 if limit else None))
    if limit and len(listed) > limit:
        del listed[limit:]
        note(f"Only the first {limit} are listed; --limit 0 lists all.")
    if as_json:
        print_json([as_dict(each) for each in listed])
        return
    rows = [
        [
            _field(each, column) if isinstance(column, str) else _cell(column(each))
            for column in columns.values()
        ]
        for each in listed
    ]
    if not rows:
        note("There are none.")
    elif sys.stdout.isatty():
        _print_table(columns, rows)
    else:
        print("\n".join(map("\t".join, rows)))


def _print_table(headings: Iterable[str], rows: list[list[str]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    # The first column names the item, so it stays whole for copying.
    columns = [
        Column(text.upper(), overflow="fold", no_wrap=index == 0) for index, text in enumerate(headings)
    ]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))
    Console().print(table)
