"""The one policy for repeating a call to another service."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncGenerator

from google.protobuf.message import Message

from sealrun_base.errors import DeadlineExceeded, Unavailable
from sealrun_base.peers import Peer, Reply

PATIENCE_SECONDS = 15.0  # Long enough for a service or the database to restart.
_FIRST_DELAY, _LONGEST_DELAY = 0.05, 1.0
# Nothing here runs a step. A repeated Bind or RecordAuditEvent may be in the audit trail twice,
# which is better than not at all; a repeated Resolve follows the same build.
_REPEATABLE = frozenset(
    {
        *("Compile", "Resolve", "Bind", "Encrypt", "Decrypt"),
        *("CreateDataKey", "GetDataKeys", "DeleteDataKeys", "RememberSecrets", "RecallSecrets"),
        *("GetIdentity", "GetTenant", "ListTenants", "ConfirmTenantPurge", "RecordAuditEvent"),
    }
)


class _Backoff:
    """One outage, from its first failure on."""

    def __init__(self, patience: float, deadline: float) -> None:
        self._delay, self._end = _FIRST_DELAY, min(deadline, time.monotonic() + patience)

    async def waited(self, method: str, error: Unavailable) -> bool:
        """Whether to try again."""
        delay = self._delay * random.uniform(0.5, 1.5)
        if method not in _REPEATABLE or error.reason == "SERVICE_TOKEN_REFUSED":
            return False
        if time.monotonic() + 2 * delay > self._end:  # Leaves the last try some time to answer in.
            return False
        await asyncio.sleep(delay)
        self._delay = min(_LONGEST_DELAY, self._delay * 2)
        return True


class RetryingPeer:
    """Repeats a call that is safe to repeat while the peer is `Unavailable`, within the call's time-out."""

    def __init__(self, inner: Peer, patience: float = PATIENCE_SECONDS) -> None:
        self._inner, self._patience = inner, patience

    async def call(
        self, method: str, request: Message, reply: type[Reply], *, tenant: str, timeout: float
    ) -> Reply:
        deadline, backoff = time.monotonic() + timeout, None
        while True:
            try:
                return await self._inner.call(method, request, reply, tenant=tenant, timeout=timeout)
            except Unavailable as error:
                backoff = backoff or _Backoff(self._patience, deadline)
                if not await backoff.waited(method, error):
                    raise
            except DeadlineExceeded as error:
                # The time that ran out is ours. Our caller, if it still listens, may try again.
                raise Unavailable(error.reason, error.message, retry_after=1) from None
            timeout = deadline - time.monotonic()

    async def stream(
        self, method: str, request: Message, reply: type[Reply], *, tenant: str, timeout: float
    ) -> AsyncGenerator[Reply, None]:
        """A stream that breaks starts over, so its reader may see a message again."""
        deadline, backoff = time.monotonic() + timeout, None
        while True:
            began = time.monotonic()
            try:
                replies = self._inner.stream(method, request, reply, tenant=tenant, timeout=timeout)
                async with contextlib.aclosing(replies):
                    async for message in replies:
                        yield message
                return
            except Unavailable as error:
                if backoff is None or time.monotonic() - began > self._patience:  # This is a new outage.
                    backoff = _Backoff(self._patience, deadline)
                if not await backoff.waited(method, error):
                    raise
            timeout = deadline - time.monotonic()
