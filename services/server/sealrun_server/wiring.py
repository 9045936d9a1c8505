"""Opens one service, or all four. A service's code is imported only where it runs."""

import contextlib
import re
from typing import TYPE_CHECKING

from google.protobuf.descriptor import ServiceDescriptor

from sealrun.builder.v1 import builder_pb2
from sealrun.compiler.v1 import compiler_pb2
from sealrun.secrets.v1 import access_pb2, secrets_pb2
from sealrun_base.credentials import given_credential, given_or_own_credential
from sealrun_base.errors import StartupError
from sealrun_base.identity import Authenticator, Principal
from sealrun_base.ledger import Ledger
from sealrun_base.peers import Peer
from sealrun_base.rpc.authenticators import cached, remote_authenticator
from sealrun_base.rpc.peers import LocalPeer, OwnIdentityPeer, is_connected
from sealrun_base.rpc.retry import PATIENCE_SECONDS, RetryingPeer
from sealrun_base.rpc.servicer import Servicer
from sealrun_base.secret import Secret
from sealrun_server.health import Need, Probe, tolerating
from sealrun_server.reader import SettingsReader
from sealrun_server.settings import ServerSettings
from sealrun_server.transport import Channels, peer_address

if TYPE_CHECKING:
    from sealrun_runner.main import Runner

_HEADER_VALUE = re.compile(r"[!-~]+")
_COMPILER = compiler_pb2.DESCRIPTOR.services_by_name["CompilerService"]
_BUILDER = builder_pb2.DESCRIPTOR.services_by_name["BuilderService"]
_SECRETS = secrets_pb2.DESCRIPTOR.services_by_name["SecretsService"]
_ACCESS = access_pb2.DESCRIPTOR.services_by_name["AccessService"]


