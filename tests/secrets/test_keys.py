import asyncio
import base64

import pytest

from sealrun_base.errors import StartupError
from sealrun_secrets.keys.envelope import Key, Purpose
from sealrun_secrets.keys.rotation import Rotation
from tests.secrets.harness import eventually, open_vault, refused

OLD, NEW = base64.b64encode(b"\xfb" * 32).decode(), "ab" * 32


async def finished(status):
    async def nothing_is_pending():
        return (await status()).pending == 0

    await eventually(nothing_is_pending)


def test_the_stored_format_stays_readable():
    stored = bytes.fromhex(
        "0169696969696969696969696969696969c64b613cef19bc2a6e74836655733eceb1228e11696e0a99cbfe984f917c3b0c"
    )
    assert Key(b"i" * 16, b"k" * 32).decrypt(stored, (Purpose.SECRET, "default", "K", 1)) == b"plum"


async def test_a_ciphertext_decrypts_only_in_its_own_place(vault, tenant):
    await tenant.put(A="a", B="b")
    [(copied,)] = await vault.sql(
        "UPDATE secrets.secret_versions SET ciphertext = (SELECT ciphertext FROM secrets.secret_versions"
        " WHERE tenant = $1 AND name = 'A') WHERE tenant = $1 AND name = 'B' RETURNING ciphertext",
        tenant.name,
    )
    assert "`B`" in (await refused(tenant.bind("B"), "DATA_LOSS")).message
    await refused(tenant.runner.Decrypt(context="A", ciphertext=copied), "DATA_LOSS")

    async def only_the_damaged_one_is_pending():
        return (await tenant.admin.GetTenantKeyStatus()).pending == 1

    await tenant.admin.RotateTenantKey()
    await eventually(only_the_damaged_one_is_pending)
    await tenant.put(B="mended")
    assert await tenant.values("A", "B") == {"A": "a", "B": "mended"}


async def test_a_runners_data_is_tied_to_its_tenant_and_context(vault, tenant):
    runner, data = tenant.runner, bytes(range(256)) * 32768
    ciphertext = (await runner.Encrypt(context="request 1", plaintext=data)).ciphertext
    assert len(ciphertext) == len(data) + 45
    assert (await runner.Decrypt(context="request 1", ciphertext=ciphertext)).plaintext == data
    await refused(runner.Encrypt(context="c", plaintext=data + b"!"), "INVALID_ARGUMENT")
    await refused(runner.Decrypt(context="request 2", ciphertext=ciphertext), "DATA_LOSS")
    await refused(runner.Decrypt(context="request 1", ciphertext=ciphertext[:20]), "DATA_LOSS")
    await refused(
        vault.default.runner.Decrypt(context="request 1", ciphertext=ciphertext), "FAILED_PRECONDITION"
    )


async def test_binds_and_puts_go_on_while_both_keys_rotate(vault, tenant):
    values = {f"K{n}": f"value {n}" for n in range(60)}
    await tenant.put(**values)

    async def rotate():
        for _ in range(3):
            await asyncio.gather(tenant.admin.RotateTenantKey(), vault.platform.RotateRootKey())
        await finished(tenant.admin.GetTenantKeyStatus)
        await finished(vault.platform.GetRootKeyStatus)

    async with asyncio.TaskGroup() as group:
        rotating = group.create_task(rotate())
        while not rotating.done():
            values["K0"] += "+"
            await tenant.put(K0=values["K0"])
            assert await tenant.values(whole_scope=True) == values
    assert await tenant.values(whole_scope=True) == values


async def test_rotations_resume_after_a_restart_and_the_old_keys_go(database_url, tmp_path, monkeypatch):
    async with open_vault(database_url, tmp_path, root_key=OLD) as vault:
        await vault.default.put(K="v")
        await vault.default.admin.PutConnection(name="c", values={"k": "w"})
        kept = (await vault.default.runner.Encrypt(context="c", plaintext=b"outcome")).ciphertext
        await refused(vault.platform.RotateRootKey(), "FAILED_PRECONDITION", "NO_NEW_ROOT_KEY")

    with monkeypatch.context() as patch:  # A server that stops before it has moved anything.
        patch.setattr(Rotation, "keep_up", lambda self: asyncio.sleep(0))
        async with open_vault(database_url, tmp_path, root_key=f"{NEW},{OLD}") as vault:
            assert (await vault.default.admin.RotateTenantKey()).pending == 2
            assert (await vault.platform.RotateRootKey()).pending == 2
    with pytest.raises(StartupError, match="Wrong root key"):
        async with open_vault(database_url, tmp_path, root_key=NEW):
            pass
    async with open_vault(database_url, tmp_path, root_key=f"{NEW},{OLD}") as vault:
        await finished(vault.default.admin.GetTenantKeyStatus)
        await finished(vault.platform.GetRootKeyStatus)
        await vault.sql("UPDATE secrets.tenant_keys SET retire_time = retire_time - interval '6 days'")

    async with open_vault(database_url, tmp_path, root_key=NEW, secrets_upkeep_interval=0.05) as vault:
        tenant = vault.default
        assert (await tenant.runner.Decrypt(context="c", ciphertext=kept)).plaintext == b"outcome"
        await vault.sql("UPDATE secrets.tenant_keys SET retire_time = retire_time - interval '2 days'")

        async def destroyed():
            return (await tenant.admin.GetTenantKeyStatus()).retired_keys == 0

        await eventually(destroyed)
        await refused(tenant.runner.Decrypt(context="c", ciphertext=kept), "FAILED_PRECONDITION")
        bound = await tenant.bind("K", connections=["c"])
        assert (bound.secrets[0].value, bound.connections[0].values["k"]) == ("v", "w")


async def test_a_replica_picks_up_a_new_root_key_from_its_file(database_url, tmp_path):
    files = [tmp_path / "first", tmp_path / "second"]
    for file in files:
        file.write_text(OLD)
    async with (
        open_vault(database_url, tmp_path, root_key_file=files[0]) as first,
        open_vault(database_url, tmp_path, root_key_file=files[1]) as second,
    ):
        await first.default.put(K="v")
        files[0].write_text(f"\ufeff# The new one\r\n{NEW}\r\n{OLD}\r\n")
        await first.platform.RotateRootKey()
        await finished(first.platform.GetRootKeyStatus)
        await refused(second.default.bind("K"), "UNAVAILABLE", "ROOT_KEY_MISSING")
        await refused(second.platform.RotateRootKey(), "UNAVAILABLE", "ROOT_KEY_MISSING")
        files[1].write_text(NEW)
        assert await second.default.values("K") == {"K": "v"}
