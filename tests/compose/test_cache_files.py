"""The file that holds a cache."""

import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from edgewise.compose import Cache, Chain, RunError
from edgewise.compose.checkpoint import SqliteCheckpointer

SAMPLE = Path(__file__).with_name("cache-v1.db")
RUNS = []

PROGRAM = """
import sys
from pydantic import BaseModel
from edgewise.compose import Cache, Chain

class Answer(BaseModel):
    tags: set[str]

def make(bound):
    def tag(word: str) -> Answer:
        print("ran")
        return Answer(tags={word, *bound} if word not in {"x", "y", "z"} else set())
    return tag

app = Chain[str](name="g").then(make({"a", "b", "c"}), cache=Cache(path=sys.argv[1])).compile()
for word in sys.argv[2]:
    assert app.sync.invoke(word) == Answer(tags={word, "a", "b", "c"})
"""


def shout(word: str) -> tuple[str, bytes]:
    RUNS.append(word)
    return word.upper(), word.encode()


def ran(cache, words, name="g"):
    """The words for which the node had to run."""
    RUNS.clear()
    app = Chain[str](name=name).then(shout, cache=cache).compile()
    for word in words:
        assert app.sync.invoke(word) == (word.upper(), word.encode())
    return "".join(RUNS)


def execute(path, *statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(*statement).fetchall()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "cache.db"


def test_processes_share_entries_whatever_their_hash_seed_and_line_numbers(tmp_path, path):
    def start(seed, words):
        script = tmp_path / f"program{seed}.py"
        script.write_text("\n" * seed + PROGRAM)
        env = os.environ | {"PYTHONHASHSEED": str(seed)}
        return subprocess.Popen([sys.executable, script, path, words], env=env, stdout=-1)

    writers = [start(1, "defghi"), start(2, "jklmno")]
    assert [writer.communicate()[0].count(b"ran") for writer in writers] == [6, 6]
    reader = start(3, "defghijklmnop")
    assert reader.communicate()[0].count(b"ran") == 1
    assert [process.returncode for process in (*writers, reader)] == [0, 0, 0]


@pytest.mark.parametrize("on_disk", [False, True])
def test_each_node_loses_its_least_recently_used_entry(path, on_disk):
    cache = Cache(size=2, path=path if on_disk else None)
    assert ran(cache, "z", "other") == "z"
    assert ran(cache, "abacab") == "abcb"
    assert ran(cache, "z", "other") == ""


@pytest.mark.parametrize("on_disk", [False, True])
def test_entries_expire(path, on_disk, monkeypatch):
    cache, now = Cache(ttl=100, path=path if on_disk else None), time.time()
    for later, expected in (0, "a"), (99, ""), (101, "a"):
        monkeypatch.setattr(time, "time", lambda later=later: now + later)
        assert ran(cache, "a") == expected


def test_a_shorter_ttl_holds_for_older_entries_and_expired_ones_are_erased(path, monkeypatch):
    ran(Cache(path=path), "a")
    ran(Cache(path=path, ttl=10), ["confidential"])
    later = time.time() + 60
    monkeypatch.setattr(time, "time", lambda: later)
    assert ran(Cache(path=path, ttl=10), "a") == "a"
    assert b"CONFIDENTIAL" not in path.read_bytes()


def test_the_file_is_private_and_deleting_it_clears_the_cache(path):
    cache = Cache(path=path)
    assert ran(cache, "aa") == "a"
    assert [each.stat().st_mode & 0o077 for each in (path, path.parent)] == [0, 0]
    path.unlink()
    assert ran(cache, "aa") == "a"


@pytest.mark.parametrize(
    "damage", ["'{'", "NULL", "x'ff'", "7", "replace(entry, '\"A\"', '\"B\"')"]
)
def test_an_entry_that_no_longer_decodes_is_a_miss(path, damage):
    ran(Cache(path=path), "a")
    execute(path, f"UPDATE entries SET entry = {damage}")
    assert ran(Cache(path=path), "aa") == "a"


def newer(path):
    shutil.copy(SAMPLE, path)
    execute(path, "PRAGMA user_version = 2")


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("x"),
        lambda path: path.write_text("notes\n" * 1000),
        lambda path: execute(path, "CREATE TABLE entries (x)"),
        lambda path: SqliteCheckpointer(path).close(),
        newer,
    ],
)
def test_another_file_is_refused_untouched(tmp_path, make):
    make(path := tmp_path / "other")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    with pytest.raises(RunError, match=r"not an edgewise cache|newer edgewise"):
        ran(Cache(path=path), "a")
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


def test_a_file_of_format_1_is_still_read(tmp_path, path):
    ran(Cache(path=path), "a")
    [key] = execute(path, "SELECT node, call FROM entries")
    old = shutil.copy(SAMPLE, tmp_path)
    # A key holds bytecode, so the sample's own is good for only one version of Python.
    execute(old, "UPDATE entries SET node = ?, call = ?", key)
    assert ran(Cache(path=old), "ab") == "b"
