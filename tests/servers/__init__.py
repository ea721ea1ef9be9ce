"""Real programs that the tests talk to. `make servers` installs them; conftest.py starts them."""

import os
import sys
from importlib.util import find_spec

import pytest

from local_cluster import INSTALLED, free_port, running

__all__ = ["INSTALLED", "free_port", "need_onnxruntime", "require", "running"]


def require(what, present):
    """Skip a test whose program is missing, except in CI, where nothing may go untested."""
    if not present:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"{what} is not installed: run `make servers`")


def need_onnxruntime():
    if sys.version_info >= (3, 15) and not find_spec("onnxruntime"):
        pytest.skip("onnxruntime has no build for this Python")
