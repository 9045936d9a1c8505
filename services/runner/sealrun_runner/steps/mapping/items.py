"""Reads a map's items, from its request or from a list, one at a time."""

import functools
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from sealrun.runner.v1.runner_pb2 import MapItem, MapRequest, MapSource
from sealrun_base.errors import invalid_field
from sealrun_base.settings import MIB
from sealrun_runner.buffers.spool import Spool, Spools, off_loop_if_large, stream_bytes
from sealrun_runner.jsontext.check import BadJson, check_json
from sealrun_runner.jsontext.paths import first_character, has_many_members
from sealrun_runner.model.mapping import MAX_ITEMS
from sealrun_runner.settings import RunnerSettings
from sealrun_runner.values.nodes import Node
from sealrun_runner.values.rows import WrongShape, fields_of, type_of
from sealrun_runner.values.store import Stored, ValueStore
from sealrun_runner.values.tables import Tables
from sealrun_runner.values.transformer import Transformer
from sealrun_runner.values.transforms import TooLarge, Transform
from sealrun_runner.values.tree import StepValues, resolve_values

_HELD_ELEMENT_BYTES = 32 * MIB

# Gives an item's own values, or raises the ServiceError with which Run would refuse them.
ReadItem = Callable[[Spools], Awaitable[StepValues]]


@dataclass(frozen=True, slots=True)
class Items:
    count: int
    most_at_once: int  # Fewer than `count` if they are so large that holding more would take much memory.
    unread: Iterator[tuple[int, ReadItem]]  # Each with its index. All the lanes take from this.
    origin: list[Stored]  # What they came from, whose secrets every item may hold.


def _lines(spool: Spool) -> Iterator[bytes]:
    unfinished = b""
    for chunk in spool.chunks():
        *lines, rest = chunk.split(b"\n")
        for line in lines:
            yield unfinished + line
            unfinished = b""
        unfinished += rest


def _fields(element: bytes) -> dict[str, Node]:
    if first_character(element) != b"{":
        problem = (
            f"the item is {type_of(element)}, not an object of inputs; set `input` or `block` to name it"
        )
        raise invalid_field("source", problem, "ITEM_NOT_AN_OBJECT")
    if has_many_members(element):
        raise invalid_field("source", "the item has too many members to take apart; set `input` or `block`")
    return {name: bytes(text) for name, text in fields_of(element).items()}


async def _read_element(source: MapSource, element: bytes, spools: Spools) -> StepValues:
    blocks: dict[str, Node] = {}
    inputs: dict[str, Node] = {}
    if source.block:
        blocks[source.block] = element
    elif source.input:
        inputs[source.input] = element
    else:
        inputs = await off_loop_if_large(len(element), lambda: _fields(element))
    return StepValues(blocks, inputs, stored=[], table_rows=[], grafted_bytes=0)


class ItemReader:
    def __init__(
        self, store: ValueStore, tables: Tables, transformer: Transformer, settings: RunnerSettings
    ) -> None:
        self._store = store
        self._tables = tables
        self._transformer = transformer
        self._settings = settings

    async def open(self, tenant: str, request: MapRequest, spools: Spools) -> Items:
        if request.HasField("source"):
            return await self._open_list(tenant, request.source, spools)
        readers = (functools.partial(self._read_item, tenant, item) for item in request.items)
        return Items(len(request.items), len(request.items), enumerate(readers), origin=[])

    async def _read_item(self, tenant: str, item: MapItem, spools: Spools) -> StepValues:
        return await resolve_values(
            item,
            tenant=tenant,
            store=self._store,
            tables=self._tables,
            transformer=self._transformer,
            spools=spools,
            max_depth=self._settings.max_json_depth,
        )

    async def _open_list(self, tenant: str, source: MapSource, spools: Spools) -> Items:
        """The list is rewritten with an element on each line, so that it needn't be held in memory."""
        text = spools.new()
        origin = await self._fetch(tenant, source, text)
        lines = spools.new()
        as_lines = Transform("lines", max_items=MAX_ITEMS, max_item_bytes=self._settings.max_request_bytes)
        try:
            await self._transformer.apply(tenant, text, [as_lines], lines, self._settings.max_stored_bytes)
        except WrongShape as error:
            raise invalid_field("source.list", str(error)) from None
        except TooLarge:
            raise invalid_field("source.list", "is too large to take apart") from None
        text.clear()
        sizes = await off_loop_if_large(lines.size, lambda: list(map(len, _lines(lines))))
        most_at_once = max(1, _HELD_ELEMENT_BYTES // max(sizes, default=1))
        readers = (functools.partial(_read_element, source, line) for line in _lines(lines))
        return Items(len(sizes), min(len(sizes), most_at_once), enumerate(readers), origin)

    async def _fetch(self, tenant: str, source: MapSource, target: Spool) -> list[Stored]:
        value = source.list
        if value.HasField("json"):
            text = value.json.encode()
            try:
                await off_loop_if_large(len(text), lambda: check_json(text, self._settings.max_json_depth))
            except BadJson as error:
                raise invalid_field("source.list", str(error), "INVALID_JSON") from None
            await target.fill(stream_bytes(text))
            return []
        if value.HasField("table"):
            stored = await self._tables.rows(tenant, value.table.name)
        else:
            stored = await self._store.get(tenant, value.stored.id)
        if stored.is_file:
            raise invalid_field("source.list", "is a file; upload the list as a JSON value")
        await target.fill(self._store.read(stored))
        return [stored]
