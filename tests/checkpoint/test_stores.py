"""The stores: their shared rules, ownership among real processes, damage and failing disks."""

import os
import random
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress

import pytest

from edgewise.compose import RunError
from edgewise.compose.checkpoint import (
    Checkpointer,
    FileCheckpointer,
    MemoryCheckpointer,
    SqliteCheckpointer,
    ThreadQuery,
    ThreadRow,
    check_checkpointer,
)

ENTRIES = [f"entry-{number}" for number in range(5)]
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX processes")


@pytest.fixture(params=[SqliteCheckpointer, FileCheckpointer])
def kind(request):
    return request.param


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new ?#% folder" / "store"


@pytest.fixture
def spawn(kind, path):
    """Start a process that runs `code`, in which `open_store()` opens the test's store."""
    children = []

    def start(code):
        head = (
            f"import os, sys\nfrom edgewise.compose.checkpoint import {kind.__name__} as Store\n"
            "from edgewise.compose import RunError\nopen_store = lambda: Store(sys.argv[1])\n"
            "from edgewise.compose.checkpoint import ThreadRow\n"
            "row = lambda time=0: ThreadRow('t', 'graph', 'running', 0, time)\n"
        )
        command = [sys.executable, "-B", "-u", "-c", head + code, str(path)]
        pipe = subprocess.PIPE
        children.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()


def hear(child):
    return child.stdout.readline().strip()


def tell(child):
    print(file=child.stdin, flush=True)


