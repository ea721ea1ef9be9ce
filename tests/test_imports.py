"""What imports what. The layers themselves are contracts in `pyproject.toml`, for `make lint`."""

import subprocess
import sys
from graphlib import TopologicalSorter

import grimp

from packages import PACKAGES


def test_no_module_is_part_of_an_import_cycle():
    """import-linter's own contract would miss a cycle through a package's `__init__.py`."""
    graph = grimp.build_graph(*(f"edgewise.{name}" for name in PACKAGES), cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert "edgewise.compose.durable.remote" in imports["edgewise.compose.internal"]  # a late one
    TopologicalSorter(imports).prepare()  # raises `CycleError`, which lists the modules


def test_the_internal_interface_loads_neither_the_journal_nor_the_stores():
    script = "import sys, edgewise.compose.internal; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"edgewise.compose.durable.journal", "edgewise.compose.checkpoint"}.isdisjoint(loaded)
