import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from edgewise.cli import main


@dataclass
class Done:
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test works in a folder of its own, with graphs.py and the examples."""
    shutil.copy(Path(__file__).with_name("graphs.py"), tmp_path)
    shutil.copytree(Path(__file__).parents[2] / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    before = sys.modules.copy()
    yield tmp_path
    for name in (file.stem for file in tmp_path.rglob("*.py")):
        sys.modules.pop(name, None)
        if name in before:
            sys.modules[name] = before[name]


@pytest.fixture
def edgewise(capsys):
    """The command, in this process."""

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, arguments)])
        out, err = capsys.readouterr()
        assert "Traceback" not in err
        return Done(stop.value.code, out, err)

    return call