def row_after(number, thread="t"):
    """The row that `fill` has left once it has written this entry."""
    return ThreadRow(thread, "graph", "paused", 7, 8 + number // 3, {"user": "ann"})


def fill(kind, path, entries=ENTRIES, thread="t"):
    with kind(path) as store:
        assert store.claim(thread, "me")
        for number, entry in enumerate(entries):
            store.append(thread, "me", entry, None if number % 3 else row_after(number, thread))


def read(kind, path, start=0):
    with kind(path) as store:
        return store.read("t", start)


def snapshot(folder):
    files = [file for file in folder.rglob("*") if file.is_file()]
    return {file: file.read_bytes() for file in files if not file.name.endswith("-shm")}


@contextmanager
def raises(code, match=""):
    with pytest.raises(RunError, match=f"^{code}: .*{match}"):
        yield


def refused(kind, path, cause):
    before = snapshot(path.parent)
    with raises("CORRUPT_CHECKPOINT", f"{path.name}.*{cause}"):
        read(kind, path)
    assert snapshot(path.parent) == before


def test_memory_conforms():
    store = MemoryCheckpointer()
    assert isinstance(store, Checkpointer)
    check_checkpointer(lambda: store)


def test_disk_stores_conform_and_other_threads_are_left_alone(kind, path):
    fill(kind, path)
    check_checkpointer(lambda: kind(path))
    with kind(str(path)) as store:
        assert (store.threads(), store.read("t")) == (["t"], ENTRIES)


@pytest.mark.parametrize(
    ("method", "fault", "rule"),
    [
        ("claim", lambda real, t, o: real(t, o) or True, "one owner"),
        ("release", lambda real, t, o: None, "former owner cannot append"),
        ("release", lambda real, t, o: real(t, "a"), "until its owner releases"),
        ("is_claimed", lambda real, t: False, "a claim shows"),
        ("append", lambda real, t, o, *rest: real(t, "a", *rest), "another owner cannot append"),
        ("append", lambda real, t, o, entry, row: real(t, o, entry.strip(), row), "unchanged"),
        ("delete", lambda real, t, o: None, "cannot delete"),
        ("read", lambda real, t, start=0: real(t), "newest entry"),
        ("read", lambda real, t, start=0: real(t.lower(), start), "distinct logs"),
        ("read", lambda real, t, start=0: real(t.encode().decode(), start), "valid calls"),
        ("threads", lambda real: real()[::-1], "sorted"),
    ],
)
def test_a_broken_store_fails_the_suite(method, fault, rule):
    store = MemoryCheckpointer()
    real = getattr(store, method)
    setattr(store, method, lambda *args, **keywords: fault(real, *args, **keywords))
    with pytest.raises(AssertionError, match=rule):
        check_checkpointer(lambda: store)


def test_misuse_is_named(kind, path):
    for store in (kind(path), MemoryCheckpointer()):
        with store:
            store.claim("t", "me")
            for entry in ("a\nb", "é"):
                with pytest.raises(ValueError, match="one line of ASCII"):
                    store.append("t", "me", entry, row_after(0))
        with raises("CHECKPOINT_FAILED", "is closed"):
            store.read("t")
        store.release("t", "me")
        store.close()
    with pytest.raises(ValueError, match="MemoryCheckpointer"):
        SqliteCheckpointer(":memory:")


def test_any_id_stays_inside_the_folder(tmp_path):
    ids = ["../x", "A", "a", "x" * 1000, str(tmp_path / "x"), "..", "NUL", "\0"]
    for thread in ids:
        fill(FileCheckpointer, tmp_path / "store", thread=thread)
    assert os.listdir(tmp_path) == ["store"]
    assert FileCheckpointer(tmp_path / "store").threads() == sorted(ids)


def test_many_claims_need_no_threads_and_leave_nothing(kind, path):
    fill(kind, path)
    before, threads = snapshot(path.parent), threading.active_count()
    with kind(path) as store:
        assert all(store.claim(str(number), "me") for number in range(2000))
        assert threading.active_count() <= threads
    assert snapshot(path.parent) == before


def test_every_tail_of_a_long_log(kind, path):
    rng = random.Random(0)
    entries = [str(number) * rng.choice([0, 1, 300, 9000]) for number in range(60)]
    fill(kind, path, entries)
    for start in range(-1, 62):
        assert read(kind, path, start) == entries[start:]
    with kind(path) as store:
        assert store.row("t") == row_after(59)


def test_sqlite_is_compact(path):
    fill(SqliteCheckpointer, path, ["x" * 1400] * 200)
    assert sum(map(len, snapshot(path.parent).values())) < 340_000


WRITER = """
store = open_store()
assert store.claim("t", "child")
for number in range(len(store.read("t")), 10**9):
    store.append("t", "child", str(number).ljust(3000), row(number))
    print(number)
"""


def test_a_killed_writer_frees_its_thread_at_once_and_loses_nothing(kind, path, spawn):
    rng = random.Random(1)
    with kind(path) as store:
        for _ in range(3):
            child = spawn(WRITER)
            heard = [hear(child) for _ in range(rng.randint(1, 30))]
            assert store.is_claimed("t") and not store.claim("t", "me")
            child.kill()
            heard += child.communicate()[0].split()
            assert not store.is_claimed("t")
            numbers = [int(entry) for entry in store.read("t")]
            assert numbers == list(range(len(numbers))) and int(heard[-1]) in numbers
            assert store.row("t").updated_at == numbers[-1]


@posix
def test_a_frozen_owner_keeps_its_thread(kind, path, spawn):
    code = "s = open_store(); print(s.claim('t', 'c')); input(); s.append('t', 'c', 'x', row())"
    child = spawn(code)
    assert hear(child) == "True"
    child.send_signal(signal.SIGSTOP)
    with kind(path) as store:
        assert not store.claim("t", "me")
        child.send_signal(signal.SIGCONT)
        tell(child)
        assert (child.wait(), store.read("t")) == (0, ["x"])


@posix
def test_a_forked_child_does_not_inherit_claims(kind, path, spawn):
    code = "s = open_store(); s.claim('t', 'c')\nif not os.fork(): print(s.claim('t', 'c'))\n"
    parent = spawn(code + "sys.stdin.read()")
    assert hear(parent) == "False"
    parent.kill()
    parent.wait()
    fill(kind, path)


def test_processes_open_a_new_store_together_and_one_wins(spawn):
    code = "print(); input(); s = open_store(); print(s.claim('t', 'me')); input()"
    children = [spawn(code) for _ in range(6)]
    for step in (hear, tell):
        for child in children:
            step(child)
    assert sorted(map(hear, children)) == ["False"] * 5 + ["True"]


def test_asking_from_another_process_never_fails_a_claim(kind, path, spawn):
    hear(spawn("s = open_store(); print()\nwhile True: s.is_claimed('t')"))
    with kind(path) as store:
        for _ in range(1000):
            assert store.claim("t", "me")
            store.release("t", "me")


def test_closing_one_handle_keeps_the_claims_of_another(kind, path, spawn):
    with kind(path) as store:
        store.claim("t", "me")
        fill(kind, path, thread="other")
        assert hear(spawn("print(open_store().claim('t', 'child'))")) == "False"


@posix
def test_a_writer_that_lost_its_lock_cannot_write_over_its_successor(kind, path):
    with kind(path) as store:
        store.claim("t", "old")
        store.append("t", "old", "first", row_after(0))
        min(path.parent.rglob("*lock")).unlink()
        fill(kind, path, ["second"])
        with raises("THREAD_BUSY"):
            store.append("t", "old", "late", None)
        assert store.read("t") == ["first", "second"]


FULL_DISK = """
import resource
store = open_store()
store.claim("t", "child")
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (100_001, limits[1]))
try:
    store.append("t", "child", "x" * 200_000, row(1))
except RunError as error:
    print(error.code, len(store.read("t")))
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
store.append("t", "child", "after", row(2))
"""


@posix
@pytest.mark.parametrize("entries", [[], ENTRIES])
def test_a_full_disk_leaves_the_log_as_it_was(kind, path, spawn, entries):
    fill(kind, path, entries)
    child = spawn(FULL_DISK)
    assert (hear(child), child.wait()) == (f"CHECKPOINT_FAILED {len(entries)}", 0)
    assert read(kind, path) == [*entries, "after"]


def test_a_path_that_cannot_be_made(kind, path):
    path.parent.write_text("a file")
    with raises("CHECKPOINT_FAILED", "store"):
        kind(path)


@pytest.mark.parametrize("content", [b"x", b"notes\n" * 1024])
def test_a_foreign_file(kind, tmp_path, content):
    (tmp_path / "store").write_bytes(content)
    refused(kind, tmp_path / "store", "(not a|truncated)")


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_a_foreign_database(tmp_path, journal):
    (tmp_path / "live").mkdir()
    with closing(sqlite3.connect(tmp_path / "live/store")) as db:
        db.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE notes (text)")
        shutil.copytree(tmp_path / "live", tmp_path / "crashed")
    for folder in ("live", "crashed"):
        refused(SqliteCheckpointer, tmp_path / folder / "store", "not an edgewise")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("UPDATE entries SET entry = 'other' WHERE position = 2", "entry 2"),
        ("UPDATE entries SET entry = NULL WHERE position = 2", "entry 2"),
        ("UPDATE entries SET position = 9 WHERE position = 1", "entry 1"),
        ("DELETE FROM entries WHERE position = 0", "entry 0"),
        ("DELETE FROM entries WHERE position = 4", "4 entries, not 5"),
        ("DELETE FROM heads", "5 entries, not 0"),
        ("UPDATE heads SET length = 'x'", "length"),
        ("DROP TABLE entries", "damaged"),
        ("PRAGMA user_version = 3", "version 3 is newer"),
    ],
)
def test_a_changed_database(path, change, cause):
    fill(SqliteCheckpointer, path)
    with closing(sqlite3.connect(path)) as db:
        db.executescript(change)
    refused(SqliteCheckpointer, path, cause)


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE heads SET status = 'finished'",
        "UPDATE heads SET updated_at = NULL",
        "UPDATE heads SET label = 1",
        "UPDATE labels SET text = replace(text, 'ann', 'bob')",
        "UPDATE labels SET name = 'other'",
        "DELETE FROM labels",
        (b'"ann"', b'"bob"'),
        (b"#", b"?"),
    ],
    ids=str,
)
def test_a_changed_row_is_refused_and_can_be_deleted(path, change):
    kind = SqliteCheckpointer if isinstance(change, str) else FileCheckpointer
    other = ThreadRow("other", "another graph", "running", 1, 2)
    with kind(path) as store:
        store.claim("other", "me")
        store.append("other", "me", "entry", other)
        store.request_stop("other", "pause")
    fill(kind, path)
    if kind is SqliteCheckpointer:
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("PRAGMA secure_delete = ON")  # or some builds keep what this change removes
            db.execute(f"{change} WHERE key = ?", [row_after(0).position[1]])
    else:
        log = path / f"{row_after(0).position[1].hex()}.log"
        log.write_bytes(log.read_bytes().replace(*change))
    with kind(path) as store:
        store.request_stop("t", "cancel")
        assert ("other", "pause") in store.stop_requests()
        for call in lambda: store.row("t"), lambda: store.search(ThreadQuery("graph")):
            with raises("CORRUPT_CHECKPOINT", "the row of thread .* is changed"):
                call()
        store.claim("t", "me")
        store.delete("t", "me")
        assert (store.search(ThreadQuery("graph")), store.row("other")) == ([], other)
    assert not re.search(b'"ann"|"bob"', b"".join(snapshot(path.parent).values()))


