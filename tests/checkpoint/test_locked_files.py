"""A SQLite file that another program has locked: only its writers wait, and they can be cancelled.

Each lock is held until the test lets go of it, so a call that waited for it would fail.
"""

import asyncio
import sqlite3
import threading
from contextlib import closing, contextmanager
from functools import partial

import anyio
import pytest

from edgewise.components import Document, SearchError, SqliteIndex
from edgewise.compose import Chain, Context, Interrupted, Resume, Retry, RunError, task
from edgewise.compose.checkpoint import MemoryCheckpointer, SqliteCheckpointer, ThreadRow

STALLED = 10  # seconds; well short of the 30 for which a writer waits


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def store(path):
    with SqliteCheckpointer(path) as opened:
        yield opened


@pytest.fixture
def other(path):
    """Another program's connection."""
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as db:
        yield db


@contextmanager
def promptly():
    """Unlike `fail_after`, this also notices a wait that could not be cancelled."""
    deadline = anyio.current_time() + STALLED
    with anyio.fail_after(STALLED):
        yield
    assert anyio.current_time() < deadline


async def shout(text: str) -> str:
    return text.upper()


def shouting(store):
    return Chain[str]().then(shout).compile(checkpointer=store)


async def test_only_the_writers_of_a_locked_file_wait(store, other, path):
    app, names = shouting(store), [f"t{number}" for number in range(50)]
    await app.invoke("old", thread_id="old")
    other.execute("BEGIN IMMEDIATE")
    async with anyio.create_task_group() as tasks:
        for name in names:
            tasks.start_soon(partial(app.invoke, name, thread_id=name))
        await anyio.sleep(0.2)
        with promptly():
            assert (await app.threads.get("old")).output == "OLD"
            assert await app.threads.list() == ["old"]
            SqliteCheckpointer(path).close()
            for elsewhere in (MemoryCheckpointer(), SqliteCheckpointer(path.with_name("b.db"))):
                with elsewhere:
                    assert await shouting(elsewhere).invoke("b", thread_id="b") == "B"
        other.rollback()
    assert [(await app.threads.get(name)).output for name in names] == list(map(str.upper, names))


async def test_a_blocking_writer_does_not_hold_up_readers(store, other):
    store.claim("t", "me")
    other.execute("BEGIN IMMEDIATE")
    row = ThreadRow("t", "graph", "running", 0, 0)
    writer = threading.Thread(target=store.append, args=("t", "me", "entry", row))
    writer.start()
    await anyio.sleep(0.1)
    with promptly():
        assert (store.read("t"), store.is_claimed("t")) == ([], True)
        assert (store.row("t"), store.stop_requests()) == (None, set())
    other.rollback()
    writer.join()
    assert store.read("t") == ["entry"]


def locking(store, other, then):
    """A graph whose node locks the file on its first run, and `then` goes on in some way."""
    locked = anyio.Event()

    @task
    def charge() -> int:
        return 1

    async def node(text: str, ctx: Context) -> str:
        if not locked.is_set():
            other.execute("BEGIN IMMEDIATE")
            locked.set()
            if then == "waits":
                await anyio.sleep_forever()
            elif then == "fails":
                raise ValueError
            elif then == "pauses":
                ctx.interrupt("?")
        return text

    def plain(text: str) -> str:
        if not locked.is_set():
            other.execute("BEGIN IMMEDIATE")
            anyio.from_thread.run_sync(locked.set)
        return text * charge()

    chain = Chain[str]().then(shout).then(plain if then == "calls a task" else node)
    return chain.compile(checkpointer=store), locked


ENDINGS = ["returns", "waits", "fails", "pauses", "calls a task"]


@pytest.mark.parametrize("then", ENDINGS)
async def test_a_run_that_waits_for_the_lock_can_be_cancelled_and_resumed(store, other, then):
    app, locked = locking(store, other, then)
    with promptly():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(partial(app.invoke, "a", thread_id="t"))
            await locked.wait()
            await anyio.sleep(0.1)
            tasks.cancel_scope.cancel()
        assert (await app.threads.get("t")).status == "failed"
    other.rollback()
    assert await app.invoke(Resume(), thread_id="t") == "A"


@pytest.mark.parametrize("then", ENDINGS)
def test_asyncios_own_cancellation_which_comes_only_once(store, other, then):
    async def main():
        app, locked = locking(store, other, then)
        run = asyncio.ensure_future(app.invoke("a", thread_id="t"))
        await locked.wait()
        await asyncio.sleep(0.1)
        run.cancel()
        await asyncio.wait([run], timeout=STALLED)
        other.rollback()
        assert run.cancelled()
        assert await app.invoke(Resume(), thread_id="t") == "A"

    asyncio.run(main())


async def test_a_pause_is_reported_only_once_it_is_stored(store, other):
    app, locked = locking(store, other, "pauses")

    async def unlock():
        await locked.wait()
        await anyio.sleep(0.6)
        other.rollback()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(unlock)
        with pytest.raises(Interrupted):
            await app.invoke("a", thread_id="t")
        assert (await shouting(store).threads.list(), other.in_transaction) == (["t"], False)
    assert (await app.threads.get("t")).status == "paused"


