"""Runs on one SQLite file share commits, and each still hears only of its own write."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import anyio
import pytest

from edgewise.compose import Chain, Resume, RunError
from edgewise.compose.checkpoint import SqliteCheckpointer, ThreadRow

NAMES = [f"t{number}" for number in range(12)]


class Disk:
    """Counts the commits of a store, and can stall one of them or refuse the later ones."""

    def __init__(self):
        self.commits = 0
        self.is_full = False
        self.stalled, self.free = threading.Event(), threading.Event()
        self.free.set()

    def commit(self):
        self.commits += 1
        if not self.free.is_set():
            self.stalled.set()
            assert self.free.wait(30)
        elif self.is_full:
            raise sqlite3.OperationalError("database or disk is full")


@pytest.fixture
def disk(monkeypatch):
    disk, connect = Disk(), sqlite3.connect

    class Watched(sqlite3.Connection):
        def __exit__(self, kind, error, trace):
            if not kind and self.total_changes > getattr(self, "seen", 0):
                try:
                    disk.commit()
                except sqlite3.Error:
                    self.rollback()
                    raise
                finally:
                    self.seen = self.total_changes
            return super().__exit__(kind, error, trace)

    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connect(*a, factory=Watched, **k))
    return disk


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def store(path, disk):
    with SqliteCheckpointer(path) as opened:
        yield opened


def append(store, name, entry):
    store.append(name, "me", entry, ThreadRow(name, "graph", "running", 0, 0))


def begin(store):
    for name in ["slow", *NAMES]:
        store.claim(name, "me")
        append(store, name, "first")


def append_together(store, disk):
    """Write to every thread while another commit is stalled. Return the errors by thread."""
    disk.free.clear()
    with ThreadPoolExecutor(len(NAMES) + 1) as pool:
        slow = pool.submit(append, store, "slow", "second")
        assert disk.stalled.wait(30)
        disk.commits = 0
        writes = {name: pool.submit(append, store, name, "second") for name in NAMES}
        threading.Event().wait(0.3)
        early = [name for name, write in writes.items() if write.done()]
        disk.free.set()
    assert (early, slow.exception()) == ([], None)
    return {name: write.exception() for name, write in writes.items() if write.exception()}


def stored(path):
    with SqliteCheckpointer(path) as fresh:
        return {name: fresh.read(name) for name in NAMES}


def test_writes_that_wait_together_share_a_commit(store, disk, path):
    begin(store)
    assert append_together(store, disk) == {}
    assert disk.commits <= len(NAMES) // 2
    assert stored(path) == {name: ["first", "second"] for name in NAMES}


@pytest.mark.parametrize("damaged", [NAMES[0], NAMES[5], NAMES[-1]])
def test_a_write_that_fails_costs_the_others_nothing(store, disk, path, damaged):
    begin(store)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        label = "UPDATE labels SET text = 'changed' WHERE name = ?"
        assert db.execute(label, (damaged.encode(),)).rowcount == 1
    errors = append_together(store, disk)
    assert {name: error.code for name, error in errors.items()} == {damaged: "CORRUPT_CHECKPOINT"}
    assert stored(path) == {name: ["first", "second"] for name in NAMES} | {damaged: ["first"]}


def test_a_commit_that_fails_acknowledges_no_write(store, disk, path):
    begin(store)
    disk.is_full = True
    errors = append_together(store, disk)
    assert [errors[name].code for name in NAMES] == ["CHECKPOINT_FAILED"] * len(NAMES)
    disk.is_full = False
    for name in NAMES:
        append(store, name, "third")
    assert stored(path) == {name: ["first", "third"] for name in NAMES}


async def test_runs_that_are_cancelled_or_fail_leave_the_others_whole(store, disk, path):
    arrived, go, outputs, calls = [], anyio.Event(), {}, []
    cancelled, failing = NAMES[::3], NAMES[1::3]

    async def meet(name: str) -> str:
        arrived.append(name)
        if len(arrived) == len(NAMES):
            disk.free.clear()
            go.set()
        await go.wait()
        return name

    async def shout(name: str) -> str:
        calls.append(name)
        if name in failing:
            raise RunError("BAD_OPTION", "it fails")
        return name.upper()

    chain, scopes = Chain[str]().then(meet).then(shout), {n: anyio.CancelScope() for n in NAMES}
    app = chain.compile(checkpointer=store)

    async def run(name):
        with scopes[name], suppress(RunError):
            outputs[name] = await app.invoke(name, thread_id=name)

    async with anyio.create_task_group() as tasks:
        for name in NAMES:
            tasks.start_soon(run, name)
        assert await anyio.to_thread.run_sync(disk.stalled.wait, 30)
        await anyio.sleep(0.1)
        for name in cancelled:
            scopes[name].cancel()
        await anyio.sleep(0.1)
        too_early = calls.copy()
        disk.free.set()
    assert too_early == []
    assert {name: outputs[name] for name in NAMES[2::3]} == {n: n.upper() for n in NAMES[2::3]}

    failing.clear()
    with SqliteCheckpointer(path) as fresh:
        app = chain.compile(checkpointer=fresh)
        for name in NAMES:
            if name not in outputs:
                await app.invoke(Resume(), thread_id=name)
            assert (await app.threads.get(name)).output == name.upper()
    assert sorted(arrived) == sorted(NAMES)
