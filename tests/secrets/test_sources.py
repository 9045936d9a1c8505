"""The seam between a bind's policy and the sources that fetch its values."""

import pytest

from sealrun_base.database import Database
from sealrun_secrets.vault.source import VaultSource
from tests.secrets.harness import refused


@pytest.fixture
def fetched(monkeypatch):
    """The names in each call of the vault's `fetch`."""
    calls, fetch = [], VaultSource.fetch

    async def noting(self, tenant, entries):
        calls.append([entry.row["name"] for entry in entries])
        return await fetch(self, tenant, entries)

    monkeypatch.setattr(VaultSource, "fetch", noting)
    return calls


async def test_a_source_is_asked_once_and_only_for_what_was_granted(tenant, fetched):
    await tenant.put(A="first", B="second", C="third")
    limited = await tenant.admin.mint("run", secrets={"names": ["A", "B"]})
    assert await tenant.values("A", "B", "C", caller=limited) == {"A": "first", "B": "second"}
    assert fetched == [["A", "B"]]


async def test_neither_a_refusal_nor_a_check_fetches_a_secret(tenant, fetched):
    await tenant.put(A="first")
    await refused(tenant.bind("A", connections=["missing"]), "NOT_FOUND", "CONNECTION_NOT_FOUND")
    assert await tenant.values("A", check_only=True) == {"A": ""}
    assert fetched == []


async def test_a_bind_is_one_statement(tenant, monkeypatch):
    await tenant.put(A="first")
    await tenant.admin.PutConnection(name="crm", values={"key": "second"})
    queries, fetch = [], Database.fetch

    async def noting(self, query, *args):
        if tenant.name in args:  # The service's upkeep has queries too.
            queries.append(query)
        return await fetch(self, query, *args)

    monkeypatch.setattr(Database, "fetch", noting)
    bound = await tenant.bind("A", connections=["crm"])
    assert (bound.secrets[0].value, bound.connections[0].values["key"]) == ("first", "second")
    (query,) = queries
    assert "INSERT INTO audit_events" in query
