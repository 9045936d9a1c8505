"""Which server to call, and as whom: from arguments, then the environment, then the data folder."""

import ipaddress
import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from sealrun.errors import ConfigurationError

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int
    tls: bool | None  # None if the text had no scheme.

    @classmethod
    def parse(cls, text: str) -> "Address":
        try:
            parts = urlsplit(text if "://" in text else f"//{text}")
            port = parts.port or {"https": 443, "http": 80}[parts.scheme]
            tls = {"https": True, "http": False, "": None}[parts.scheme]
            if parts.hostname and not (parts.path.strip("/") or parts.query or "@" in parts.netloc):
                return cls(parts.hostname, port, tls)
        except (ValueError, KeyError):
            pass
        # Not quoted: it may be a token in the wrong variable, or hold a password.
        raise ConfigurationError(
            "The server's address must be HOST:PORT, https://HOST:PORT or http://HOST:PORT.",
            reason="ADDRESS_INVALID",
        )

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def is_same_listener(self, other: "Address") -> bool:
        hosts = {self.host, other.host}
        return self.port == other.port and (len(hosts) == 1 or hosts == {"localhost", "127.0.0.1"})

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True)
class Endpoint:
    address: Address
    token: str = field(repr=False)
    tenant: str
    tls: bool
    ca_certificates: bytes | None = field(repr=False)

    def __post_init__(self) -> None:
        for name, text in (("token", self.token), ("tenant", self.tenant)):
            if not (text.isascii() and text.isprintable()):
                raise ConfigurationError(
                    f"The {name} must be printable ASCII.", reason=f"{name.upper()}_INVALID"
                )


def _setting(name: str) -> str:
    return os.environ.get(f"SEALRUN_{name}", "").strip()


def find_data_dir(given: PathLike | None = None) -> Path:
    if chosen := given or _setting("DATA_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share", "sealrun")


def _read_if_present(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise ConfigurationError(f"Can't read {path}: {error.strerror}.", reason="DATA_DIR_CLOSED") from None


def _is_locked(path: Path) -> bool:
    """A server holds a lock on its address file for as long as it lives."""
    try:
        import fcntl

        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (OSError, ImportError):  # No server runs on Windows.
        pass
    return False


def local_address(data_dir: Path) -> Address | None:
    """Return where this folder's server listens. A dead one's port is ignored, as another may have it."""
    path = data_dir / "address"
    text = _read_if_present(path)
    return Address.parse(text) if text and _is_locked(path) else None


def find_tenant(given: str | None, platform: bool) -> str:
    return (given or ("" if platform else _setting("TENANT"))).strip()


def _folder_token(data_dir: Path, tenant: str, platform: bool) -> str:
    """`admin-token` is the tenant `default`'s; any other tenant takes the platform's."""
    needs_platform_token = platform or tenant not in ("", "default")
    if needs_platform_token and (token := _read_if_present(data_dir / "platform-token")):
        return token
    return _read_if_present(data_dir / "admin-token")


def local_token(data_dir: Path, tenant: str, platform: bool) -> str:
    """Return the token for the folder's own server."""
    # If SEALRUN_ADDRESS is set too, SEALRUN_TOKEN belongs to that other server.
    if _setting("TOKEN") and not _setting("ADDRESS"):
        return _setting("TOKEN")
    return _folder_token(data_dir, tenant, platform)


def _read_certificates(path: PathLike) -> bytes:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise ConfigurationError(
            f"Can't read the CA file {path}: {error.strerror}.", reason="CA_FILE_INVALID"
        ) from None
    if b"-----BEGIN CERTIFICATE-----" not in content:
        raise ConfigurationError(f"The CA file {path} holds no PEM certificate.", reason="CA_FILE_INVALID")
    return content


def named_address(address: str | None, data_dir: PathLike | None) -> str:
    """Return the address that was named, if any. A `data_dir` argument overrides SEALRUN_ADDRESS."""
    return (address or ("" if data_dir else _setting("ADDRESS"))).strip()


def find_endpoint(
    address: str | None = None,
    token: str | None = None,
    tenant: str | None = None,
    ca_file: PathLike | None = None,
    data_dir: PathLike | None = None,
    platform: bool = False,
) -> Endpoint:
    folder = find_data_dir(data_dir)
    named = named_address(address, data_dir)
    found = Address.parse(named) if named else local_address(folder)
    if found is None:
        raise ConfigurationError(
            f"No server runs on {folder}. Start one with `sealrun serve`, or set SEALRUN_ADDRESS.",
            reason="ADDRESS_MISSING",
        )
    tenant = find_tenant(tenant, platform)
    token = (token or (_setting("TOKEN") if named else local_token(folder, tenant, platform))).strip()
    # The folder's tokens go to the folder's own server and to no other.
    if not token and (local := local_address(folder)) and local.is_same_listener(found):
        token = _folder_token(folder, tenant, platform)
    if not token:
        raise ConfigurationError(
            f"There is no token for the server at {found}. Set SEALRUN_TOKEN.", reason="TOKEN_MISSING"
        )
    ca_file = ca_file or _setting("TLS_CA_FILE")
    # A token leaves this machine in the clear only if the address says `http://`.
    elsewhere = bool(named) and not found.is_loopback
    tls = (bool(ca_file) or elsewhere) if found.tls is None else found.tls
    return Endpoint(found, token, tenant, tls, _read_certificates(ca_file) if tls and ca_file else None)
