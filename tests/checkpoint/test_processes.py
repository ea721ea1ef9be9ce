"""Runs in real processes, which exit, race each other, or are killed with SIGKILL.

For a long run, set the kills for each store: `EDGEWISE_KILLS=100 pytest -s -k random_moments`.
"""

import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from subprocess import PIPE

import pytest

import polling

KILLS = int(os.environ.get("EDGEWISE_KILLS", 3))
WORKER = Path(__file__).with_name("worker.py")

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")


@pytest.fixture(params=["sqlite-asyncio", "file-trio", "postgres-asyncio", "postgres-trio"])
def spawn(request):
    """Gives a process that has made its imports, and waits for `go`."""
    server = request.getfixturevalue("postgres") if "postgres" in request.param else None
    with ExitStack() as stack:

        def start(job, folder, *answer):
            folder.mkdir(exist_ok=True)
            if server and not (folder / "dsn").exists():
                (folder / "dsn").write_text(server.new_database())
            command = [sys.executable, WORKER, job, request.param, folder, *answer]
            process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            assert process.stdout.readline() == "ready\n"
            return process

        yield start


def go(process):
    print(file=process.stdin, flush=True)
    return process


def ending(process):
    return json.loads(process.stdout.readline())


def kill(process):
    """Whether it died before it gave its result."""
    process.send_signal(signal.SIGKILL)
    output, _ = process.communicate()
    assert output or process.returncode == -signal.SIGKILL
    assert "error" not in output, output
    return not output


def trace(folder):
    path = folder / "trace"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def started(folder):
    return Counter(name for name, *_ in trace(folder))


def repeated_after_use(starts):
    """A result is durable before it is used, so its work must never start again after that."""
    used, repeated = set(), []
    for name, *takes in starts:
        if name in used:
            repeated.append(name)
        used.update(takes)
    return repeated


wait_until = partial(polling.wait_until, interval=0.001)


def run_until(process, folder, starts):
    go(process)
    wait_until(lambda: len(trace(folder)) >= starts or process.poll() is not None)


def test_the_judge_tells_a_fair_rerun_from_a_wrong_one():
    assert repeated_after_use([["a"], ["a"], ["b", "a"], ["b", "a"]]) == []
    assert repeated_after_use([["a"], ["b", "a"], ["a"]]) == ["a"]


@pytest.mark.timeout(300 + 10 * KILLS)
def test_kills_at_random_moments_change_nothing(spawn, tmp_path):
    calm = spawn("tour", tmp_path / "calm")
    began = time.monotonic()
    expected = ending(go(calm))
    seconds = time.monotonic() - began
    everything = started(tmp_path / "calm")
    assert set(everything.values()) == {1}
    assert len(expected["output"]["done"]) == 3 * 16

    moments, kills, runs, reruns = random.Random(4), 0, 0, 0
    while kills < KILLS:
        folder = tmp_path / f"run{(runs := runs + 1)}"
        while kills < KILLS:
            process = spawn("tour", folder)
            if moments.random() < 0.2:  # these also fall while it opens the store, or replays
                go(process)
                time.sleep(moments.uniform(0, seconds))
            else:
                run_until(process, folder, len(trace(folder)) + moments.randint(1, 14))
                time.sleep(moments.uniform(0, 0.003))
            if not kill(process):
                break
            kills += 1
        assert ending(go(spawn("tour", folder))) == expected
        assert repeated_after_use(trace(folder)) == []
        assert started(folder).keys() == everything.keys()
        reruns += started(folder).total() - everything.total()
    print(
        f"{kills} kills in {runs} runs of {everything.total()} pieces; {reruns} were cut and rerun"
    )


@pytest.mark.parametrize(
    ("job", "output"),
    [
        ("dag_siblings", {"quick": "quick", "slow": "slow"}),
        ("step_siblings", {"text": "", "quick": "quick", "slow": "slow"}),
        ("item_siblings", ["slow", "quick"]),
    ],
)
def test_what_finished_beside_a_running_node_survives_a_kill(spawn, tmp_path, job, output):
    (tmp_path / "gate").touch()
    first = go(spawn(job, tmp_path))
    wait_until(lambda: len(started(tmp_path)) == 2)
    second = spawn(job, tmp_path)
    time.sleep(0.2)  # nothing takes the quick result yet, so nothing shows when it is written
    assert kill(first)
    (tmp_path / "gate").unlink()
    assert ending(go(second)) == {"output": output}
    assert started(tmp_path) == {"quick": 1, "slow": 2}


def test_a_nested_payment_is_made_once_across_processes(spawn, tmp_path):
    assert ending(go(spawn("shop", tmp_path))) == {"asks": [["checkout", "pay", "ship A17?"]]}
    assert ending(go(spawn("shop", tmp_path, "yes"))) == {"output": "payment for A17: yes"}
    assert started(tmp_path) == {"pay": 2, "payment": 1, "answered yes": 1}


def test_of_two_resumers_one_wins_and_the_other_runs_nothing(spawn, tmp_path):
    assert "asks" in ending(go(spawn("shop", tmp_path)))
    (tmp_path / "gate").touch()
    rivals = {answer: spawn("shop", tmp_path, answer) for answer in ("yes", "no")}
    for process in rivals.values():
        go(process)
    wait_until(lambda: any(process.poll() is not None for process in rivals.values()))
    loser, winner = sorted(rivals, key=lambda answer: rivals[answer].poll() is None)
    assert ending(rivals[loser])["error"] == "THREAD_BUSY"
    (tmp_path / "gate").unlink()
    assert ending(rivals[winner]) == {"output": f"payment for A17: {winner}"}
    assert started(tmp_path) == {"pay": 2, "payment": 1, f"answered {winner}": 1}


def test_an_answer_outlives_the_process_that_was_acting_on_it(spawn, tmp_path):
    assert "asks" in ending(go(spawn("shop", tmp_path)))
    (tmp_path / "gate").touch()
    process = go(spawn("shop", tmp_path, "yes"))
    wait_until(lambda: "answered yes" in started(tmp_path))
    assert kill(process)
    (tmp_path / "gate").unlink()
    assert ending(go(spawn("shop", tmp_path))) == {"output": "payment for A17: yes"}
    assert started(tmp_path)["payment"] == 1
