"""What points a sandbox's programs at the runner's authority and its package mirror."""

from collections.abc import Sequence

from sealrun_runner.egress.mirror.handler import NPM_HOST, PYPI_HOST
from sealrun_runner.model.job import SandboxExtras

_BUNDLE = "/opt/sealrun/certificates.pem"
_WGETRC = "/opt/sealrun/wgetrc"
_BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "AWS_CA_BUNDLE",
    "HTTPLIB2_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)


def sandbox_extras_for(certificates: Sequence[str]) -> SandboxExtras:
    environment = {
        **dict.fromkeys(_BUNDLE_VARIABLES, _BUNDLE),
        "SYSTEM_WGETRC": _WGETRC,  # Built on GnuTLS, it reads none of those.
        # With NODE_EXTRA_CA_CERTS, Node would parse every authority at each start, needed or not.
        "NODE_OPTIONS": "--use-openssl-ca",
        **dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), f"http://{PYPI_HOST}/simple/"),
        "PIP_TRUSTED_HOST": PYPI_HOST,  # Plain HTTP, which never leaves the runner.
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "NPM_CONFIG_REGISTRY": f"http://{NPM_HOST}/",
        "NPM_CONFIG_OMIT_LOCKFILE_REGISTRY_RESOLVED": "true",  # The mirror's links mean nothing elsewhere.
        **dict.fromkeys(("NPM_CONFIG_AUDIT", "NPM_CONFIG_FUND", "NPM_CONFIG_UPDATE_NOTIFIER"), "false"),
    }
    files = {_BUNDLE: "\n".join((*certificates, "")), _WGETRC: f"ca_certificate = {_BUNDLE}\n"}
    return SandboxExtras({path: text.encode() for path, text in files.items()}, environment)
