"""The ways in which a connection or a request fails."""


class NetworkError(Exception):
    """A connection or request failed. Jailed code may read the text, so it quotes no header and no reply."""

    code = ""  # What Node calls this kind of failure, if it has a name for it.


class NoSuchHost(NetworkError):
    code = "ENOTFOUND"


class Refused(NetworkError):
    """A rule forbids the connection."""

    code = "ECONNREFUSED"


class HungUp(NetworkError):
    """The other side closed the connection before its message was complete."""

    code = "UND_ERR_SOCKET"


class ConnectionFailed(NetworkError):
    """Connecting, or the TLS handshake, failed."""

    def __init__(self, message: str, cause: OSError) -> None:
        super().__init__(message)
        self.cause = cause
