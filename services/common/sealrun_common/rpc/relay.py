"""Spreads one connection's calls over a server's worker processes.

The kernel gives each connection to one worker, and one event loop keeps only about four cores busy. So a
worker that already has that many calls passes further ones to the least busy of the others.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from typing import Any

from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor

from sealrun_common.identity import Call
from sealrun_common.ledger import Gauge, Ledger
from sealrun_common.peers import Peer
from sealrun_common.secret import Secret
from sealrun_common.settings import KIB

_KEPT_CALLS = 4
# A larger request stays where it is, as it would otherwise be held twice and counted once.
_MAX_RELAYED_BYTES = 256 * KIB
_LONGEST_CALL_SECONDS = 86_400

# A service of the worker with this index, called with a token.
DialWorker = Callable[[int, ServiceDescriptor, Secret], Peer]


def choose_worker(own: int, calls: Sequence[int], accepting: Sequence[int]) -> int:
    """The index of the worker that should take a call which has reached the worker `own`."""
    if calls[own] < _KEPT_CALLS or not accepting[own]:
        return own
    least_busy = min((index for index, is_open in enumerate(accepting) if is_open), key=calls.__getitem__)
    return least_busy if calls[least_busy] < calls[own] else own


class Relay:
    def __init__(
        self, ledger: Ledger, dial: DialWorker, methods: frozenset[str], can_move: Callable[[Any], bool]
    ) -> None:
        """Any worker can serve a request of these `methods`, if `can_move` holds for it."""
        self._ledger, self._dial, self.methods, self._can_move = ledger, dial, methods, can_move
        self._calls = [0] * ledger.workers  # Those that reached this worker, by the one that serves them.
        self._one_ended = asyncio.Event()

    def _choose(self, request: Any, is_relayed: bool) -> int:
        own = self._ledger.index
        if is_relayed or self._calls[own] < _KEPT_CALLS:
            return own
        # A worker's own figure lacks the calls that are still on their way to it.
        calls = list(map(max, self._ledger.of_each(Gauge.CALLS), self._calls))
        chosen = choose_worker(own, calls, self._ledger.of_each(Gauge.ACCEPTING))
        if chosen != own and self._can_move(request) and request.ByteSize() <= _MAX_RELAYED_BYTES:
            return chosen
        return own

    @contextlib.contextmanager
    def _served_by(self, worker: int) -> Iterator[None]:
        self._count(worker, 1)
        try:
            yield
        finally:
            self._count(worker, -1)
            self._one_ended.set()

    def _count(self, worker: int, change: int) -> None:
        self._calls[worker] += change
        self._ledger.publish(Gauge.CALLS, self._calls[self._ledger.index])

    def _to(self, worker: int, method: MethodDescriptor, request: Any, call: Call) -> Any:
        assert call.token is not None, "A call that came over the network has a token."
        peer = self._dial(worker, method.containing_service, call.token)
        send = peer.stream if method.server_streaming else peer.call
        reply = message_factory.GetMessageClass(method.output_type)
        timeout = call.time_left(_LONGEST_CALL_SECONDS)
        return send(method.name, request, reply, tenant=call.tenant, timeout=timeout)

    async def call(
        self, method: MethodDescriptor, handle: Callable[..., Any], request: Any, call: Call, is_relayed: bool
    ) -> Any:
        worker = self._choose(request, is_relayed)
        with self._served_by(worker):
            if worker == self._ledger.index:
                return await handle(request, call)
            return await self._to(worker, method, request, call)

    async def stream(
        self, method: MethodDescriptor, handle: Callable[..., Any], request: Any, call: Call, is_relayed: bool
    ) -> AsyncGenerator[Any, None]:
        worker = self._choose(request, is_relayed)
        with self._served_by(worker):
            is_ours = worker == self._ledger.index
            replies = handle(request, call) if is_ours else self._to(worker, method, request, call)
            async with contextlib.aclosing(replies):
                async for reply in replies:
                    yield reply

    def accept(self, is_accepting: bool) -> None:
        """While it isn't accepting, a worker neither gets the others' calls nor passes on its own."""
        self._ledger.publish(Gauge.ACCEPTING, is_accepting)

    async def drain(self, grace: float) -> None:
        """Wait for the calls that were passed on, whose replies still come through this worker."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace):
                while sum(self._calls) > self._calls[self._ledger.index]:
                    self._one_ended.clear()
                    await self._one_ended.wait()