class Services:
    """The services of this process, each connected to the others: directly if they are here, or by gRPC."""

    def __init__(self, reader: SettingsReader, stack: contextlib.AsyncExitStack, ledger: Ledger) -> None:
        """All that is opened is closed by `stack`."""
        self._reader = reader
        self._stack = stack
        self._ledger = ledger
        self._settings = reader.read(ServerSettings)
        self.channels = Channels(self._settings)
        stack.push_async_callback(self.channels.close)
        self.servicers: list[Servicer] = []
        self.runner: Runner | None = None
        self.database_url: Secret | None = None
        # These two are filled only if the secrets service runs in this process.
        self._authenticate: Authenticator | None = None
        self._own_identities: dict[str, Principal] = {}

    async def open(self, only: str | None) -> Authenticator:
        """Open all four services, or `only` one, and return the check of callers' tokens."""
        if given := given_credential(self._settings, "database_url"):
            self.database_url = given.read()
        if only is None and self.database_url is None:
            from sealrun_base.database import DatabaseSettings, embedded_postgres

            self.database_url = await self._stack.enter_async_context(
                embedded_postgres(self._settings.data_dir, self._reader.read(DatabaseSettings))
            )
        # Each service comes after those that it calls.
        openers = {
            "compiler": self._open_compiler,
            "secrets": self._open_secrets,
            "builder": self._open_builder,
            "runner": self._open_runner,
        }
        for name, open_service in openers.items():
            if only in (None, name):
                await open_service()
        return cached(
            self._authenticate or remote_authenticator(self.channels.to_service(self._address("secrets")))
        )

    def needs(self) -> list[Need]:
        """What the opened services can't work without."""
        names = [servicer.descriptor.full_name for servicer in self.servicers]
        needs = []
        if self.database_url is not None and names != [_COMPILER.full_name]:
            from sealrun_base.database.probe import DatabaseProbe

            database = DatabaseProbe(self.database_url)
            self._stack.callback(database.close)
            needs.append(Need(database.problem, names))
        if self._authenticate is None:
            needs.append(Need(self._reachability_probe("secrets"), names))
        if self.runner is not None:
            runners = [servicer.descriptor.full_name for servicer in self.runner.servicers]
            needs.append(Need(self.runner.problem, runners))
            if _COMPILER.full_name not in names:
                needs.append(Need(self._reachability_probe("compiler"), runners))
        return needs

    def _reachability_probe(self, service: str) -> Probe:
        channel = self.channels.to_service(self._address(service))

        async def problem() -> str | None:
            return None if is_connected(channel) else f"The {service} service can't be reached."

        # For this long calls wait for the service, and so still succeed if it is only restarting.
        return tolerating(PATIENCE_SECONDS, problem)

    def _database(self) -> Secret:
        if self.database_url is None:
            raise StartupError("A service on its own needs a database: set SEALRUN_DATABASE_URL.")
        return self.database_url

    def _address(self, service: str) -> str:
        return peer_address(self._settings, service)

    def _own_token(self, identity: str) -> Secret:
        from sealrun_secrets.settings import SecretsSettings

        name = f"{identity}_token"
        credential = given_or_own_credential(self._reader.read(SecretsSettings), name)
        if token := credential.read():
            if not _HEADER_VALUE.fullmatch(token.reveal()):  # gRPC would fail each call, and quote it.
                raise StartupError(f"{credential.label} must hold one token of ASCII characters.")
            return token
        raise StartupError(
            f"A {identity} on its own needs its token: set SEALRUN_{name.upper()}, or the same with _FILE."
            f" The secrets service writes it to `{identity}-token` in its data folder."
        )

    def _peer(self, identity: str, service: ServiceDescriptor) -> Peer:
        for servicer in self.servicers:
            if servicer.descriptor is service:
                return RetryingPeer(LocalPeer(servicer, self._own_identities[identity]), service)
        channel = self.channels.to_service(self._address(service.full_name.split(".")[1]))
        return RetryingPeer(OwnIdentityPeer(channel, service, self._own_token(identity)), service)

    async def _open_compiler(self) -> None:
        from sealrun_compiler.main import CompilerSettings, open_compiler

        settings = self._reader.read(CompilerSettings)
        self.servicers += await self._stack.enter_async_context(open_compiler(settings))

    async def _open_secrets(self) -> None:
        from sealrun_secrets.main import SecretsSettings, open_secrets

        settings = self._reader.read(SecretsSettings)
        service = await self._stack.enter_async_context(open_secrets(settings, self._database()))
        self.servicers += service.servicers
        self._authenticate = service.authenticate
        for identity, token in (("runner", service.runner_token), ("builder", service.builder_token)):
            self._own_identities[identity] = await service.authenticate(token)

    async def _open_builder(self) -> None:
        from sealrun_base.blobs import BlobSettings, open_blob_store
        from sealrun_builder.main import BuilderSettings, ProviderBuildSettings, open_builder

        opening = open_builder(
            settings=self._reader.read(BuilderSettings),
            database_url=self._database(),
            blobs=open_blob_store(self._reader.read(BlobSettings)),
            access=self._peer("builder", _ACCESS),
            provider_settings=self._reader.read(ProviderBuildSettings),
            environment=self._reader.environment,
        )
        self.servicers += await self._stack.enter_async_context(opening)

    async def _open_runner(self) -> None:
        from sealrun_base.blobs import BlobSettings, open_blob_store
        from sealrun_runner.main import RunnerConfig, RunnerPeers, open_runner

        database_url = self._database()
        peers = RunnerPeers(
            compiler=self._peer("runner", _COMPILER),
            builder=self._peer("runner", _BUILDER),
            secrets=self._peer("runner", _SECRETS),
            access=self._peer("runner", _ACCESS),
            dial=self.channels.dial_runner,
        )
        opening = open_runner(
            self._reader.read_all(RunnerConfig),
            database_url,
            open_blob_store(self._reader.read(BlobSettings)),
            peers,
            self._ledger,
        )
        self.runner = await self._stack.enter_async_context(opening)
        self.servicers += self.runner.servicers
