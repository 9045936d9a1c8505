"""Pages that go on after a key, so that changes between two calls neither repeat nor skip a row."""

import base64
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from asyncpg import Record
from google.protobuf.message import Message

from sealrun_base.errors import InvalidArgument, invalid_field

_DEFAULT_SIZE = 100
_MAX_SIZE = 1000
_MAX_TOKEN = 1000
# Leaves room under the 4 MiB that a gRPC client accepts by default.
_MAX_PAGE_BYTES = 2_000_000


class PageRequest(Protocol):
    page_size: int
    page_token: str


Item = TypeVar("Item", bound=Message)


def _bad_token() -> InvalidArgument:
    return invalid_field("page_token", "must be the `next_page_token` of the same list's last page")


class Page:
    def __init__(self, request: PageRequest, kind: str) -> None:
        if request.page_size < 0:
            raise invalid_field("page_size", "can't be negative")
        self._kind = kind
        self._size = min(request.page_size or _DEFAULT_SIZE, _MAX_SIZE)
        self.limit = self._size + 1  # The extra row shows whether another page follows.
        self.after = self._parse(request.page_token) if request.page_token else ""

    def _parse(self, token: str) -> str:
        try:
            kind, _, key = base64.urlsafe_b64decode(token[:_MAX_TOKEN]).decode().partition(":")
        except ValueError:
            raise _bad_token() from None
        if kind != self._kind or not key or "\0" in key:
            raise _bad_token()
        return key

    def after_number(self) -> int | None:
        if not self.after:
            return None
        if not (self.after.isascii() and self.after.isdigit() and len(self.after) <= 18):
            raise _bad_token()
        return int(self.after)

    def cut(
        self, rows: Sequence[Record], key: str, convert: Callable[[Record], Item]
    ) -> tuple[list[Item], str]:
        """The page's items, and the next page's token."""
        items: list[Item] = []
        size = 0
        for row in rows[: self._size]:
            items.append(convert(row))
            size += items[-1].ByteSize()
            if size > _MAX_PAGE_BYTES:
                break
        if len(items) == len(rows):
            return items, ""
        return items, base64.urlsafe_b64encode(f"{self._kind}:{rows[len(items) - 1][key]}".encode()).decode()
