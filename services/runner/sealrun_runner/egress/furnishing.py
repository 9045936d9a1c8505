"""What points a sandbox's programs at the runner's authority and its package mirror."""

from collections.abc import Sequence

from sealrun_runner.backends.local.template import Furnishing

_BUNDLE = "/opt/sealrun/certificates.pem"
_BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "AWS_CA_BUNDLE",
    "HTTPLIB2_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)


def furnish(certificates: Sequence[str]) -> Furnishing:
    environment = {
        **dict.fromkeys(_BUNDLE_VARIABLES, _BUNDLE),
        # With NODE_EXTRA_CA_CERTS, Node would parse every authority at each start, needed or not.
        "NODE_OPTIONS": "--use-openssl-ca",
    }
    return Furnishing({_BUNDLE: "\n".join((*certificates, "")).encode()}, environment)
