"""What mypy and pyright, both strict, make of users' code."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

STATIC = Path(__file__).parent / "static"
RIGHT, WRONG = STATIC / "right.py", STATIC / "wrong.py"
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))
FILES = [str(path) for path in (RIGHT, WRONG, *EXAMPLES)]


def run(folder, *arguments):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    assert done.returncode in (0, 1) and not done.stderr, done.stdout + done.stderr
    return done


def mypy(folder):
    # No example touches the types of the openai package, which are most of what mypy would read.
    (folder / "mypy.ini").write_text("[mypy]\n[mypy-openai.*]\nfollow_imports = skip\n")
    options = "--strict", "--disable-error-code=empty-body", "--output=json"
    faults = map(json.loads, run(folder, "-m", "mypy", *options, *FILES).stdout.splitlines())
    return [(f["file"], f["line"], f["message"]) for f in faults if f["severity"] == "error"]


def pyright(folder):
    settings = {"typeCheckingMode": "strict", "extraPaths": [str(EXAMPLES[0].parent)]}
    (folder / "pyrightconfig.json").write_text(json.dumps(settings))
    options = "--outputjson", "--pythonpath", sys.executable
    report = json.loads(run(folder, "-m", "pyright", *options, *FILES).stdout)
    assert report["summary"]["filesAnalyzed"] == len(FILES)
    faults = report["generalDiagnostics"]
    return [(f["file"], f["range"]["start"]["line"] + 1, f["message"]) for f in faults]


@pytest.fixture(scope="session", params=[mypy, pyright])
def faults_in(request, tmp_path_factory):
    """From a file to one checker's messages on it, by line. Each checker runs once."""
    folder = tmp_path_factory.mktemp("checker")
    faults = request.param(folder)
    return lambda path: {line: text for file, line, text in faults if path.samefile(folder / file)}


def test_wrong_edges_and_steps_are_flagged(faults_in):
    lines = dict(enumerate(WRONG.read_text().splitlines(), 1))
    flagged = {lines[number] for number in faults_in(WRONG)}
    assert flagged == {line for line in lines.values() if line.endswith("# wrong")}


@pytest.mark.parametrize("path", [RIGHT, *EXAMPLES], ids=lambda path: path.name)
def test_sound_code_raises_no_alarm(faults_in, path):
    faults = faults_in(path)
    assert not faults, "\n".join(f"{path.name}:{line} {text}" for line, text in faults.items())


def test_the_sound_code_also_compiles_and_runs(tmp_path):
    assert run(tmp_path, "-W", "error", str(RIGHT)).returncode == 0
