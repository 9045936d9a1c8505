"""The secrets service behind real gRPC, and a client that takes fields as keywords."""

import asyncio
import contextlib
import uuid
from dataclasses import dataclass

import pytest
from google.protobuf import message_factory

from sealrun.secrets.v1 import access_pb2, keys_pb2, secrets_pb2
from sealrun_base.errors import ServiceError
from sealrun_base.rpc.peers import RemotePeer, open_channel
from sealrun_base.rpc.server import serving
from sealrun_base.secret import Secret
from sealrun_secrets.main import SecretsSettings, open_secrets
from tests.support.database import run_sql

METHODS = {
    method.name: method
    for module in (access_pb2, keys_pb2, secrets_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


class Client:
    def __init__(self, channel, token, tenant=""):
        self.channel, self.token, self.tenant = channel, token, tenant

    def within(self, tenant):
        return Client(self.channel, self.token, tenant)

    def __getattr__(self, name):
        method = METHODS[name]
        request, reply = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        peer = RemotePeer(self.channel, method.containing_service, self.token)
        return lambda **fields: peer.call(name, request(**fields), reply, tenant=self.tenant, timeout=60)

    async def mint(self, *scopes, **fields):
        return Client(self.channel, Secret((await self.CreateToken(scopes=scopes, **fields)).secret))

    async def token_id(self):
        return (await self.GetIdentity()).token_id


@dataclass
class Tenant:
    name: str
    admin: Client
    runner: Client

    async def bind(self, *names, caller=None, **fields):
        token_id = await (caller or self.admin).token_id()
        return await self.runner.Bind(run_id="run-1", caller_token_id=token_id, names=names, **fields)

    async def values(self, *names, **fields):
        return {secret.name: secret.value for secret in (await self.bind(*names, **fields)).secrets}

    async def put(self, **values):
        for name, value in values.items():
            await self.admin.PutSecret(name=name, value=value)


class Vault:
    def __init__(self, service, channel, url):
        self.channel, self.url = channel, url
        self.platform = Client(channel, service.platform_token)
        self.runner = Client(channel, service.runner_token)
        self.builder = Client(channel, service.builder_token)
        self.default = Tenant("default", Client(channel, service.admin_token), self.runner.within("default"))

    async def new_tenant(self, name=None):
        name = name or f"t-{uuid.uuid4().hex[:12]}"
        await self.platform.CreateTenant(name=name)
        return Tenant(name, await self.platform.within(name).mint("admin"), self.runner.within(name))

    async def sql(self, query, *args):
        return await run_sql(self.url, query, *args)


@contextlib.asynccontextmanager
async def open_vault(url, data_dir, **settings):
    async with (
        open_secrets(SecretsSettings(data_dir=data_dir, **settings), url) as service,
        serving(service.servicers, service.authenticate) as address,
        open_channel(address) as channel,
    ):
        yield Vault(service, channel, url)


async def refused(call, code, reason=None):
    with pytest.raises(ServiceError) as caught:
        await call
    assert caught.value.code == code, caught.value.message
    assert reason in (None, caught.value.reason), caught.value.message
    return caught.value


async def eventually(check):
    async with asyncio.timeout(60):
        while not await check():
            await asyncio.sleep(0.02)


async def all_pages(method, field, **fields):
    items, token = [], ""
    while True:
        page = await method(page_token=token, **fields)
        items += getattr(page, field)
        if not (token := page.next_page_token):
            return items
