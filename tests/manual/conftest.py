import pytest

from manual.processes import Launcher


@pytest.fixture(scope="session")
def launcher():
    with Launcher() as process:
        yield process
