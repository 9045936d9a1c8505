import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from sealrun_secrets.vault.seals import Seal
from tests.secrets.harness import all_pages, open_vault, refused

PAST = datetime(2020, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize("value", ["", " a\r\nb\n", "é🙂\0'\"\\", "é" * 32768], ids=len)
async def test_a_value_is_bound_exactly(tenant, value):
    await tenant.put(K=value)
    assert await tenant.values("K") == {"K": value}


async def test_a_change_holds_for_the_very_next_bind(tenant):
    assert await tenant.values(whole_scope=True) == {}
    await tenant.put(K="one")
    assert await tenant.values(whole_scope=True) == {"K": "one"}
    await tenant.put(K="two")
    assert await tenant.values("K") == {"K": "two"}
    await tenant.admin.DeleteSecret(name="K")
    assert await tenant.values("K") == {}
    await refused(tenant.admin.DeleteSecret(name="K"), "NOT_FOUND")


async def test_a_bind_gives_only_what_the_code_the_step_and_the_token_all_allow(tenant):
    await tenant.put(A="a", B="b", C="c", a="lower")
    limited = await tenant.admin.mint("run", secrets={"names": ["A", "B"]})
    assert await tenant.values("A", "A", "UNKNOWN", "no name\0") == {"A": "a"}
    assert await tenant.values() == {}
    assert list(await tenant.values(whole_scope=True)) == ["A", "B", "C", "a"]
    assert await tenant.values("A", "B", scope={"names": ["B", "C"]}) == {"B": "b"}
    assert await tenant.values("A", whole_scope=True, scope={}) == {}
    assert await tenant.values(whole_scope=True, scope={"names": ["B", "C"]}, caller=limited) == {"B": "b"}
    assert await tenant.values("A", caller=await tenant.admin.mint("run", secrets={})) == {}


async def test_masked_names_pass_the_steps_scope_but_not_the_tokens_limits(tenant):
    await tenant.put(A="a", B="b", C="c")
    limited = await tenant.admin.mint("run", secrets={"names": ["A", "B"]})
    bound = await tenant.bind("A", "B", scope={"names": ["A"]}, mask_names=["A", "B", "C"], caller=limited)
    assert [secret.name for secret in bound.secrets] == ["A"]
    assert [(secret.name, secret.value) for secret in bound.masked] == [("B", "b")]


async def test_a_bind_needs_a_valid_caller_of_that_tenant(vault, tenant):
    await tenant.put(K="k")
    revoked = await tenant.admin.mint("run")
    revoked_id = await revoked.token_id()
    await tenant.admin.RevokeToken(id=revoked_id)
    others = [await vault.default.admin.token_id(), await vault.runner.token_id()]
    for token_id in (revoked_id, "unknown", *others):
        bind = tenant.runner.Bind(run_id="r", caller_token_id=token_id, names=["K"])
        await refused(bind, "PERMISSION_DENIED", "CALLER_TOKEN_INVALID")
    assert await tenant.values("K", caller=vault.platform) == {"K": "k"}
    assert await (await vault.new_tenant()).values("K", whole_scope=True) == {}


async def test_a_check_gives_names_without_values_and_records_nothing(tenant):
    await tenant.put(K="plum-7731")
    await tenant.admin.PutConnection(name="api", values={"t": "plum-7731"}, token_key="t")
    bound = await tenant.bind("K", connections=["api"], check_only=True)
    assert bound.secrets[0].name == "K" and dict(bound.connections[0].values) == {"t": ""}
    assert b"plum" not in bound.SerializeToString()
    await refused(tenant.bind(connections=["other"], check_only=True), "NOT_FOUND")
    assert not [e for e in (await tenant.admin.ListAuditEvents()).events if e.action.startswith("bind")]


@pytest.mark.parametrize(
    "fields",
    [
        {"name": ""},
        {"name": "1A"},
        {"name": "A\n"},
        {"name": "plum-7731"},
        {"name": "A" * 129},
        {"value": "plum-7731" + "é" * 32768},
        {"allowed_hosts": ["https://plum-7731@api.test/"]},
        {"allowed_hosts": ["*"]},
        {"allowed_hosts": ["api.test"], "lift_seal": True},
        {"allow_in_url": True},
        {"expire_time": PAST},
        {"expire_time": {"seconds": 2**60}},
        {"description": "a\0b"},
    ],
    ids=lambda fields: "+".join(fields),
)
async def test_a_bad_put_changes_nothing_and_quotes_no_value(tenant, fields):
    await tenant.put(K="kept")
    error = await refused(
        tenant.admin.PutSecret(**{"name": "K", "value": "new"} | fields), "INVALID_ARGUMENT"
    )
    assert error.violations[0].field.partition("[")[0] in fields and "plum" not in error.message
    assert await tenant.values(whole_scope=True) == {"K": "kept"}


async def test_versions_are_bounded_and_can_be_restored(tenant):
    for number in range(1, 13):
        await tenant.put(K=f"value {number}")
    versions = await all_pages(tenant.admin.ListSecretVersions, "versions", name="K", page_size=4)
    assert [each.version for each in versions] == list(range(12, 2, -1))
    assert (await tenant.admin.RestoreSecretVersion(name="K", version=5)).version == 13
    assert await tenant.values("K") == {"K": "value 5"}
    await refused(tenant.admin.RestoreSecretVersion(name="K", version=2), "NOT_FOUND", "VERSION_NOT_FOUND")


async def test_puts_at_once_each_get_a_version_and_only_one_meets_an_expectation(tenant):
    puts = await asyncio.gather(*(tenant.admin.PutSecret(name="K", value=str(n)) for n in range(12)))
    versions = [put.version for put in puts]
    assert sorted(versions) == list(range(1, 13))
    assert await tenant.values("K") == {"K": str(versions.index(12))}
    racing = [tenant.admin.PutSecret(name="NEW", value="v", expected_version=0) for _ in range(3)]
    results = await asyncio.gather(*racing, return_exceptions=True)
    assert sorted(getattr(result, "code", "OK") for result in results) == ["ABORTED", "ABORTED", "OK"]


async def test_a_put_keeps_the_seal_and_lifting_it_destroys_the_sealed_values(tenant):
    await tenant.admin.PutSecret(
        name="K", value="1", allowed_hosts=["API.test.", "api.test"], allow_in_url=True
    )
    await tenant.put(K="2")
    await tenant.admin.RestoreSecretVersion(name="K", version=1)
    [bound] = (await tenant.bind("K")).secrets
    assert (bound.value, bound.allowed_hosts, bound.allow_in_url) == ("1", ["api.test"], True)

    await tenant.admin.PutSecret(name="K", value="3", lift_seal=True)
    [bound] = (await tenant.bind("K")).secrets
    assert (bound.value, bound.allowed_hosts, bound.allow_in_url) == ("3", [], False)
    await refused(tenant.admin.RestoreSecretVersion(name="K", version=3), "NOT_FOUND")


async def test_only_an_admin_loosens_a_seal_without_knowing_the_value(tenant):
    writer = await tenant.admin.mint("secrets.write")
    await writer.PutSecret(name="K", value="v", allowed_hosts=["*.api.test"])
    narrowed = await writer.UpdateSecret(secret={"name": "K", "allowed_hosts": ["eu.api.test:443"]})
    assert narrowed.allowed_hosts == ["eu.api.test:443"]
    lift = {"secret": {"name": "K"}, "update_mask": {"paths": ["allowed_hosts"]}}
    await refused(writer.UpdateSecret(**lift), "PERMISSION_DENIED", "SEAL_KEPT")
    assert (await writer.UpdateSecret(secret={"name": "K", "description": "d"})).allowed_hosts
    assert not (await tenant.admin.UpdateSecret(**lift)).allowed_hosts


@pytest.mark.parametrize(
    ("earlier", "later", "looser"),
    [
        (Seal(), Seal(["a.test"], True), False),
        (Seal(["a.test"]), Seal(), True),
        (Seal(["a.test"]), Seal(["a.test"], True), True),
        (Seal(["a.test"]), Seal(["a.test", "b.test"]), True),
        (Seal(["a.test"]), Seal(["*.a.test"]), True),
        (Seal(["a.test:443"]), Seal(["a.test"]), True),
        (Seal(["*.a.test"]), Seal(["a.test"]), True),
        (Seal(["*.a.test"]), Seal(["*.a.test:443", "*.b.a.test", "c.a.test"]), False),
    ],
)
def test_which_seal_is_looser(earlier, later, looser):
    assert later.is_looser_than(earlier) is looser


async def test_an_expired_secret_is_refused_by_name_but_still_masked(tenant):
    await tenant.admin.PutSecret(name="K", value="old", expire_time=datetime.now(UTC) + timedelta(days=1))
    assert await tenant.values("K") == {"K": "old"}
    await tenant.admin.UpdateSecret(secret={"name": "K", "expire_time": PAST})
    assert "`K`" in (await refused(tenant.bind("K"), "FAILED_PRECONDITION", "SECRET_EXPIRED")).message
    assert await tenant.values("K", scope={}) == {}
    bound = await tenant.bind(whole_scope=True, mask_names=["K"])
    assert not bound.secrets and bound.masked[0].value == "old"
    await tenant.put(K="new")
    assert await tenant.values("K") == {"K": "new"}
    await refused(tenant.admin.RestoreSecretVersion(name="K", version=1), "FAILED_PRECONDITION")


async def test_lists_are_paged_and_keep_to_the_tokens_names(tenant):
    await tenant.put(A="", B="", C="", D="", E="")
    assert [s.name for s in await all_pages(tenant.admin.ListSecrets, "secrets", page_size=2)] == list(
        "ABCDE"
    )
    limited = await tenant.admin.mint("secrets.write", secrets={"names": ["B"]})
    assert [secret.name for secret in (await limited.ListSecrets()).secrets] == ["B"]
    for name in ("A", "UNKNOWN"):
        for method in (
            limited.GetSecret,
            limited.PutSecret,
            limited.DeleteSecret,
            limited.ListSecretVersions,
        ):
            await refused(method(name=name), "PERMISSION_DENIED", "SECRET_NOT_ALLOWED")
    token = (await tenant.admin.ListSecrets(page_size=1)).next_page_token
    for bad in ({"page_token": token}, {"page_token": "é!"}, {"page_size": -1}):
        await refused(tenant.admin.ListTokens(**bad), "INVALID_ARGUMENT")


async def test_counts_and_the_size_of_a_bind_are_bounded(database_url, tmp_path):
    limits = {"max_secrets": 2, "max_connections": 1, "max_tokens": 1, "max_bind_bytes": 1000}
    async with open_vault(database_url, tmp_path, **limits) as vault:
        tenant = vault.default
        await tenant.put(A="a" * 600, B="b")
        await refused(tenant.put(C="c"), "RESOURCE_EXHAUSTED")
        await tenant.put(B="b" * 600)
        await refused(tenant.bind(whole_scope=True), "FAILED_PRECONDITION", "BIND_TOO_LARGE")
        assert list(await tenant.values("A")) == ["A"]
        await tenant.admin.PutConnection(name="one")
        await refused(tenant.admin.PutConnection(name="two"), "RESOURCE_EXHAUSTED")
        await refused(tenant.admin.mint("run"), "RESOURCE_EXHAUSTED")
