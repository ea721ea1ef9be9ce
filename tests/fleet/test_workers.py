"""Real `edgewise worker` processes, which are killed, frozen and stopped."""

import asyncio
import os
import runpy
import signal
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import anyio
import pytest

from edgewise.compose import Interrupted, Resume
from edgewise.fleet import remote
from local_cluster import free_port, running

FILE = Path(__file__).with_name("fleet_graphs.py")
COMMAND = [sys.executable, "-m", "edgewise.cli", "worker", f"{FILE}:line", f"{FILE}:review"]


@pytest.fixture
def far(client, queue, store):
    graphs = runpy.run_path(str(FILE), run_name="fleet_graphs")
    return lambda name: remote(client, graphs[name].compile(checkpointer=store), queue=queue)


@pytest.fixture
def start(temporal, dsn, queue, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EDGEWISE_POSTGRES", dsn)
    Path("gate").touch()
    with ExitStack() as stack:

        def start_worker(*flags):
            command = [*COMMAND, "--address", temporal, "--queue", queue, *flags]
            with (log := Path(f"{os.urandom(4).hex()}.log")).open("w") as file:
                process = stack.enter_context(running(command, stderr=file))
            process.log = log
            return process

        yield start_worker


def trace(node):
    """The input and the process of each start."""
    lines = Path("trace").read_text().splitlines() if Path("trace").exists() else []
    return [(words[1], int(words[2])) for line in lines if (words := line.split())[0] == node]


async def until(condition):
    with anyio.fail_after(90):
        while not condition():
            await anyio.sleep(0.05)


async def test_a_hundred_runs_outlive_a_killed_worker(start, far):
    victim, survivor = start("--limit", 60), start("--limit", 60)
    runs = asyncio.create_task(far("line").batch(range(100), limit=100))
    await until(lambda: len(trace("held")) == 100)
    victim.kill()
    Path("gate").unlink()
    assert await runs == [(2 * (n + 1), survivor.pid) for n in range(100)]
    once = Counter(map(str, range(100)))
    assert Counter(n for n, _ in trace("first")) == Counter(n for n, _ in trace("last")) == once
    cut_short = Counter(n for n, pid in trace("held") if pid == victim.pid)
    assert cut_short.total() >= 40 and Counter(n for n, _ in trace("held")) == once + cut_short


async def test_a_frozen_worker_cannot_write_over_its_successor(start, far, store):
    frozen, app = start(), far("line")
    run = asyncio.create_task(app.invoke(1, thread_id="t"))
    await until(lambda: trace("held"))
    frozen.send_signal(signal.SIGSTOP)
    successor = start()
    Path("gate").unlink()
    assert await run == (4, successor.pid)
    log = store.read("t")
    frozen.send_signal(signal.SIGCONT)
    successor.terminate()
    await until(lambda: successor.poll() is not None)
    assert await app.invoke(2) == (6, frozen.pid)  # so it is awake, and has tried its write
    assert store.read("t") == log
    assert trace("last") == [("1", successor.pid), ("2", frozen.pid)]


async def test_sigterm_hands_the_runs_on_without_waiting_for_a_timeout(start, far, client, queue):
    leaving = start()
    runs = asyncio.create_task(far("line").batch(range(5)))
    await until(lambda: len(trace("held")) == 5)
    successor = start()
    await until(lambda: "serving line, review" in successor.log.read_text())
    leaving.terminate()
    await until(lambda: len(trace("held")) == 10)
    mine = [run async for run in client.list_workflows(f"TaskQueue = '{queue}'")]
    for run in mine:
        [retried] = (
            await client.get_workflow_handle(run.id).describe()
        ).raw_description.pending_activities
        assert not retried.last_failure.HasField("timeout_failure_info")
    Path("gate").unlink()
    assert await runs == [(2 * (n + 1), successor.pid) for n in range(5)]
    assert mine and len(trace("first")) == 5
    assert (leaving.wait(), leaving.log.read_text().splitlines()[1:]) == (0, [])


async def test_a_paused_run_outlives_all_workers(start, far):
    workers, app = [start(), start()], far("review")
    with pytest.raises(Interrupted) as paused:
        await app.invoke("owls", thread_id="t")
    assert paused.value.interrupts[0].payload.text == "About owls"
    for process in workers:
        process.kill()
    start()
    assert await app.invoke(Resume(True), thread_id="t") == "About owls"
    assert len(trace("write")) == 1


def test_the_command_says_what_keeps_it_from_serving(dsn, postgres):
    def run(dsn, *more):
        environment = {**os.environ, "EDGEWISE_POSTGRES": dsn}
        done = subprocess.run([*COMMAND, *more], env=environment, capture_output=True, text=True)
        assert postgres.password not in done.stderr and "Traceback" not in done.stderr
        return f"{done.returncode} {done.stderr}"

    nowhere = f"127.0.0.1:{free_port()}"
    assert run(dsn, "--address", nowhere).startswith(
        f"1 error: FLEET_UNAVAILABLE: Temporal at {nowhere}"
    )
    assert "does not exist" in run(f"{dsn}x", "--address", nowhere)
    assert "set EDGEWISE_POSTGRES" in run("", "--address", nowhere)
    assert run(dsn, f"{FILE}:line", "--address", nowhere).startswith(
        "2 error: two graphs are named"
    )
