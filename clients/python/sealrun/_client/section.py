"""The base of each part of the client, such as `client.secrets`.

To add a part: subclass `Section`, name its gRPC service, write its methods once with the decorators
of `modes`, and give `_Sections` in `client.py` an attribute for it.
"""

from collections.abc import AsyncGenerator, Callable, Iterable
from typing import Any, ClassVar, TypeVar

from google.protobuf.message import Message

from sealrun._client.modes import Modal, Mode
from sealrun._client.retry import is_repeatable
from sealrun._client.transport import Reply, Transport
from sealrun.errors import SealrunError

Item = TypeVar("Item")


class Section(Modal[Mode]):
    _service: ClassVar[str]

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._blocking = transport.blocking

    def _path(self, method: str) -> str:
        return f"/{self._service}/{method}"

    async def _call(
        self,
        method: str,
        request: Message,
        reply: type[Reply],
        *,
        repeatable: bool = False,
        timeout: float = 0,
    ) -> Reply:
        """The protos say which RPCs may be repeated. `repeatable` says so of this request to any other."""
        transport = self._transport
        retries = transport.retries(repeatable or is_repeatable(f"{self._service}.{method}"))
        while True:
            try:
                return await transport.call(
                    self._path(method), request, reply, max(timeout, transport.timeout)
                )
            except SealrunError as error:
                await retries.wait_or_raise(error)

    async def _pages(
        self, method: str, request: Any, reply: type[Reply], items: Callable[[Reply], Iterable[Item]]
    ) -> AsyncGenerator[Item, None]:
        while True:
            page: Any = await self._call(method, request, reply)
            for item in items(page):
                yield item
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token
