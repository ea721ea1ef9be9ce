"""`edgewise eval`: its exit statuses, what it refuses before a case runs, and Ctrl-C."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from edgewise.evals import Report
from servers import running

GRAPHS = """
import sys
from pathlib import Path

import anyio

from edgewise.compose import Chain

def double(n: int) -> int:
    Path("ran").touch()
    print("noise")
    return 2 * n

def fail(n: int) -> int:
    raise RuntimeError("no key")

def same(n: int) -> int:
    return n

async def hang(n: int) -> int:
    if n == 3:
        print("waiting", flush=True)
        await anyio.sleep_forever()
    return 2 * n

good, bad, failing, slow = (Chain[int]().then(step) for step in (double, same, fail, hang))
miswired = Chain[str]().then(double)
"""


@pytest.fixture(autouse=True)
def files(folder):
    Path("sums.py").write_text(GRAPHS)
    Path("cases.csv").write_text("input,expected\n" + "".join(f"{n},{2 * n}\n" for n in range(20)))


def test_status_one_is_for_a_worse_score(edgewise):
    first = edgewise("eval", "sums.py:good", "cases.csv", "--out", "new/base.json")
    assert first.status == 0
    assert "1.000" in first.out
    assert "noise" not in first.out
    assert not first.err.replace("noise", "").strip(), "a log gets no progress bar"
    compared = ["cases.csv", "--baseline", "new/base.json", "--out", "now.json"]
    assert edgewise("eval", "sums.py:good", *compared, "--repeat", 2).status == 0
    worse = edgewise("eval", "sums.py:bad", *compared)
    assert worse.status == 1
    assert "worse than the baseline: correct" in worse.err
    assert Report.load("now.json").mean("correct") == 0.05
    assert edgewise("eval", "sums.py:failing", *compared).status == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sums.py:miswired cases.csv", "double"),
        ("exits.py:app cases.csv", "SystemExit"),
        ("sums.py:good none.csv", "none.csv"),
        ("sums.py:good inputs.csv", "nothing expected"),
        ("sums.py:good cases.csv --scorers sums.py", "must define its scorers"),
        ("sums.py:good cases.csv --out cases.csv", "not a report"),
        ("sums.py:good cases.csv --out cases.csv/report.json", "cannot be written"),
        ("sums.py:good cases.csv --out examples", "directory"),
        ("sums.py:good cases.csv --out ./base.json --baseline base.json", "is the baseline"),
        ("sums.py:good cases.csv --baseline none.json", "--baseline none.json"),
        ("sums.py:good cases.csv --baseline cases.csv", "not a report"),
        ("sums.py:good other.csv --baseline base.json", "different cases"),
    ],
)
def test_a_fault_is_refused_before_any_case_runs(edgewise, arguments, message):
    edgewise("eval", "sums.py:bad", "cases.csv", "--out", "base.json")
    Path("exits.py").write_text("raise SystemExit(1)")
    Path("inputs.csv").write_text("input\n1\n")
    Path("other.csv").write_text("input,expected\n1,3\n")
    done = edgewise("eval", *arguments.split())
    assert done.status == 2
    assert message in done.err
    assert not Path("ran").exists()


def test_a_scorer_that_raises_is_no_worse_score(edgewise):
    edgewise("eval", "sums.py:good", "cases.csv", "--out", "base.json")
    Path("broken.py").write_text("scorers = {'correct': lambda output: 1 / 0}")
    options = ["--scorers", "broken.py", "--baseline", "base.json", "--out", "now.json"]
    done = edgewise("eval", "sums.py:good", "cases.csv", *options)
    assert done.status == 2
    assert "ZeroDivisionError" in done.out
    assert len(Report.load("now.json").results) == 20


def test_a_graph_file_goes_from_its_task_to_its_result(edgewise):
    model = "from edgewise.components import ScriptedChat\nmodel = ScriptedChat(['007'] * 9)"
    Path("fake.py").write_text(model)
    Path("tasks.yaml").write_text("- input: 1\n  expected: 007\n")
    options = ["--with", "fake.py", "--out", "now.json"]
    assert edgewise("eval", "examples/linear.yaml", "tasks.yaml", *options).status == 0
    [result] = Report.load("now.json").results
    assert (result.case.input, result.output, result.scores) == ("1", "007", {"correct": 1})


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
@pytest.mark.parametrize("out", [None, "new.json", "whole.json"])
def test_ctrl_c_keeps_the_finished_cases(edgewise, out):
    edgewise("eval", "sums.py:good", "cases.csv", "--out", "whole.json")
    start = "import signal; signal.signal(2, signal.default_int_handler); import edgewise.cli as c"
    command = [sys.executable, "-c", f"{start}; c.main()", "eval", "sums.py:slow", "cases.csv"]
    command += ["--limit", "1", *(["--out", out] if out else [])]
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert any("waiting" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        table, said = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "partial" in table
    [kept] = [Path(out)] if out == "new.json" else Path(".edgewise").glob("*.json")
    assert str(kept) in said
    assert [result.output for result in Report.load(kept).results] == [0, 2, 4]
    assert not Report.load("whole.json").partial
    refused = edgewise("eval", "sums.py:good", "cases.csv", "--baseline", kept)
    assert refused.status == 2
    assert "partial" in refused.err
