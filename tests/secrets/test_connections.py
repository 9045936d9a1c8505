import pytest

from tests.secrets.harness import all_pages, refused


async def contents(tenant, name="ftp"):
    [bound] = (await tenant.bind(connections=[name])).connections
    return dict(bound.values), dict(bound.settings)


async def test_a_put_keeps_replaces_or_removes_each_key(tenant):
    await tenant.admin.PutConnection(
        name="ftp", values={"a": "1", "b": "2", "c": "3"}, settings={"host": "h"}
    )
    shown = await tenant.admin.PutConnection(name="ftp", values={"a": "", "b": "é"}, settings={"port": "21"})
    assert shown.value_keys == ["a", "b"]
    assert await contents(tenant) == ({"a": "1", "b": "é"}, {"port": "21"})


async def test_an_update_changes_only_what_it_names(tenant):
    await refused(tenant.admin.UpdateConnection(name="ftp"), "NOT_FOUND")
    await tenant.admin.PutConnection(
        name="ftp", values={"a": "1", "b": "2"}, settings={"user": "u", "x": "y"}
    )
    await tenant.admin.UpdateConnection(name="ftp", values={"user": "v", "c": ""}, remove_keys=["b"])
    assert await contents(tenant) == ({"a": "1", "user": "v", "c": ""}, {"x": "y"})
    await refused(tenant.admin.UpdateConnection(name="ftp", remove_keys=["b"]), "INVALID_ARGUMENT")


async def test_a_token_connection_gives_a_header_value(tenant):
    await tenant.admin.PutConnection(name="My API", values={"token": "t0k\n"}, token_key="token")
    await tenant.admin.PutConnection(name="raw", values={"k": "t1k"}, token_key="k", token_scheme="")
    await tenant.admin.PutConnection(name="plain", values={"token": "t2k"})
    bound = await tenant.bind(connections=["raw", "My API", "plain", "raw"])
    assert [each.authorization for each in bound.connections] == ["t1k", "Bearer t0k", "", "t1k"]
    listed = await all_pages(tenant.admin.ListConnections, "connections", page_size=1)
    assert [each.name for each in listed] == ["My API", "plain", "raw"]


@pytest.mark.parametrize(
    ("switch", "reason"),
    [
        ("private", "CONNECTION_PRIVATE"),
        ("sandbox_disabled", "CONNECTION_SANDBOX_DISABLED"),
        ("governed", "CONNECTION_GOVERNED"),
    ],
)
async def test_a_closed_connection_is_refused_by_name_until_it_is_opened(tenant, switch, reason):
    await tenant.admin.PutConnection(name="ftp", values={"a": "1"}, **{switch: True})
    await tenant.admin.PutConnection(name="ftp", values={"a": "2"})
    assert "`ftp`" in (await refused(contents(tenant), "FAILED_PRECONDITION", reason)).message
    await tenant.admin.UpdateConnection(name="ftp", **{switch: False})
    assert await contents(tenant) == ({"a": "2"}, {})


async def test_a_tenants_policy_closes_every_connection_and_only_admins_lift_one(tenant):
    await tenant.admin.PutConnection(name="ftp")
    await tenant.admin.UpdateTenant(tenant={"settings": {"connections_governed": True}})
    assert "`ftp`" in (await refused(contents(tenant), "FAILED_PRECONDITION", "TENANT_GOVERNED")).message
    writer = await tenant.admin.mint("secrets.write")
    await writer.UpdateConnection(name="ftp", governed=True)
    await refused(writer.UpdateConnection(name="ftp", governed=False), "PERMISSION_DENIED")


async def test_a_token_limited_to_named_secrets_gets_only_its_listed_connections(tenant):
    for name in ("ftp", "db"):
        await tenant.admin.PutConnection(name=name, values={"a": name})
    limited = await tenant.admin.mint("run", "secrets.write", secrets={"names": ["db", "connections/ftp"]})
    assert (await tenant.bind(connections=["ftp"], caller=limited)).connections[0].values["a"] == "ftp"
    assert [each.name for each in (await limited.ListConnections()).connections] == ["ftp"]
    for name in ("db", "unknown"):
        await refused(tenant.bind(connections=["ftp", name], caller=limited), "PERMISSION_DENIED")
        for method in (limited.GetConnection, limited.PutConnection, limited.DeleteConnection):
            await refused(method(name=name), "PERMISSION_DENIED")


async def test_a_deleted_connection_is_not_found(tenant):
    await tenant.admin.PutConnection(name="ftp")
    await tenant.admin.DeleteConnection(name="ftp")
    for call in (contents(tenant), tenant.admin.GetConnection(name="ftp")):
        assert "`ftp`" in (await refused(call, "NOT_FOUND", "CONNECTION_NOT_FOUND")).message


@pytest.mark.parametrize(
    "fields",
    [
        {"name": " ftp"},
        {"values": {"mistyped": ""}},
        {"values": {"a=plum": "1"}},
        {"values": {"__": "1"}},
        {"values": {"a": "plum\0"}},
        {"values": {"apiKey": "1", "API_KEY": "2"}},
        {"values": {"host": "1"}, "settings": {"host": "2"}},
        {"values": {"a": "x" * 65537}},
        {"values": dict.fromkeys("abcde", "x" * 65536)},
        {"values": {f"k{n}": "x" for n in range(101)}},
        {"token_key": "missing"},
        {"values": {"a": "plum\r\nX: y"}, "token_key": "a"},
        {"values": {"a": "1", "Authorization": "2"}, "token_key": "a"},
        {"token_scheme": "two words"},
    ],
    ids=lambda fields: "+".join(fields),
)
async def test_a_bad_put_changes_nothing_and_quotes_no_value(tenant, fields):
    await tenant.admin.PutConnection(name="ftp", values={"a": "kept"})
    error = await refused(tenant.admin.PutConnection(**{"name": "ftp"} | fields), "INVALID_ARGUMENT")
    assert "plum" not in error.message
    assert await contents(tenant) == ({"a": "kept"}, {})
