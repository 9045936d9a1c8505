from datetime import UTC, datetime, timedelta

from tests.secrets.harness import all_pages, eventually, open_vault, refused


async def test_binds_and_changes_are_recorded_in_order(vault, tenant):
    await tenant.put(A="1", B="2")
    await tenant.put(A="3")
    await tenant.admin.PutConnection(name="db", values={"a": "4"})
    await tenant.bind("A", "UNKNOWN", mask_names=["B"], connections=["db"])
    await tenant.bind("UNKNOWN")
    await refused(tenant.bind("A", connections=["gone"]), "NOT_FOUND")
    await refused(tenant.admin.DeleteSecret(name="UNKNOWN"), "NOT_FOUND")
    await vault.builder.within(tenant.name).RecordAuditEvent(
        actor_token_id="tok_x", action="sandbox.create", subject="etl"
    )

    events = await all_pages(tenant.admin.ListAuditEvents, "events", page_size=3)
    assert [event.action for event in reversed(events)] == [
        *("token.create", "secret.put", "secret.put", "secret.put", "connection.put"),
        *("bind", "bind.refuse", "sandbox.create"),
    ]
    refusal, bind = events[1:3]
    assert (refusal.detail, refusal.secrets) == ("CONNECTION_NOT_FOUND gone", {})
    assert (bind.subject, bind.actor_token_id) == ("run-1", await tenant.admin.token_id())
    assert (bind.secrets, bind.masked_secrets, bind.connections) == ({"A": 2}, ["B"], ["db"])

    async def actions(**filters):
        return [event.action for event in (await tenant.admin.ListAuditEvents(**filters)).events]

    assert await actions(subject="A") == ["bind", "secret.put", "secret.put"]
    assert await actions(subject="db", action="bind") == ["bind"]
    assert await actions(actor_token_id="tok_x") == ["sandbox.create"]
    assert await actions(start_time=datetime.now(UTC) + timedelta(hours=1)) == []


async def test_no_reply_and_no_table_holds_a_value_or_a_token(vault, tenant):
    admin = tenant.admin
    replies = [
        await admin.PutSecret(name="K", value="plum-7731"),
        await admin.PutConnection(name="c", values={"k": "plum-7731"}, token_key="k"),
    ]
    await tenant.bind("K", connections=["c"])
    replies += [
        await getattr(admin, f"List{kind}")() for kind in ("Secrets", "Connections", "Tokens", "AuditEvents")
    ]
    seen = "".join(map(str, replies))
    for (table,) in await vault.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'secrets'"):
        seen += "".join(row[0] for row in await vault.sql(f"SELECT t::text FROM secrets.{table} t"))
    assert tenant.name in seen
    for hidden in ("plum-7731", admin.token.reveal(), vault.runner.token.reveal()):
        assert hidden not in seen and hidden.encode().hex() not in seen


async def test_old_events_and_ended_tokens_are_removed(database_url, tmp_path):
    async with open_vault(database_url, tmp_path, secrets_upkeep_interval=0.05) as vault:
        admin = vault.default.admin
        await admin.RevokeToken(id=await (await admin.mint("run")).token_id())
        await vault.sql("UPDATE secrets.audit_events SET create_time = now() - interval '91 days'")
        await vault.sql("UPDATE secrets.tokens SET revoke_time = revoke_time - interval '91 days'")
        await vault.default.put(K="v")

        async def pruned():
            events, tokens = await admin.ListAuditEvents(), await admin.ListTokens(show_ended=True)
            return [event.action for event in events.events] == ["secret.put"] and len(tokens.tokens) == 1

        await eventually(pruned)
