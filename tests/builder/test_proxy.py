"""The installers' proxy, spoken to directly."""

import asyncio
import contextlib
import socket

import pytest

from sealrun_base.secret import Secret
from sealrun_base.tasks import alongside
from sealrun_builder.local.proxy import InstallerProxy
from sealrun_builder.local.routes import InstallerRoutes
from sealrun_net.certificates import Authority
from sealrun_net.dialer import Dialer
from sealrun_net.registries import Registries, Registry
from sealrun_net.resolver import SystemResolver


class Rig:
    """A proxy in front of one registry, which records all that it receives."""

    def __init__(self):
        self.received = asyncio.Queue()
        self.log = []

    async def answer(self, reader, writer):
        with contextlib.closing(writer):
            head = await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nok")
            self.received.put_nowait(head + await reader.read())

    async def send(self, text):
        reader, writer = await asyncio.open_connection(*self.address)
        with contextlib.closing(writer):
            writer.write(text.encode())
            return (await reader.read()).decode()


@pytest.fixture
async def rig():
    rig = Rig()
    async with await asyncio.start_server(rig.answer, "127.0.0.1", 0) as server:
        rig.host = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        registry = Registry(f"http://{rig.host}/", Secret("Bearer t0ken"))
        with (
            contextlib.closing(SystemResolver(5)) as resolver,
            socket.create_server(("127.0.0.1", 0)) as listener,
        ):
            routes = InstallerRoutes(
                Registries(registry), [registry], [], False, resolver, Dialer(resolver, [], 5)
            )
            rig.address = listener.getsockname()
            async with alongside(InstallerProxy(routes, Authority(), rig.log.append).serve(listener)):
                yield rig


@pytest.mark.parametrize("tunnelled", [False, True])
async def test_only_one_bodiless_request_travels_with_the_credential(rig, tunnelled):
    opening = f"CONNECT {rig.host} HTTP/1.1\r\nHost: {rig.host}\r\n\r\n" if tunnelled else ""
    target = "/first" if tunnelled else f"http://{rig.host}/first"
    first = f"GET {target} HTTP/1.1\r\nHost: other\r\nAuthorization: mine\r\nContent-Length: 4\r\n\r\nbody"
    reply = await rig.send(f"{opening}{first}GET /second HTTP/1.1\r\nHost: other\r\n\r\n")
    assert reply.endswith("Connection: close\r\n\r\nok") and "keep-alive" not in reply
    assert (await rig.received.get()).decode().splitlines() == [
        "GET /first HTTP/1.1",
        f"host: {rig.host}",
        "connection: close",
        "authorization: Bearer t0ken",
        "",
    ]


async def test_refusals_have_a_status_and_are_logged_once(rig):
    with socket.create_server(("127.0.0.1", 0)) as bystander:
        closed = f"127.0.0.1:{bystander.getsockname()[1]}"
        for line, status in (
            (f"PUT http://{rig.host}/package", "405"),
            (f"GET http://{closed}/", "403"),
            (f"CONNECT {closed}", "403"),
        ):
            reply = await rig.send(f"{line} HTTP/1.1\r\nHost: any\r\n\r\n")
            assert reply.split()[1] == status and reply.endswith("\r\n\r\n")
    assert await rig.send("nonsense\r\n\r\n") == ""
    assert rig.received.empty()
    assert rig.log == [
        "Installers may only download from registries.",
        f"Installers may not reach {closed}. SEALRUN_BUILD_ALLOW_HOSTS can allow it.",
    ]
