"""HTTP/1.1 on a stream. h11 parses and frames it; its errors quote what they saw, so none is passed on."""

import contextlib
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from http import HTTPStatus

import h11

from sealrun_net.errors import HungUp, NetworkError
from sealrun_net.streams import Stream

Headers = Sequence[tuple[bytes, bytes]]

_MAX_HEAD_BYTES = 128 * 1024


def header(headers: Headers, name: bytes) -> bytes:
    """All the values under this lower-case name, as one list."""
    return b", ".join(value for key, value in headers if key.lower() == name)


def without(headers: Iterable[tuple[bytes, bytes]], names: Collection[bytes]) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in headers if name.lower() not in names]


def has_body(method: bytes, status: int) -> bool:
    return method != b"HEAD" and status not in (204, 304)


def make_request(method: bytes, target: bytes, headers: Headers) -> h11.Request:
    try:
        return h11.Request(method=method, target=target, headers=list(headers))
    except h11.LocalProtocolError:
        raise NetworkError("The request's method, URL or headers aren't valid HTTP.") from None


class HttpConnection:
    """One side of an HTTP/1.1 connection. `name` is what errors call the other side.

    Its methods raise NetworkError.
    """

    def __init__(self, stream: Stream, our_role: type[h11.CLIENT] | type[h11.SERVER], name: str) -> None:
        self.stream = stream
        self._name = name
        self._state = h11.Connection(our_role, _MAX_HEAD_BYTES)

    async def next(self) -> h11.Event:
        ended = False
        try:
            while (event := self._state.next_event()) is h11.NEED_DATA:
                data = await self.stream.receive()
                ended = not data
                self._state.receive_data(data)
        except OSError:
            raise self._hung_up() from None
        except h11.RemoteProtocolError:
            if ended:
                raise self._hung_up() from None
            raise NetworkError(f"What {self._name} sent isn't valid HTTP.") from None
        if not isinstance(event, h11.Event) or isinstance(event, h11.ConnectionClosed):
            raise self._hung_up()
        return event

    def _hung_up(self) -> HungUp:
        return HungUp(f"The connection to {self._name} was closed too early.")

    async def send(self, *events: h11.Event) -> None:
        try:
            await self.stream.send(b"".join([self._state.send(event) or b"" for event in events]))
        except OSError:
            raise self._hung_up() from None
        except h11.LocalProtocolError:
            raise NetworkError(f"A message for {self._name} isn't valid HTTP.") from None

    async def next_request(self) -> h11.Request:
        """As a server between two exchanges, read the head of the next request."""
        event = await self.next()
        assert isinstance(event, h11.Request)
        return event

    async def final_response(self) -> h11.Response:
        while not isinstance(event := await self.next(), h11.Response):
            pass
        return event

    async def body(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self.next(), h11.Data):
            yield bytes(event.data)

    async def discard_body(self) -> None:
        while isinstance(await self.next(), h11.Data):
            pass

    async def explain(self, status: int, message: str = "") -> None:
        """As a server, give a last answer of our own; or a reset, if another answer has begun."""
        if self._state.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            self.stream.close(reset=True)
            return
        body = f"sealrun: {message}\n".encode() if message else b""
        headers = [
            ("Content-Type", "text/plain"),
            ("Content-Length", str(len(body))),
            ("Connection", "close"),
        ]
        with contextlib.suppress(NetworkError):  # The answer to a HEAD takes no body.
            await self.send(
                h11.Response(status_code=status, reason=HTTPStatus(status).phrase, headers=headers)
            )
            await self.send(h11.Data(body), h11.EndOfMessage())

    def abandon(self) -> None:
        """As a server, leave. Between answers a plain close must follow: a reset could cut the last one."""
        if self._state.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY, h11.ERROR):
            self.stream.close(reset=True)

    @property
    def will_close(self) -> bool:
        """As a client that has a response's head: whether this response is the connection's last."""
        return self._state.our_state is h11.MUST_CLOSE

    def recycle(self) -> bool:
        """Get ready for another request, if the connection can carry one."""
        if self._state.our_state is not h11.DONE or self._state.their_state is not h11.DONE:
            return False
        self._state.start_next_cycle()
        return True

    def is_quiet(self) -> bool:
        return self._state.trailing_data == (b"", False) and self.stream.is_quiet()

    def detach(self) -> Stream:
        """The stream, for another protocol."""
        self.stream.put_back(self._state.trailing_data[0])
        return self.stream
