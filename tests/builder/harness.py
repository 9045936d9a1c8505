"""A real builder behind real gRPC, and a jail to try its images in."""

import asyncio
import contextlib
import os
from dataclasses import dataclass, replace

from google.protobuf import message_factory

from sealrun.builder.v1 import builder_pb2 as pb
from sealrun.type.v1.code_pb2 import LANGUAGE_PYTHON
from sealrun_base.blobs import BlobSettings, open_blob_store
from sealrun_base.identity import Principal, Scope
from sealrun_base.rpc.peers import RemotePeer, open_channel
from sealrun_base.rpc.server import serving
from sealrun_base.secret import Secret
from sealrun_base.settings import MIB
from sealrun_builder.main import BuilderSettings, ProviderBuildSettings, open_builder
from sealrun_sandbox.images.cache import open_image_cache
from sealrun_sandbox.jail.image import view_image
from sealrun_sandbox.jail.spawn import running
from sealrun_sandbox.jail.spec import JailSpec, Tmpfs

SERVICE = pb.DESCRIPTOR.services_by_name["BuilderService"]
PATIENCE = 3600  # pytest's own time-out comes first.


async def authenticate(token):
    """A token is its scopes."""
    return Principal("tester", None, frozenset(token.reveal().split(",")))


async def eventually(probe, seconds=90):
    async with asyncio.timeout(seconds):
        while not (found := await probe()):
            await asyncio.sleep(0.1)
    return found


@dataclass(frozen=True)
class Builder:
    channel: object
    settings: BuilderSettings
    blobs: object
    tenant: str = "acme"
    scopes: str = f"{Scope.ADMIN},{Scope.RUNNER}"

    def like(self, **changes):
        return replace(self, **changes)

    def __getattr__(self, name):
        """Each RPC, with its request's fields as keywords."""
        method = SERVICE.methods_by_name[name]
        request, reply = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        peer = RemotePeer(self.channel, SERVICE, Secret(self.scopes))
        send = peer.stream if method.server_streaming else peer.call
        return lambda **fields: send(name, request(**fields), reply, tenant=self.tenant, timeout=PATIENCE)

    async def image(self, language=LANGUAGE_PYTHON, **fields):
        return [event async for event in self.Resolve(language=language, **fields)][-1].image

    async def finished(self, build):
        """The build as it ended, and its log."""
        events = [event async for event in self.WatchBuild(id=build.id)]
        return events[-1].build, "".join(event.log for event in events)

    async def built(self, name, language=LANGUAGE_PYTHON, **fields):
        return await self.finished((await self.CreateSandbox(name=name, language=language, **fields)).build)

    async def ready(self, name, language=LANGUAGE_PYTHON, **fields):
        build, log = await self.built(name, language, **fields)
        assert build.state == pb.BUILD_STATE_READY, log
        return await self.image(language, sandbox=name)

    async def lock(self, name):
        return {each.name: each.version for each in (await self.GetSandboxLock(name=name)).packages}

    async def builds(self):
        return list((await self.ListBuilds(page_size=200)).builds)

    async def stored_layers(self):
        return [blob.key async for blob in self.blobs.list(f"images/v1/{self.tenant}")]

    async def run(self, image, script):
        """What a Bash script prints in the image, fetched as a runner would."""
        async with open_image_cache(self.settings, self.blobs) as cache, cache.use(image) as layout:
            view = view_image(layout)
            paths = {"PYTHONPATH": ":".join(layout.python_paths), "NODE_PATH": ":".join(layout.node_paths)}
            entries = (*view.entries, Tmpfs("/tmp", 256 * MIB))
            spec = JailSpec(
                ("bash", "-ec", script), entries, view.environment | paths | {"HOME": "/tmp"}, "/tmp"
            )
            async with running(spec, self.settings) as process:
                output = (await process.stdout.read()).decode()
                assert await process.wait() == 0, output
        return output.strip()

    async def python_versions(self, image, *modules):
        script = "; ".join(f"import {module}; print({module}.VERSION)" for module in modules)
        return (await self.run(image, f"python3 -c '{script}'")).split()

    async def npm_versions(self, image, *names):
        script = "; ".join(f'console.log(require("{name}"))' for name in names)
        return (await self.run(image, f"node -e '{script}'")).split()


@contextlib.asynccontextmanager
async def running_builder(database_url, data_dir, access=None, blobs=None, **settings):
    settings = BuilderSettings(data_dir=data_dir, **settings)
    blobs = blobs or open_blob_store(BlobSettings(data_dir=data_dir))
    async with (
        open_builder(
            settings,
            database_url,
            blobs,
            access,
            provider_settings=ProviderBuildSettings(data_dir=data_dir),
            environment=os.environ,
        ) as servicers,
        serving(servicers, authenticate) as address,
        open_channel(address) as channel,
    ):
        yield Builder(channel, settings, blobs)
