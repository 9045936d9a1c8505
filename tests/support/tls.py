"""A certificate authority for one test."""

import datetime
import ipaddress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_PEM = serialization.Encoding.PEM


def _sign(subject, key, issuer_key, extension):
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("test CA", subject))
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    return builder.add_extension(extension, critical=False).sign(issuer_key, hashes.SHA256())


def _alternative_name(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def issue(folder, *names):
    """Write a new CA, and its certificate for these names and addresses. Returns the server's settings."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca = _sign("test CA", ca_key, ca_key, x509.BasicConstraints(ca=True, path_length=None))
    leaf = _sign("test server", key, ca_key, x509.SubjectAlternativeName(map(_alternative_name, names)))
    private = key.private_bytes(
        _PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    Path(folder).mkdir(parents=True, exist_ok=True)
    settings = {}
    for name, content in {
        "ca": ca.public_bytes(_PEM),
        "cert": leaf.public_bytes(_PEM),
        "key": private,
    }.items():
        settings[f"tls_{name}_file"] = Path(folder, f"{name}.pem")
        settings[f"tls_{name}_file"].write_bytes(content)
    return settings
