import functools
import uuid

import pytest

from tests.builder.harness import running_builder
from tests.support.registry import open_registry


@pytest.fixture(scope="module")
def registry():
    with open_registry() as opened:
        yield opened


@pytest.fixture(scope="module")
async def shared_builder(new_database, tmp_path_factory, registry):
    async with (
        new_database() as url,
        running_builder(url, tmp_path_factory.mktemp("builder"), **registry.settings) as builder,
    ):
        yield builder


@pytest.fixture
def builder(shared_builder):
    """The module's builder, for a tenant of the test's own."""
    return shared_builder.like(tenant=f"t{uuid.uuid4().hex[:8]}")


@pytest.fixture
def start_builder(database_url, tmp_path, registry):
    """`async with start_builder(**settings) as builder`. A test's builders share a database and blobs."""
    return functools.partial(running_builder, database_url, tmp_path, **registry.settings)
