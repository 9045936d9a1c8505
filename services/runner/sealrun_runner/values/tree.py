"""A request's values as trees: JSON text, with stored values and files at some of the leaves."""

import dataclasses
import functools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from sealrun.runner.v1.step_pb2 import Step
from sealrun.runner.v1.value_pb2 import Value
from sealrun_base.copies import rest_between_copies
from sealrun_base.errors import invalid_field
from sealrun_base.json_hints import with_hint
from sealrun_runner.buffers.spool import Spools, off_loop_if_large
from sealrun_runner.jsontext.check import BadJson, check_json
from sealrun_runner.jsontext.paths import NULL, Text, index_in, members
from sealrun_runner.values.store import Stored, ValueStore, check_file_fields
from sealrun_runner.values.tables import Tables
from sealrun_runner.values.transformer import Transformer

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


@dataclass(frozen=True, slots=True)
class StepValues:
    """A step's checked values, each group with its names sorted."""

    blocks: dict[str, Node]
    inputs: dict[str, Node]
    stored: list[Stored]  # The stored values and files that they name.
    table_rows: list[Stored]  # The stored rows of the tables that they name.
    grafted_bytes: int  # The size of the texts that were taken apart to hold nested values.


async def resolve_values(
    step: Step,
    *,
    tenant: str,
    store: ValueStore,
    tables: Tables,
    transformer: Transformer,
    spools: Spools,
    max_depth: int,
) -> StepValues:
    """Check a step's blocks and inputs, and look up what they name, with one query for all stored values."""
    values = [*step.blocks.values(), *step.inputs.values()]
    nested = [inner for value in values if value.nested for inner in value.nested.values()]
    if len(nested) > _MAX_NESTED:
        raise invalid_field("step", f"has more than {_MAX_NESTED:,} nested values")
    ids = set(_stored_ids([*values, *nested]))
    stored = await store.find(tenant, ids) if ids else {}
    builder = _TreeBuilder(
        tenant=tenant,
        stored=stored,
        tables=tables,
        transformer=transformer,
        spools=spools,
        max_depth=max_depth,
    )
    blocks = await builder.trees(step.blocks, "blocks")
    inputs = await builder.trees(step.inputs, "inputs")
    return StepValues(blocks, inputs, list(stored.values()), builder.table_rows, builder.grafted_bytes)


def _stored_ids(values: list[Value]) -> Iterator[str]:
    for value in values:
        match value.WhichOneof("kind"):
            case "stored":
                yield value.stored.id
            case "file":
                yield value.file.id


@dataclass(slots=True)
class _TreeBuilder:
    """Turns one step's `Value` messages into nodes."""

    tenant: str
    stored: Mapping[str, Stored]  # By id or handle, as the request gave it.
    tables: Tables
    transformer: Transformer
    spools: Spools
    max_depth: int
    table_rows: list[Stored] = dataclasses.field(default_factory=list)
    grafted_bytes: int = 0
    checked_bytes: int = 0

    async def trees(self, values: Mapping[str, Value], group: str) -> dict[str, Node]:
        return {name: await self._tree(values[name], group, name) for name in sorted(values)}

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
                self.checked_bytes += len(text)  # Many small values are as much work as a large one.
                try:
                    await off_loop_if_large(self.checked_bytes, lambda: check_json(text, self.max_depth))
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
                rows = await self.tables.rows(self.tenant, value.table.name)
                self.table_rows.append(rows)
                return StoredPart(rows)
        return NULL