def test_a_changed_index_gives_no_thread_of_another_user(path):
    fill(SqliteCheckpointer, path)
    query = ThreadQuery("graph", metadata={"user": "bob"})
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("INSERT INTO terms VALUES (?, ?, ?)", [*query.terms, *row_after(0).position])
    with SqliteCheckpointer(path) as store, raises("CORRUPT_CHECKPOINT", "index"):
        store.search(query)


def test_a_truncated_database(path):
    fill(SqliteCheckpointer, path, ["x" * 1300] * 9)
    whole = path.read_bytes()
    for size in [1, 50, *range(512, len(whole), 512), len(whole) - 1]:
        path.write_bytes(whole[:size])
        refused(SqliteCheckpointer, path, "(truncated|not an edgewise)")


def test_a_changed_byte_never_gives_a_wrong_result(kind, path):
    fill(kind, path)
    file = path if path.is_file() else next(path.glob("*.log"))
    whole = file.read_bytes()
    for index in (index for index, byte in enumerate(whole) if byte):
        file.write_bytes(whole[:index] + bytes([whole[index] ^ 0x81]) + whole[index + 1 :])
        with suppress(RunError):
            assert read(kind, path) == ENTRIES, index
        with suppress(RunError), kind(path) as store:
            assert store.row("t") == row_after(4), index


