import asyncio
import contextlib
import stat
import subprocess

import pytest

from sealrun_base.errors import StartupError
from tests.secrets.harness import Client, open_vault, refused

FILES = {"root-key", "admin-token", "platform-token", "runner-token", "builder-token"}


async def failed_start(url, data_dir, **settings):
    with pytest.raises(StartupError) as caught:
        async with open_vault(url, data_dir, **settings):
            pass
    return str(caught.value)


async def test_replicas_that_start_together_agree(database_url, tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        starts = [stack.enter_async_context(open_vault(database_url, tmp_path)) for _ in range(3)]
        replicas = await asyncio.gather(*starts)
        await replicas[0].default.put(K="v")
        for replica in replicas:
            assert await replica.default.values("K") == {"K": "v"}
            assert replica.default.admin.token.reveal() == (tmp_path / "admin-token").read_text().strip()
    assert {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == dict.fromkeys(
        FILES, 0o600
    )


async def test_a_wrong_or_lost_root_key_stops_start_up_and_changes_nothing(database_url, tmp_path):
    async with open_vault(database_url, tmp_path) as vault:
        await vault.default.put(K="v")
    message = await failed_start(database_url, tmp_path, root_key="ab" * 32)
    assert "Wrong root key" in message and "abab" not in message
    (tmp_path / "root-key").rename(tmp_path / "saved")
    assert "root-key doesn't exist" in await failed_start(database_url, tmp_path)
    assert not (tmp_path / "root-key").exists()
    async with open_vault(database_url, tmp_path, root_key_file=tmp_path / "saved") as vault:
        assert await vault.default.values("K") == {"K": "v"}


async def test_given_tokens_and_keys_need_no_data_folder_and_stay_revoked(database_url, tmp_path):
    (tmp_path / "runner").write_text("\ufeff" + "r" * 32 + "\r\n")
    given = {f"{role}_token": role[0] * 32 for role in ("admin", "platform", "builder")}
    given |= {"root_key": "ab" * 32, "runner_token_file": tmp_path / "runner"}
    async with open_vault(database_url, tmp_path / "data", **given) as vault:
        assert vault.runner.token.reveal() == "r" * 32
        await vault.platform.RevokeToken(id=await vault.builder.token_id())
    async with open_vault(database_url, tmp_path / "data", **given) as vault:
        await refused(vault.builder.GetIdentity(), "UNAUTHENTICATED", "TOKEN_REVOKED")
    assert not (tmp_path / "data").exists()


async def test_a_restart_replaces_a_token_file_that_is_revoked_or_lost(database_url, tmp_path):
    async with open_vault(database_url, tmp_path) as vault:
        revoked, runner = vault.default.admin, vault.runner
        await revoked.RevokeToken(id=await revoked.token_id())
    (tmp_path / "platform-token").unlink()
    async with open_vault(database_url, tmp_path) as vault:
        await refused(Client(vault.channel, revoked.token).GetIdentity(), "UNAUTHENTICATED")
        assert (await vault.default.admin.GetIdentity()).tenant == "default"
        assert (await vault.platform.GetIdentity()).scopes == ["admin"]
        assert vault.runner.token.reveal() == runner.token.reveal()


async def test_bad_settings_say_what_is_wrong_and_quote_nothing(database_url, tmp_path):
    for settings, expected in (
        ({"root_key": "plum-7731"}, "SEALRUN_ROOT_KEY must hold"),
        ({"root_key": " , "}, "holds no root key"),
        ({"root_key_file": tmp_path / "missing"}, "No such file"),
        ({"root_key": "ab" * 32, "root_key_file": tmp_path}, "not both"),
        ({"admin_token": "plum-7731"}, "SEALRUN_ADMIN_TOKEN must hold"),
        ({"admin_token": "plum" * 8, "runner_token": "plum" * 8}, "another role"),
    ):
        message = await failed_start(database_url, tmp_path, **settings)
        assert expected in message and "plum" not in message


async def test_a_dump_from_before_a_rotation_restores_with_the_key_file(database_url, new_database, tmp_path):
    dump = tmp_path / "sealrun.dump"
    async with open_vault(database_url, tmp_path) as vault:
        await vault.default.put(K="backed up")
        [(programs,)] = await vault.sql("SELECT setting FROM pg_config WHERE name = 'BINDIR'")
        subprocess.run([f"{programs}/pg_dump", "-Fc", "-f", dump, database_url.reveal()], check=True)
        await vault.platform.RotateRootKey()
    async with new_database() as url:
        subprocess.run([f"{programs}/pg_restore", "--no-owner", "-d", url.reveal(), dump], check=True)
        async with open_vault(url, tmp_path) as vault:
            assert await vault.default.values("K") == {"K": "backed up"}
