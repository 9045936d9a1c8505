"""Checks the values in a step's request, looks up what they name, and builds a tree of `nodes` for each."""

import asyncio
import dataclasses
import functools
import json
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import msgspec

from sealrun.runner.v1.runner_pb2 import MapItem
from sealrun.runner.v1.step_pb2 import Step
from sealrun.runner.v1.value_pb2 import Value
from sealrun_base.copies import rest_between_copies
from sealrun_base.errors import ResourceExhausted, invalid_field
from sealrun_base.json_hints import with_hint
from sealrun_runner.buffers.spool import Spool, Spools, off_loop_if_large, stream_bytes
from sealrun_runner.jsontext.check import BadJson, check_json
from sealrun_runner.jsontext.paths import NULL, has_many_members
from sealrun_runner.values.grafting import TEXT_SIZE, Graft, Outline, graft
from sealrun_runner.values.nodes import Node, Patch, PatchedText, StoredPart
from sealrun_runner.values.rows import WrongShape
from sealrun_runner.values.store import Stored, ValueStore, check_file_fields
from sealrun_runner.values.tables import Tables
from sealrun_runner.values.transformer import Transformer
from sealrun_runner.values.transforms import TooLarge, Transform

_MAX_NESTED = 1000
_OUTLINE = msgspec.json.Decoder(Outline | None)


def _field(group: str, name: str) -> str:
    return f"step.{group}[{json.dumps(name[:100], ensure_ascii=False)}]"


def _patched(text: bytes, outline: Outline, leaves: list[Node], path: tuple[str, ...] = ()) -> Node:
    """The node for the part of the text that an outline describes, with a leaf in each of its gaps."""
    if outline.graft_number is not None:
        return leaves[outline.graft_number]
    patches = {
        key: Patch(inner.start, inner.end, _patched(text, inner, leaves, (*path, key)))
        for key, inner in outline.members.items()
    }
    return PatchedText(text, path, outline.start, outline.end, patches)


def _read_grafted(output: Spool, leaves: list[Node]) -> Node:
    """The node for what `graft_all` wrote."""
    outline_end = output.size - TEXT_SIZE.size
    (text_size,) = TEXT_SIZE.unpack(b"".join(output.chunks(outline_end)))
    text = b"".join(output.chunks(0, text_size))
    outline = _OUTLINE.decode(b"".join(output.chunks(text_size, outline_end)))
    return text if outline is None else _patched(text, outline, leaves)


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
    step: Step | MapItem,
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
            if not value.nested:
                return tree
            field = f"{_field(group, name)}.nested"
            leaves: dict[str, Node] = {}
            for pointer in sorted(value.nested):
                if value.nested[pointer].nested:
                    raise invalid_field(field, "a nested value can't have nested values of its own")
                leaves[pointer] = await self._leaf(value.nested[pointer], group, name)
        except BadJson as error:
            raise invalid_field(_field(group, name), str(error), "INVALID_JSON") from None
        try:
            return await self._grafted(tree, leaves)
        except WrongShape as error:
            raise invalid_field(field, str(error)) from None

    async def _grafted(self, tree: Node, leaves: dict[str, Node]) -> Node:
        if isinstance(tree, bytes):
            # A nested value's own text counts too, since another pointer may lead into it.
            texts = [tree, *(leaf for leaf in leaves.values() if isinstance(leaf, bytes))]
            size = sum(map(len, texts))
            if await off_loop_if_large(size, lambda: any(map(has_many_members, texts))):
                return await self._grafted_in_child(tree, leaves)
            self.grafted_bytes += size
        for pointer, leaf in leaves.items():
            tree = await off_loop_if_large(self.grafted_bytes, functools.partial(graft, tree, pointer, leaf))
        return tree

    async def _grafted_in_child(self, text: bytes, leaves: dict[str, Node]) -> Node:
        source = self.spools.new()
        target = self.spools.new()
        grafts = [
            Graft(pointer, len(leaf) if isinstance(leaf, bytes) else None) for pointer, leaf in leaves.items()
        ]
        texts = [leaf for leaf in leaves.values() if isinstance(leaf, bytes)]
        for each in [*texts, text]:
            await source.fill(stream_bytes(each))
        try:
            # The output is hardly longer than the request, so it needs no limit of its own.
            transform = Transform("grafted", grafts=grafts)
            await self.transformer.apply(self.tenant, source, [transform], target, sys.maxsize)
        except TooLarge:
            message = "A value has too many members to hold nested values."
            raise ResourceExhausted("VALUE_TOO_LARGE", message) from None
        source.clear()
        tree = await asyncio.to_thread(_read_grafted, target, list(leaves.values()))
        target.clear()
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
                file = value.file
                stored = self.stored[value.file.id]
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
