"""What a type checker must make of the two clients. `make lint` checks this file."""

from typing import assert_type

from sealrun import AsyncClient, AsyncSession, Client, Event, File, Outcome, Session
from sealrun.secrets.v1.secrets_pb2 import Secret


def blocking(client: Client) -> None:
    assert_type(client.run("", language="python", timeout=3), Outcome)
    assert_type(next(client.stream("")), Event)
    assert_type(list(client.secrets.list()), list[Secret])
    assert_type(client.for_tenant("acme").values.upload_file("a.csv"), File)
    with client.session() as session:
        assert_type(session, Session)
        assert_type(session.run(""), Outcome)
    client.run("", language="cobol")  # type: ignore[arg-type]
    client.run("", allowed_hosts=[])  # type: ignore[call-arg]


async def on_asyncio(client: AsyncClient) -> None:
    assert_type(await client.run(""), Outcome)
    assert_type(await anext(client.stream("")), Event)
    assert_type([each async for each in client.secrets.list()], list[Secret])
    async with client.session() as session:
        assert_type(session, AsyncSession)
        assert_type(await session.run(""), Outcome)
    client.run("")  # type: ignore[unused-coroutine]
