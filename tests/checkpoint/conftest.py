import pytest

from edgewise.compose.checkpoint import (
    FileCheckpointer,
    MemoryCheckpointer,
    PostgresCheckpointer,
    SqliteCheckpointer,
)


@pytest.fixture(params=["memory", "sqlite", "file", "postgres"])
def store(request, tmp_path):
    opening = {
        "memory": MemoryCheckpointer,
        "sqlite": lambda: SqliteCheckpointer(tmp_path / "store"),
        "file": lambda: FileCheckpointer(tmp_path / "store"),
        "postgres": lambda: PostgresCheckpointer(request.getfixturevalue("dsn")),
    }
    with opening[request.param]() as opened:
        yield opened
