"""Where stores and indexes put their files, who can read them, and what a deletion leaves."""

import os
import random
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from edgewise.components import Document, SearchError, SqliteIndex
from edgewise.compose import Chain, RunError
from edgewise.compose.checkpoint import FileCheckpointer, SqliteCheckpointer, ThreadRow

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
every_kind = pytest.mark.parametrize("kind", [SqliteCheckpointer, FileCheckpointer, SqliteIndex])


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    umask = os.umask(0o022)
    yield
    os.umask(umask)


def write(store):
    if isinstance(store, SqliteIndex):
        store.sync.add([Document(text="note")])
    else:
        store.claim("t", "me")
        store.append("t", "me", "note", ThreadRow("t", "graph", "running", 0, 0))
        store.request_stop("t", "pause")


@every_kind
def test_new_files_and_folders_are_private(kind):
    with kind("new/folder/store") as store:
        write(store)
        modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in Path().rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


@pytest.mark.parametrize("kind", [SqliteCheckpointer, SqliteIndex])
def test_permissions_that_the_user_chose_stay(kind):
    Path("shared").mkdir(0o750)
    Path("shared/store").touch(0o640)
    with kind("shared/store") as store:
        write(store)
    assert [os.stat(path).st_mode & 0o777 for path in ("shared", "shared/store")] == [0o750, 0o640]


@every_kind
@pytest.mark.parametrize("exists", [False, True])
def test_git_ignores_the_edgewise_folder(kind, exists):
    subprocess.run(["git", "init", "-q"], check=True)
    if exists:
        Path(".edgewise").mkdir()
    with kind(".edgewise/store") as store:
        write(store)
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""


@every_kind
def test_a_tilde_is_the_home_folder(kind):
    kind("~/store").close()
    assert (os.listdir(), Path("home/store").exists()) == (["home"], True)


@every_kind
def test_a_store_in_a_folder_named_tilde_is_not_passed_over(kind):
    kind("./~/store").close()
    with pytest.raises(ValueError, match=r'move it there, or give \w+ "\./~/store"'):
        kind("~/store")


@every_kind
@pytest.mark.parametrize(
    "given, said",
    [
        ("postgresql://app:hunter2@db/app", "use Postgres"),
        (Path("postgres://app:hunter2@db/app"), "use Postgres"),
        (" postgresql+psycopg://app:hunter2@db/app", "use Postgres"),
        ("app:hunter2@db/app", "use Postgres"),
        ("user=app password = hunter2", "use Postgres"),
        ("sqlite:///runs.db", "takes a path"),
        ("$HOME/store", "cannot expand"),
        ("~no-such-user/store", "cannot expand"),
    ],
)
def test_what_is_not_a_path_is_refused(kind, given, said):
    with pytest.raises(ValueError, match=said) as caught:
        kind(given)
    assert "hunter2" not in str(caught.value)
    assert os.listdir() == []


@every_kind
@pytest.mark.parametrize("name", ["user=7/store", "ann@example.com/store", "12:30.db", "./$a"])
def test_an_unusual_path_is_still_a_path(kind, name):
    kind(name).close()
    assert Path(name).exists()


def secret(number):
    """A word whose first letter is its own, since FTS5 stores shared beginnings only once."""
    return f"{chr(0x4E00 + number)} {number}zq{number}qz "


def on_disk():
    """The numbers of the secrets in the files. Another process reads, so that our locks hold."""
    data = subprocess.check_output(["cat", *os.listdir()])
    return {int(number) for number in re.findall(rb"zq(\d+)qz", data)}


def test_no_deleted_thread_leaves_its_text_metadata_or_id():
    """Mixed threads and sizes make SQLite move rows, which leaves copies of them."""
    rng, numbers = random.Random(0), list(range(150))
    name, rows = "zq{}qz".format, {}
    with SqliteCheckpointer("runs.db") as store:
        for number in numbers + rng.choices(numbers, k=1350):
            id = name(number)
            entry, note = (id * rng.choice([1, 3, 10, 30, 200]) for _ in range(2))
            metadata = rows[id].metadata if id in rows and rng.random() < 0.5 else {id: note}
            status = rng.choice(["running", "cancelled"])
            rows[id] = ThreadRow(id, "graph", status, number, rng.randrange(2**40), metadata)
            store.claim(id, "me")
            store.append(id, "me", entry, rows[id])
            store.request_stop(id, "pause")
        rng.shuffle(numbers)
        size = os.path.getsize("runs.db")
        while numbers:
            store.delete(name(numbers.pop()), "me")
            assert on_disk() == set(numbers)
            assert store.threads() == sorted(map(name, numbers))
    assert os.path.getsize("runs.db") < size


