"""Real programs that the tests talk to. `make servers` installs them; conftest.py starts them."""

import os

import pytest

from local_cluster import INSTALLED, free_port, running

__all__ = ["INSTALLED", "free_port", "require", "running"]


def require(what, present):
    """Skip a test whose program is missing, except in CI, where nothing may go untested."""
    if not present:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"{what} is not installed: run `make servers`")
