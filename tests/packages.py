"""The packages of edgewise, by the folders that `pyproject.toml` maps."""

import tomllib
from pathlib import Path

_PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
PACKAGES = tuple(_PROJECT["tool"]["setuptools"]["package-dir"].values())
