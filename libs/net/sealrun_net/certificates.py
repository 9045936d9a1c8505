"""Reading certificates, and an authority that only jailed programs trust."""

import re
import secrets
import ssl
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from sealrun_guest import syscalls
from sealrun_net.hosts import as_address

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_LIFETIME = timedelta(days=3650)  # The keys end with the process anyway.


def certificates_in(paths: Iterable[Path]) -> list[str]:
    """Only the certificates: a key that shares their file must not reach a sandbox."""
    texts = (path.read_text(errors="replace") for path in dict.fromkeys(paths))
    return list(dict.fromkeys(found for text in texts for found in _CERTIFICATE.findall(text)))


def client_context(certificates: Iterable[str]) -> ssl.SSLContext:
    """Blocks for some tens of milliseconds."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.options |= ssl.OP_NO_RENEGOTIATION
    if bundle := "\n".join(certificates):
        context.load_verify_locations(cadata=bundle)
    return context


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


class Authority:
    """Signs for hosts whose requests get a credential on the way out. Its key is never written to a disk."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._host_key = ec.generate_private_key(ec.SECP256R1())
        self._subject = _name(f"sealrun sandbox authority {secrets.token_hex(4)}")
        usage = x509.KeyUsage(
            key_cert_sign=True,
            crl_sign=True,
            digital_signature=False,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        self.certificate = self._sign(
            self._draft(self._subject, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)
        )
        self.server_context = lru_cache(maxsize=256)(self._server_context)

    def _draft(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        start = datetime.now(UTC) - timedelta(days=1)
        public = key.public_key()
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        serial = x509.random_serial_number()
        return (
            x509.CertificateBuilder(self._subject, subject, public, serial, start, start + _LIFETIME)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .add_extension(issuer, critical=False)
        )

    def _sign(self, draft: x509.CertificateBuilder) -> str:
        return draft.sign(self._key, SHA256()).public_bytes(Encoding.PEM).decode()

    def _server_context(self, host: str, *aliases: str) -> ssl.SSLContext:
        name = x509.IPAddress(address) if (address := as_address(host)) else x509.DNSName(host)
        certificate = self._sign(
            self._draft(_name(host[-64:]), self._host_key)
            .add_extension(x509.SubjectAlternativeName([name, *map(x509.DNSName, aliases)]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        )
        key = self._host_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.options |= ssl.OP_NO_RENEGOTIATION | ssl.OP_NO_TICKET
        context.num_tickets = 0
        context.set_alpn_protocols(["http/1.1"])
        # `ssl` loads only from files.
        with open(syscalls.memfd_create("certificate"), "wb", buffering=0) as file:
            file.write(certificate.encode() + key)
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context
