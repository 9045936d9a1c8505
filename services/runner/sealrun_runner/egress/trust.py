"""The authorities that the runner and its steps trust."""

import os
import ssl
from collections.abc import Mapping
from pathlib import Path

from sealrun_base.errors import StartupError
from sealrun_net.certificates import certificates_in, client_context

_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def trusted_certificates(operators: Path | None, environment: Mapping[str, str]) -> list[str]:
    names = (
        ssl.get_default_verify_paths().openssl_cafile,
        *_SYSTEM_BUNDLES,
        *map(environment.get, _VARIABLES),
    )
    paths = [
        Path(name).resolve() for name in names if name and os.path.isfile(name) and os.access(name, os.R_OK)
    ]
    if operators:
        try:
            client_context(certificates_in([operators]) or ["none"])
        except OSError as error:
            problem = "holds no valid PEM certificate" if isinstance(error, ssl.SSLError) else "can't be read"
            raise StartupError(f"SEALRUN_EGRESS_CA_BUNDLE names {operators}, which {problem}.") from None
        paths.append(operators)
    return certificates_in(paths)