async def test_a_write_that_a_timeout_cut_short_is_made_later(store, other):
    charges = []

    @task
    async def charge() -> int:
        charges.append(1)
        other.execute("BEGIN IMMEDIATE")
        return 7

    async def pay(text: str) -> int:
        other.rollback()
        return await charge()

    chain = Chain[str]().then(pay, timeout=0.3, retry=Retry(attempts=2))
    with promptly():
        assert await chain.compile(checkpointer=store).invoke("a", thread_id="t") == 7
    history = await chain.compile(checkpointer=store).threads.history("t")
    assert (history[-1].output, charges) == (7, [1])


async def test_a_store_that_wraps_sqlite_is_called_once_for_each_entry(store, other):
    class Mirrored(MemoryCheckpointer):
        def append(self, thread_id, owner, entry, row):
            super().append(thread_id, owner, entry, row)
            store.append(thread_id, "mirror", entry, row)

    store.claim("t", "mirror")
    other.execute("BEGIN IMMEDIATE")
    threading.Timer(0.2, other.rollback).start()
    await shouting(mirrored := Mirrored()).invoke("a", thread_id="t")
    assert mirrored.read("t") == store.read("t")


async def test_a_writer_gives_up_in_the_end_and_says_why(store, other, path, monkeypatch):
    monkeypatch.setattr("edgewise.compose.waiting.PATIENCE_SECONDS", 0.1)
    other.execute("BEGIN IMMEDIATE")
    with pytest.raises(RunError, match=r"CHECKPOINT_FAILED: .*runs\.db has been locked"):
        await shouting(store).invoke("a", thread_id="t")
    path = path.with_name("index.db")
    with SqliteIndex(path) as index, closing(sqlite3.connect(path)) as db:
        db.execute("BEGIN IMMEDIATE")
        with pytest.raises(SearchError, match=r"index\.db has been locked"):
            index.sync.delete("a")


def note(name):
    return [Document(id=name, text="note")]


async def found(index):
    return sorted(document.id for document in await index.retriever(top_k=99).invoke("note"))


@pytest.mark.parametrize("lock", ["BEGIN IMMEDIATE", "BEGIN; SELECT * FROM passages"])
async def test_an_index_is_searched_while_its_writers_wait(path, other, lock):
    names = [f"n{number:02}" for number in range(50 if "IMMEDIATE" in lock else 2)]
    with SqliteIndex(path) as index:
        await index.add(note("first"))
    with SqliteIndex(path) as index:
        other.executescript(lock)
        async with anyio.create_task_group() as tasks:
            for name in names:
                tasks.start_soon(index.add, note(name))
            await anyio.sleep(0.2)
            with promptly():
                assert await found(index) == ["first"]
                for write in (
                    partial(index.add, note("cancelled")),
                    partial(index.delete, "first"),
                ):
                    with anyio.move_on_after(0.1) as scope:
                        await write()
                    assert scope.cancelled_caught
            other.rollback()
        assert await found(index) == ["first", *names]


async def test_a_search_of_an_index_that_is_locked_against_readers_can_be_cancelled(path, other):
    with SqliteIndex(path) as index:
        await index.add(note("first"))
    with SqliteIndex(path) as index:
        other.execute("BEGIN EXCLUSIVE")
        with promptly(), anyio.move_on_after(0.1) as scope:
            await found(index)
        other.rollback()
        assert (scope.cancelled_caught, await found(index)) == (True, ["first"])


@pytest.mark.parametrize("during", ["INSERT INTO facts", "VACUUM"])
async def test_an_index_is_read_in_the_middle_of_a_write(path, monkeypatch, during):
    entered, gate, connect = threading.Event(), threading.Event(), sqlite3.connect

    def traced(*args, **settings):
        db, statement = connect(*args, **settings), [""]

        def stall():
            if statement[0].replace("OR IGNORE ", "").startswith(during):
                entered.set()
                gate.wait(2 * STALLED)

        db.set_trace_callback(lambda sql: statement.__setitem__(0, sql))
        db.set_progress_handler(stall, 1)
        return db

    with SqliteIndex(path) as index:
        await index.add(note("first") + note("second"))
    monkeypatch.setattr(sqlite3, "connect", traced)
    with SqliteIndex(path) as index, SqliteIndex(path) as another:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(index.add, [Document(id="second", text="note", metadata={"k": 1})])
            assert await anyio.to_thread.run_sync(entered.wait, STALLED)
            for number in range(50):  # More than there are worker threads.
                tasks.start_soon(index.delete, str(number))
            await anyio.sleep(0.1)
            with promptly():
                for reader in (index, another):
                    assert await found(reader) == ["first", "second"]
                    assert await reader.count({"k": 1}) == (during == "VACUUM")
            gate.set()
