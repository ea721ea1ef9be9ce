"""Real programs that the tests talk to. `make servers` installs them; conftest.py starts them."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

INSTALLED = Path(__file__).parents[2] / ".servers"


def require(what, present):
    """Skip a test whose program is missing, except in CI, where nothing may go untested."""
    if not present:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"{what} is not installed: run `make servers`")


@contextmanager
def running(command, **options):
    """A child process that ends with the block. None of them has anything to save."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()
