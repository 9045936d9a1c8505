import pytest

from tests.secrets.harness import open_vault


@pytest.fixture(scope="package")
async def vault(new_database, tmp_path_factory):
    async with new_database() as url, open_vault(url, tmp_path_factory.mktemp("vault")) as opened:
        yield opened


@pytest.fixture
async def tenant(vault):
    return await vault.new_tenant()