def test_a_write_torn_at_any_byte(path):
    fill(FileCheckpointer, path)
    log = next(path.glob("*.log"))
    whole = log.read_bytes()
    for size in range(len(whole)):
        log.write_bytes(whole[:size])
        kept = ENTRIES[: max(whole[:size].count(b"\n") - 1, 0)]
        assert FileCheckpointer(path).threads() == ["t"] * bool(kept)
        assert (read(FileCheckpointer, path), log.read_bytes()) == (kept, whole[:size])
        assert FileCheckpointer(path).row("t") == (row_after(len(kept) - 1) if kept else None)
        fill(FileCheckpointer, path, ["next"])
        assert read(FileCheckpointer, path) == [*kept, "next"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda lines: lines[:2] + lines[3:], "entry 1"),
        (lambda lines: [lines[0], *lines[:0:-1]], "entry 0"),
        (lambda lines: [*lines, lines[-1]], "entry 5"),
        (lambda lines: [*lines[:-1], lines[-1].upper()], "entry 4"),
        (lambda lines: [line.replace(b"\n", b"\r\n") for line in lines], "line endings"),
        (lambda lines: [b"edgewise-log 3 t\n", *lines[1:]], "version 3 is newer"),
        (lambda lines: [b"notes"], "not an edgewise"),
    ],
)
def test_a_changed_log(path, change, cause):
    fill(FileCheckpointer, path)
    log = next(path.glob("*.log"))
    damaged = b"".join(change(log.read_bytes().splitlines(keepends=True)))
    log.write_bytes(damaged)
    refused(FileCheckpointer, path, cause)
    with raises("CORRUPT_CHECKPOINT", cause):
        fill(FileCheckpointer, path)
    assert log.read_bytes() == damaged


@pytest.mark.parametrize(("name", "cause"), [("a.txt", "a.txt"), ("edgewise-3.lock", "newer")])
def test_a_foreign_or_newer_folder(path, name, cause):
    path.mkdir(parents=True)
    (path / ".DS_Store").touch()
    assert read(FileCheckpointer, path) == []
    (path / name).touch()
    refused(FileCheckpointer, path, cause)