async def echo(text: str) -> str:
    return text


async def test_a_deletion_says_if_a_reader_keeps_the_text(monkeypatch):
    monkeypatch.setattr("edgewise.compose.waiting.PATIENCE_SECONDS", 0.1)
    with SqliteCheckpointer("runs.db") as store, closing(sqlite3.connect("runs.db")) as reader:
        app = Chain[str]().then(echo).compile(checkpointer=store)
        await app.invoke(secret(1), thread_id="t")
        reader.executescript("BEGIN; SELECT * FROM heads")
        assert await app.invoke(secret(2)) == secret(2)
        with pytest.raises(RunError, match=r"text is still in .*delete the thread again"):
            await app.threads.delete("t")
        reader.rollback()
        await app.threads.delete("t")
        assert on_disk() == set()
        await app.invoke(secret(3))
        assert on_disk() == set()


def test_a_file_in_format_1_keeps_its_other_threads():
    shutil.copy(Path(__file__).parent / "samples/sqlite-v1.db", "runs.db")
    with SqliteCheckpointer("runs.db") as store:
        entries = store.read("paused")
        store.claim("chat/é", "me")
        store.delete("chat/é", "me")
        assert b"A reply that is long" not in subprocess.check_output(["cat", *os.listdir()])
        assert (store.threads(), store.read("paused")) == (["paused"], entries)


def document(number, times=1):
    return Document(id=str(number), text=secret(number) * times, metadata={"k": secret(number)})


@pytest.mark.parametrize("how", ["delete", "blocking delete", "prune", "replace"])
async def test_no_removed_document_leaves_text(how):
    rng, numbers = random.Random(1), list(range(20))
    with SqliteIndex("index.db") as index:
        for number in numbers:
            await index.add([document(number, rng.choice([1, 10, 200]))])
        rng.shuffle(numbers)
        while numbers:
            number = numbers.pop()
            if how == "delete":
                await index.delete(str(number))
            elif how == "blocking delete":
                index.sync.delete(filter={"k": secret(number)})
            elif how == "prune":
                await index.add([], prune={"k": secret(number)})
            else:
                await index.add([Document(id=str(number), text="redacted")])
            assert on_disk() == set(numbers)


def test_the_next_write_erases_what_a_failed_one_left(monkeypatch):
    class Full(sqlite3.Connection):
        def execute(self, sql, *values):
            if sql == "VACUUM":
                raise sqlite3.OperationalError("database or disk is full")
            return super().execute(sql, *values)

    with monkeypatch.context() as patch:
        connect = sqlite3.connect
        patch.setattr(
            sqlite3, "connect", lambda *args, **more: connect(*args, **more, factory=Full)
        )
        with SqliteIndex("index.db") as index:
            index.sync.add([document(1, 5000), document(2)])
            with pytest.raises(SearchError, match=r"the change was made.*disk is full"):
                index.sync.delete("1")
    size = os.path.getsize("index.db")
    with SqliteIndex("index.db") as index:
        assert index.sync.delete("1") == 0
    assert (on_disk(), os.path.getsize("index.db") < size) == ({2}, True)


def test_a_removal_says_if_a_reader_keeps_the_text_in_the_index(monkeypatch):
    monkeypatch.setattr("edgewise.compose.waiting.PATIENCE_SECONDS", 0.1)
    with SqliteIndex("index.db") as index, closing(sqlite3.connect("index.db")) as reader:
        index.sync.add([document(1), document(2)])
        reader.executescript("BEGIN; SELECT * FROM passages")
        with pytest.raises(SearchError, match=r"the change was made.*still in use"):
            index.sync.delete("1")
        reader.rollback()
        assert (index.sync.delete("1"), on_disk()) == (0, {2})


def test_the_last_index_to_close_leaves_one_plain_file():
    with SqliteIndex("index.db") as reader:
        with SqliteIndex("index.db") as writer:
            writer.sync.add([document(1)])
            assert reader.retriever().sync.invoke(secret(1))
        assert "index.db-wal" in os.listdir()
    with closing(sqlite3.connect("index.db")) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("delete",)
    assert os.listdir() == ["index.db"]
