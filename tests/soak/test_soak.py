"""A short soak, and the proof that a soak can fail. `make soak` runs the long one."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE

import pytest

from servers import INSTALLED, require

ROOT = Path(__file__).parents[2]
HAS_POSTGRES = (INSTALLED / "postgres/installed").exists()
BRIEF = "--stores sqlite --seed 3 --trials 2 --most-kills 2"
SOAKS = {
    "local": "--stores sqlite folder --kills 20 --most-kills 8",
    "postgres": "--stores postgres --kills 2 --most-kills 1 --restart-odds 0.5",
    "unread": "--stores folder --seed 56 --trials 1 --most-kills 2",
    **{way: f"{BRIEF} --sabotage {way}" for way in ("forget", "misfile", "garble")},
}

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")


@pytest.fixture(scope="module")
def soak():
    """Gives the exit status and the report of a soak. They all start at once, to save time.

    A soak forks, so it cannot share pytest's process.
    """
    paths = [ROOT / "tests", ROOT / "examples", *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    started = {}

    def outcome(name):
        report, _ = started[name].communicate()
        return started[name].returncode, report

    with ExitStack() as stack:
        for name, arguments in SOAKS.items():
            if name != "postgres" or HAS_POSTGRES:
                command = [sys.executable, "-m", "soak", *arguments.split()]
                process = subprocess.Popen(command, env=environment, stdout=PIPE, text=True)
                started[name] = stack.enter_context(process)
                stack.callback(process.terminate)
        yield outcome


def counts(report):
    rows = re.findall(r"^ *(\S.*?) {2,}([\d,]+)$", report, re.MULTILINE)
    return {name: int(number.replace(",", "")) for name, number in rows}


def test_kills_on_a_local_disk_change_no_result_and_repeat_no_recorded_work(soak):
    status, report = soak("local")
    assert status == 0, report
    found = counts(report)
    assert found["kills of a live run"] >= 20
    assert all(found[f"on {store}"] for store in ("sqlite", "folder"))
    assert found["recorded pieces at stake"] > 0
    assert found["pieces never recorded"] == 0


def test_a_producer_that_nothing_reads_may_get_further_than_in_an_undisturbed_run(soak):
    """In this graph, the run ends before one of its producers does, unless it pauses after it."""
    status, report = soak("unread")
    assert status == 0, report


def test_kills_and_restarts_of_postgres_change_nothing_either(soak):
    require("PostgreSQL", HAS_POSTGRES)
    status, report = soak("postgres")
    assert status == 0, report
    assert counts(report)["on postgres"] >= 2
    assert counts(report)["PostgreSQL restarts"] >= 1


@pytest.mark.parametrize(
    ("sabotage", "fault"),
    [
        ("forget", "recorded work ran again"),
        ("misfile", "a result was used before it was stored"),
        ("garble", "the result differs"),
    ],
)
def test_a_broken_recording_fails_the_soak_with_a_seed_to_repeat(soak, sabotage, fault):
    status, report = soak(sabotage)
    assert status == 1
    assert f"FAULT: {fault}" in report
    assert re.search(r"Repeat it: make soak ARGS='--seed [34] --trials 1 --stores sqlite", report)
