"""Index files that earlier versions wrote. They must always open, so never write them again."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from edgewise.components import Document, RetrieverOptions, SearchError, SqliteIndex

HERE = Path(__file__).parent
# german-v2.db holds these, and the text of a third document that was removed but not erased.
# german-v3.db holds them too, with language="german" and the prefixes of `Toy`.
SAMPLES = [
    Document(
        id="haus",
        text="Die Häuser stehen am Fluss.",
        metadata={"year": 2021, "tags": ["bau", "stadt"]},
    ),
    Document(
        id="katze",
        text="Die Katzen schlafen: kitten.",
        metadata={"year": 2019, "tags": ["tier"], "headings": ["Tiere"]},
    ),
]


class Toy:
    model, query_prefix, passage_prefix = "toy", "q: ", "p: "

    def __init__(self):
        self.seen = []

    async def invoke(self, texts):
        self.seen += texts
        topics = [("cat", "kitten"), ("invoice", "money")]
        return [[sum(word in text for word in topic) for topic in topics] + [0.1] for text in texts]


@pytest.fixture
def german(tmp_path):
    return Path(shutil.copy(HERE / "german-v2.db", tmp_path))


@pytest.fixture
def plain(tmp_path):
    return Path(shutil.copy(HERE / "index-v2.db", tmp_path))


def found(index, query, **filter):
    results = index.retriever(1).sync.invoke(query, options=[RetrieverOptions(filter=filter)])
    return [document.id for document in results]


def ask(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


async def test_format_2_is_migrated_without_embedding_and_never_gets_prefixes(german):
    SqliteIndex(german, toy := Toy(), language="german").close()
    assert (toy.seen, ask(german, "PRAGMA user_version")) == ([], [(3,)])
    with SqliteIndex(german, toy) as index:
        assert await index.list() == SAMPLES
        assert await index.count({"tags": "stadt", "year": {"gte": 2020}}) == 1
        [best] = await index.retriever(1).invoke("Haus")
        assert (best.id, best.score) == ("haus", 2 / 61)  # It is first by words and by meaning.
        assert [await index.add(SAMPLES) for _ in range(2)] == [0, 0]
    assert toy.seen == ["Haus", f"Tiere\n{SAMPLES[1].text}"]


def test_a_wrong_embedder_migrates_nothing(german):
    before = german.read_bytes()
    with pytest.raises(SearchError, match="was made with the embedder 'toy'"):
        SqliteIndex(german)
    assert (german.read_bytes(), list(german.parent.iterdir())) == (before, [german])


def test_an_erasure_that_was_pending_is_still_done(german):
    ask(german, "CREATE TABLE unerased (number INTEGER PRIMARY KEY)")
    ask(german, "INSERT INTO unerased VALUES (NULL)")
    with SqliteIndex(german, Toy()) as index:
        assert ask(german, "SELECT count(*) FROM unerased") == [(1,)]
        index.sync.delete("absent")
    assert b"zq7qz" not in german.read_bytes()
    assert ask(german, "PRAGMA freelist_count") == [(0,)]


OPEN = """
import os, sqlite3, sys
from edgewise.components import SqliteIndex

class Killed(sqlite3.Connection):
    def execute(self, sql, *values):
        if sql.startswith("INSERT INTO words") and values[0][0] == 5:
            os.kill(os.getpid(), 9)
        return super().execute(sql, *values)

if sys.argv[2] == "killed":
    connect = sqlite3.connect
    sqlite3.connect = lambda *args, **more: connect(*args, **more, factory=Killed)
print(flush=True)
sys.stdin.read()
with SqliteIndex(sys.argv[1]) as index:
    assert {d.id for d in index.retriever().sync.invoke("cats 서울")} == {"ko", "dogs", "cats"}
"""


def open_at_once(path, *fates):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    children = [subprocess.Popen([sys.executable, "-c", OPEN, path, f], **pipes) for f in fates]
    for child in children:
        with child.stdout:
            child.stdout.readline()
    for child in children:
        child.stdin.close()
    return [child.wait() for child in children]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_migration_changes_nothing_and_two_processes_may_try_again(plain):
    assert open_at_once(plain, "killed") == [-signal.SIGKILL]
    assert ask(plain, "PRAGMA user_version") == [(2,)]
    assert ask(plain, "SELECT count(*) FROM words") == [(7,)]
    assert open_at_once(plain, "lives", "lives") == [0, 0]
    assert ask(plain, "SELECT count(*) FROM words") == [(7,)]


def test_a_read_only_file_in_format_2_is_searched_and_follows_its_owner(german, monkeypatch):
    before, connect = german.read_bytes(), sqlite3.connect

    def read_only(name, **settings):
        """Permissions would not bind a test that runs as root."""
        return connect(f"{name.partition('?')[0]}?mode=ro", **settings)

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", read_only)
        index = SqliteIndex(german, Toy())
        assert (found(index, "schlafen"), found(index, "cat")) == (["katze"], ["katze"])
        with pytest.raises(SearchError, match="readonly"):
            index.sync.delete("haus")
    assert german.read_bytes() == before
    with index:
        ask(german, "UPDATE passages SET text = 'Hunde' WHERE id = 'katze'")
        assert found(index, "Hunde") == ["katze"]
        with SqliteIndex(german, Toy()) as owner:
            owner.sync.add([Document(id="new", text="Vögel")])
        assert found(index, "Vögel") == ["new"]


async def test_format_3_opens_with_its_language_and_prefixes(tmp_path):
    with SqliteIndex(shutil.copy(HERE / "german-v3.db", tmp_path), toy := Toy()) as index:
        assert (await index.list(), await index.add(SAMPLES)) == (SAMPLES, 0)
        [best] = await index.retriever(1).invoke("Haus")
        assert (best.id, best.score, toy.seen) == ("haus", 2 / 61, ["q: Haus"])
