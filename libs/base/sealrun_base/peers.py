"""How one service calls another, whether that is across the network or in the same process."""

from collections.abc import AsyncGenerator
from typing import Protocol, TypeVar

from google.protobuf.message import Message

Reply = TypeVar("Reply", bound=Message)


class Peer(Protocol):
    """Another sealrun service, called under our own identity. Failures are raised as `ServiceError`."""

    async def call(
        self, method: str, request: Message, reply: type[Reply], *, tenant: str, timeout: float
    ) -> Reply: ...

    def stream(
        self, method: str, request: Message, reply: type[Reply], *, tenant: str, timeout: float
    ) -> AsyncGenerator[Reply, None]: ...
