"""What a run did on the network."""

from dataclasses import dataclass

from sealrun_net.errors import Refused
from sealrun_net.hosts import join_host_port
from sealrun_runner.model.job import Diagnostic

_MAX_CONTACTS = 100
_MAX_WARNINGS = 10


@dataclass(frozen=True, slots=True)
class Contact:
    host: str
    port: int  # 0 if the look-up of the name was refused already.
    refusal: str = ""  # The rule that refused it; empty if it was reached.


class NetworkRecord:
    """The hosts that one run reached or was refused, and the warnings for its reply. Both are bounded."""

    def __init__(self) -> None:
        self.contacts: dict[Contact, None] = {}  # An ordered set, as is the next.
        self.warnings: dict[Diagnostic, None] = {}

    def reached(self, host: str, port: int) -> None:
        self._add(Contact(host, port))

    def refuse(self, host: str, port: int | None, rule: str) -> Refused:
        """Record a refusal, and return the error for the caller to raise."""
        message = f"The connection to {join_host_port(host, port)} was refused: {rule}."
        self._add(Contact(host, port or 0, rule))
        self.warn("NETWORK_REFUSED", message)
        return Refused(message)

    def warn(self, reason: str, message: str) -> None:
        if len(self.warnings) < _MAX_WARNINGS:
            self.warnings[Diagnostic(reason, message)] = None

    def _add(self, contact: Contact) -> None:
        if contact in self.contacts:
            return
        if len(self.contacts) == _MAX_CONTACTS:
            # A flood of one kind must not hide the other: each is sure of half of the places.
            others = [each for each in self.contacts if bool(each.refusal) != bool(contact.refusal)]
            if len(others) <= _MAX_CONTACTS // 2:
                return
            del self.contacts[others[-1]]
        self.contacts[contact] = None
