import secrets

import pytest
from temporalio.client import Client

from edgewise.compose.checkpoint import PostgresCheckpointer


@pytest.fixture
def anyio_backend():
    return "asyncio"  # Temporal's client runs on no other


@pytest.fixture
async def client(temporal):
    return await Client.connect(temporal)


@pytest.fixture
def queue():
    return secrets.token_hex(4)


@pytest.fixture
def store(dsn):
    with PostgresCheckpointer(dsn) as opened:
        yield opened
