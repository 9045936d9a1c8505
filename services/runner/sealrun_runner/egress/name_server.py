"""The jail's name server. It gives each permitted name an address of its own, which stands for that name.

The connection broker can then tell which host a connection is for, and the step never learns or chooses
the real address.
"""

import struct
from collections.abc import Container
from dataclasses import dataclass
from ipaddress import IPv4Address

from sealrun_guest.network import OWN_ADDRESS
from sealrun_net.errors import NetworkError, NoSuchHost, Refused
from sealrun_net.hosts import normalize_host
from sealrun_runner.egress.routes import Router

_MAX_NAMES = 10_000
_TTL_SECONDS = 60
_HEADER = struct.Struct("!6H")
_A = 1
_INTERNET = 1
_FORWARDED = {15: "MX", 16: "TXT", 33: "SRV"}
_OK = 0
_SERVER_FAILURE = 2
_NO_SUCH_NAME = 3
_RESPONSE = 0x8180
_TRUNCATED = 0x0200  # The first with recursion desired and available.


@dataclass(frozen=True, slots=True)
class _Question:
    number: int
    name: bytes
    kind: int
    section: bytes  # As it came.

    @classmethod
    def parse(cls, query: bytes) -> "_Question | None":
        try:
            number, flags, questions, *_ = _HEADER.unpack_from(query)
            labels = []
            at = _HEADER.size
            while 0 < (size := query[at]) < 64 and at < _HEADER.size + 255:
                labels.append(query[at + 1 : at + 1 + size])
                at += 1 + size
            kind, group = struct.unpack_from("!HH", query, at + 1)
        except (struct.error, IndexError):
            return None
        if flags & 0xF800 or questions != 1 or size or group != _INTERNET:
            return None
        return cls(number, b".".join(labels), kind, query[_HEADER.size : at + 5])

    def reply(self, code: int, answers: list[bytes], max_bytes: int) -> bytes:
        records = b"".join(
            struct.pack("!HHHIH", 0xC000 | _HEADER.size, self.kind, _INTERNET, _TTL_SECONDS, len(each)) + each
            for each in answers
        )
        if _HEADER.size + len(self.section) + len(records) > max_bytes:
            code = code | _TRUNCATED
            answers = []
            records = b""
        return _HEADER.pack(self.number, _RESPONSE | code, 1, len(answers), 0, 0) + self.section + records


class NameServer:
    def __init__(self, router: Router, own_names: Container[str]) -> None:
        """`own_names` are served by the runner itself."""
        self._router = router
        self._own_names = own_names
        self._addresses: dict[str, IPv4Address] = {}
        self._names: dict[str, str] = {}

    def host_at(self, address: str) -> str:
        return self._names.get(address, address)

    async def answer(self, query: bytes, max_bytes: int) -> bytes | None:
        """None for what is no query."""
        if (question := _Question.parse(query)) is None:
            return None
        try:
            code = _OK
            answers = await self._answers(normalize_host(question.name.decode()), question.kind)
        except (Refused, NoSuchHost, ValueError):  # Any other code would have the step's resolver try again.
            code = _NO_SUCH_NAME
            answers = []
        except NetworkError:
            code = _SERVER_FAILURE
            answers = []
        return question.reply(code, answers, max_bytes)

    async def _answers(self, name: str, kind: int) -> list[bytes]:
        if name in self._own_names:
            if rule := self._router.policy.blocked():
                raise self._router.record.refuse(name, None, rule)
        elif kind in _FORWARDED:
            return await self._forward(name, _FORWARDED[kind])
        elif kind == _A:
            await self._router.route(name, None)
        return [self._address_for(name).packed] if kind == _A else []

    def _address_for(self, name: str) -> IPv4Address:
        if name not in self._addresses:
            if len(self._addresses) >= _MAX_NAMES:
                raise self._router.record.refuse(name, None, f"a step may look up {_MAX_NAMES:,} names")
            address = self._addresses[name] = IPv4Address(OWN_ADDRESS) + 1 + len(self._addresses)
            self._names[str(address)] = name
        return self._addresses[name]

    async def _forward(self, name: str, kind: str) -> list[bytes]:
        import dns.rdata  # Slow to load, and seldom needed.

        texts = await self._router.records(name, kind)
        return [dns.rdata.from_text("IN", kind, text).to_wire() or b"" for text in texts]
