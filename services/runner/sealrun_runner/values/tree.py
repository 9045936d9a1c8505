"""A request's values as trees: JSON text, with stored values and files at some of the leaves."""

import functools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from sealrun.runner.v1.value_pb2 import Value
from sealrun_base.copies import rest_between_copies
from sealrun_base.errors import invalid_field
from sealrun_base.json_hints import with_hint
from sealrun_runner.buffers.spool import off_loop_if_large
from sealrun_runner.jsontext.check import BadJson, check_json
from sealrun_runner.jsontext.paths import NULL, Text, index_in, members
from sealrun_runner.values.store import Stored, ValueStore, check_file_fields
from sealrun_runner.values.tables import Tables

_MAX_NESTED = 1000


@dataclass(frozen=True, slots=True)
class StoredPart:
    """Stored JSON, or what a path names in it. Inline JSON of very many members is treated alike."""

    stored: Stored | bytes
    path: tuple[str, ...] = ()


# A Stored is a file.
Node: TypeAlias = "Text | Stored | StoredPart | dict[str, Node] | list[Node]"


def _field(group: str, name: str) -> str:
    return f"step.{group}[{json.dumps(name[:100], ensure_ascii=False)}]"


def _graft(root: Node, pointer: str, leaf: Node, field: str) -> Node:
    if not pointer.startswith("/"):
        raise invalid_field(field, f"{pointer[:100]!r} is no JSON pointer: it must start with `/`")
    holder: Any = [root]
    parent: Any = holder
    key: str | int = 0
    segments = [each.replace("~1", "/").replace("~0", "~") for each in pointer[1:].split("/")]
    for depth, segment in enumerate(segments, 1):
        node = parent[key]
        if not isinstance(node, dict | list | Stored | StoredPart):
            node = parent[key] = members(node)
        if isinstance(node, dict) and (segment in node or depth == len(segments)):
            parent, key = node, segment
        elif isinstance(node, list) and (index := index_in(node, segment)) is not None:
            parent, key = node, index
        else:
            raise invalid_field(field, f"{pointer[:100]!r} names no place in the JSON text")
    parent[key] = leaf
    grafted: Node = holder[0]
    return grafted


async def _json_text(value: Value) -> bytes:
    text = value.json
    await rest_between_copies(len(text))
    return text.encode()


class Trees:
    """Checks one step's values and finds what they name, with one query for all the stored ones."""

    def __init__(self, store: ValueStore, tables: Tables, tenant: str, max_depth: int) -> None:
        self._store, self._tables, self._tenant, self._max_depth = store, tables, tenant, max_depth
        self.stored: dict[str, Stored] = {}  # By id, as it was given.
        self.table_rows: list[Stored] = []
        self.grafted_bytes = 0  # Of the texts that were taken apart to hold nested values.
        self._checked_bytes = 0

    async def grow(self, groups: Mapping[str, Mapping[str, Value]]) -> list[dict[str, Node]]:
        """The trees of each group, such as `inputs`, with their names sorted."""
        values = [value for group in groups.values() for value in group.values()]
        nested = [inner for value in values if value.nested for inner in value.nested.values()]
        if len(nested) > _MAX_NESTED:
            raise invalid_field("step", f"has more than {_MAX_NESTED:,} nested values")
        if ids := set(self._ids([*values, *nested])):
            self.stored = await self._store.find(self._tenant, ids)
        return [
            {name: await self._tree(group[name], label, name) for name in sorted(group)}
            for label, group in groups.items()
        ]

    @staticmethod
    def _ids(values: list[Value]) -> Iterator[str]:
        for value in values:
            if (kind := value.WhichOneof("kind")) in ("stored", "file"):
                yield value.stored.id if kind == "stored" else value.file.id

    async def _tree(self, value: Value, group: str, name: str) -> Node:
        try:
            tree = await self._leaf(value, group, name)
            if value.nested and isinstance(tree, bytes):
                self.grafted_bytes += len(tree)
            for pointer in sorted(value.nested) if value.nested else ():
                field, inner = f"{_field(group, name)}.nested", value.nested[pointer]
                if inner.nested:
                    raise invalid_field(field, "a nested value can't have nested values of its own")
                graft = functools.partial(_graft, tree, pointer, await self._leaf(inner, group, name), field)
                tree = await off_loop_if_large(self.grafted_bytes, graft)
        except BadJson as error:
            raise invalid_field(_field(group, name), str(error), "INVALID_JSON") from None
        return tree

    async def _leaf(self, value: Value, group: str, name: str) -> Node:
        match value.WhichOneof("kind"):
            case "json":
                text = await _json_text(value)
                self._checked_bytes += len(text)  # Many small values are as much work as a large one.
                try:
                    await off_loop_if_large(self._checked_bytes, lambda: check_json(text, self._max_depth))
                except BadJson as error:
                    raise BadJson(with_hint(str(error), text)) from None
                return text
            case "stored":
                stored = self.stored[value.stored.id]
                return stored if stored.is_file else StoredPart(stored)
            case "file":
                file, stored = value.file, self.stored[value.file.id]
                check_file_fields(file, f"{_field(group, name)}.file")
                return replace(
                    stored,
                    is_file=True,
                    name=file.name or stored.name or "value.json",
                    content_type=file.content_type or stored.content_type or "application/json",
                    url=file.url or stored.url,
                )
            case "table":
                rows = await self._tables.rows(self._tenant, value.table.name)
                self.table_rows.append(rows)
                return StoredPart(rows)
        return NULL
