"""Where a server listens, and how it reaches its database and its peers."""

from pathlib import Path

from pydantic import Field, NonNegativeFloat, SecretStr

from sealrun_base.settings import CodeLimits

DEFAULT_HTTP_PORT = 7380


class ServerSettings(CodeLimits):
    host: str = Field(default="127.0.0.1", description="The address to listen on.")
    port: int = Field(default=7325, ge=0, le=65535, description="The port to listen on; 0 picks a free one.")
    http_port: int | None = Field(
        default=None,
        ge=0,
        le=65535,
        description="The HTTP API's port; 0 picks a free one. By default 7380 if that is free.",
    )
    workers: int = Field(
        default=0,
        ge=0,
        le=64,
        description="Server processes, which share the port, the calls and the machine's budgets. By default"
        " one for every 4 usable CPUs, up to 8, and 1 for a service on its own. Each takes the next metrics"
        " port.",
    )
    drain_seconds: NonNegativeFloat = Field(
        default=30, description="How long running steps may go on after SIGTERM."
    )
    max_connection_age_seconds: NonNegativeFloat = Field(
        default=0,
        le=86_400,
        description="After this long a client is asked to reconnect, so that it finds new replicas. Its"
        " running calls go on. 0 for never.",
    )
    log_level: str = Field(
        default="info",
        pattern="(?i)^(debug|info|warning|error)$",
        description="The least level that is logged.",
    )

    database_url: SecretStr | None = Field(
        default=None, description="A PostgreSQL URL. By default the four services share an embedded server."
    )
    database_url_file: Path | None = Field(default=None, description="A file that holds that URL.")
    compiler_address: str = Field(
        default="", description="The compiler's `HOST:PORT`, for a runner or gateway on its own."
    )
    builder_address: str = Field(
        default="", description="The builder's `HOST:PORT`, for a runner or gateway on its own."
    )
    runner_address: str = Field(default="", description="The runner's `HOST:PORT`, for a gateway on its own.")
    secrets_address: str = Field(
        default="", description="The secrets service's `HOST:PORT`, for any other service on its own."
    )

    tls_cert_file: Path | None = Field(
        default=None,
        description="The server's certificate chain, as PEM. With it, peers are called over TLS too.",
    )
    tls_key_file: Path | None = Field(default=None, description="That certificate's private key, as PEM.")
    tls_ca_file: Path | None = Field(
        default=None, description="The CA of the peers' certificates; by default the public ones."
    )
    tls_runner_name: str = Field(
        default="",
        description="The name in the runners' certificates, if that isn't the address that each advertises.",
    )
    allow_plaintext: bool = Field(default=False, description="Listen beyond loopback without TLS.")
