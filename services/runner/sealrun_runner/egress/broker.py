"""Serves the sockets that `guest.network` opened in a jail: look-ups, and the admission of connections.

A step's SYN goes unanswered until the runner has checked and dialled its destination. Then the runner
either resets it or sends it again, marked, to its listener. So `connect` fails where it should.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple, Protocol

from sealrun_base.tasks import log_failure
from sealrun_guest.network import OWN_ADDRESS, RESOLVER
from sealrun_net.errors import NetworkError
from sealrun_net.streams import SocketStream, Stream
from sealrun_runner.egress import steering
from sealrun_runner.egress.name_server import NameServer
from sealrun_runner.egress.record import NetworkRecord
from sealrun_runner.egress.steering import Endpoint, Syn

_BATCH = 64  # Packets to take before other runs get a turn.
_MAX_LOOK_UPS = 512
_ARRIVAL_SECONDS = 10
_DELIVERY_SECONDS = 2
_RETRY_SECONDS = 0.1
_MAX_DATAGRAM_BYTES = 512
_MAX_MESSAGE_BYTES = 65_535


class ConnectionHandler(Protocol):
    """Serves one admitted connection, and owns whatever was dialled for it."""

    async def serve(self, step: Stream) -> None: ...

    def close(self) -> None: ...


HandlerOpener = Callable[[str, int], Coroutine[Any, Any, ConnectionHandler]]  # Raises NetworkError.


_Endpoints = tuple[Endpoint, Endpoint]  # A connection's source and destination.


class _Connection(NamedTuple):
    syn: Syn
    arrival: asyncio.Future[SocketStream]  # Done once the listener has accepted the step's side.
    task: asyncio.Task[None]


class ConnectionBroker:
    def __init__(
        self,
        sockets: Sequence[socket.socket],
        names: NameServer,
        open_handler: HandlerOpener,
        record: NetworkRecord,
        limit: int,
    ) -> None:
        self._dns_socket, self._raw, self._listener, self._firewall = sockets
        self._names = names
        self._open_handler = open_handler
        self._record = record
        self._limit = limit
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._look_ups = 0
        self._connections: dict[_Endpoints, _Connection] = {}
        self._awaited: set[_Endpoints] = set()  # Admitted, but not yet accepted.
        self._rule_added: asyncio.Future[None] | None = None
        self._listen_again: asyncio.TimerHandle | None = None
        for each in (self._dns_socket, self._raw, self._listener):
            each.setblocking(False)
        steering.watch_syns(self._raw)
        self._loop.add_reader(self._dns_socket.fileno(), self._take_queries)
        self._loop.add_reader(self._raw.fileno(), self._take_syns)
        self._listen()

    def _listen(self) -> None:
        self._loop.add_reader(self._listener.fileno(), self._take_connections)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log_failure("A step's connection", error)

    def _take_queries(self) -> None:
        with contextlib.suppress(OSError):
            for _ in range(_BATCH):
                query, asker = self._dns_socket.recvfrom(_MAX_DATAGRAM_BYTES)
                if self._look_ups < _MAX_LOOK_UPS:
                    self._look_ups += 1
                    self._start(self._answer_datagram(query, asker))

    async def _answer_datagram(self, query: bytes, asker: Endpoint) -> None:
        try:
            if reply := await self._names.answer(query, _MAX_DATAGRAM_BYTES):
                with contextlib.suppress(OSError):
                    self._dns_socket.sendto(reply, asker)
        finally:
            self._look_ups -= 1

    async def _answer_stream(self, step: Stream) -> None:
        """Answer DNS over TCP, where two bytes of length come before each message."""
        unread = b""
        with contextlib.suppress(OSError):
            while data := await step.receive():
                unread += data
                while len(unread) >= (end := 2 + int.from_bytes(unread[:2])):
                    if not (reply := await self._names.answer(unread[2:end], _MAX_MESSAGE_BYTES)):
                        return
                    await step.send(len(reply).to_bytes(2) + reply)
                    await asyncio.sleep(0)
                    unread = unread[end:]

    def _take_syns(self) -> None:
        with contextlib.suppress(OSError):
            for _ in range(_BATCH):
                syn = Syn.parse(self._raw.recv(120))
                if syn and syn.destination[0] != OWN_ADDRESS:
                    self._consider(syn)

    def _consider(self, syn: Syn) -> None:
        if (key := (syn.source, syn.destination)) in self._connections:
            if key in self._awaited and self._connections[key].syn.sequence == syn.sequence:
                self._send(syn.again())
            return
        host = self._names.host_at(syn.destination[0])
        port = syn.destination[1]
        if len(self._connections) >= self._limit:
            self._record.refuse(host, port, f"a step may have {self._limit} connections open at once")
            self._send(syn.reset())
        elif not port:
            self._send(syn.reset())
        else:
            self._track(syn, self._admit(syn, host, port))

    def _track(self, syn: Syn, work: Coroutine[Any, Any, None]) -> None:
        key = (syn.source, syn.destination)
        task = self._start(work)
        self._connections[key] = _Connection(syn, self._loop.create_future(), task)

        def release(_: object) -> None:
            self._awaited.discard(key)
            arrival = self._connections.pop(key).arrival
            if arrival.done() and not arrival.cancelled():
                arrival.result().close()

        task.add_done_callback(release)

    def drop(self, which: Callable[[str, int], bool]) -> None:
        """End the connections to the hosts and ports that `which` picks."""
        for (_, destination), connection in self._connections.items():
            if destination != RESOLVER and which(self._names.host_at(destination[0]), destination[1]):
                connection.task.cancel()

    def _send(self, packet: bytes) -> None:
        # The address only picks the device. The packet's own has no route, as a raw packet isn't TCP's.
        with contextlib.suppress(BlockingIOError):  # The step's kernel sends its SYN again.
            self._raw.sendto(packet, (RESOLVER[0], 0))

    async def _admit(self, syn: Syn, host: str, port: int) -> None:
        key = (syn.source, syn.destination)
        try:
            handler = await self._open_handler(host, port)
        except NetworkError:
            self._send(syn.reset())
            return
        with contextlib.closing(handler):
            self._rule_added = self._rule_added or self._loop.run_in_executor(
                None, steering.add_rule, self._firewall
            )
            try:
                await asyncio.shield(self._rule_added)
            except OSError as error:
                rule = f"the host's kernel can't steer a sandbox's connections (nft_tproxy): {error.strerror}"
                self._record.refuse(host, port, rule)
                self._send(syn.reset())
                return
            self._awaited.add(key)
            self._send(syn.again())
            try:
                async with asyncio.timeout(_ARRIVAL_SECONDS):
                    step = await self._connections[key].arrival
            except TimeoutError:  # The step gave up meanwhile.
                return
            await handler.serve(step)

    def _take_connections(self) -> None:
        for _ in range(_BATCH):
            try:
                accepted, source = self._listener.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:  # Out of descriptors. The listener stays readable, so leave it for a moment.
                self._loop.remove_reader(self._listener.fileno())
                self._listen_again = self._loop.call_later(_RETRY_SECONDS, self._listen)
                return
            key = (source, accepted.getsockname())
            step = SocketStream(accepted)
            if key[1] == RESOLVER and key not in self._connections and len(self._connections) < self._limit:
                self._track(Syn(source, RESOLVER, sequence=0, segment=b""), self._answer_stream(step))
            elif key not in self._awaited or self._connections[key].arrival.done():
                step.close(reset=True)
                continue
            self._awaited.discard(key)
            self._connections[key].arrival.set_result(step)

    async def deliver(self) -> None:
        """After the step has ended, wait briefly for what it sent last to be passed on."""
        if self._awaited:
            self._take_connections()
        arrivals = [
            each.arrival
            for each in self._connections.values()
            if each.arrival.done() and not each.arrival.cancelled()
        ]
        if arrivals:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_DELIVERY_SECONDS):
                    for arrival in arrivals:
                        await arrival.result().exhausted.wait()

    async def close(self) -> None:
        if self._listen_again:
            self._listen_again.cancel()
        for each in (self._dns_socket, self._raw, self._listener):
            self._loop.remove_reader(each.fileno())
        for task in self._tasks:
            task.cancel()
        pending: list[asyncio.Future[None]] = list(self._tasks)
        if self._rule_added:
            pending.append(self._rule_added)
        if pending:
            await asyncio.wait(pending)
