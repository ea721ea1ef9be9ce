"""Databases of `PostgresIndex` that earlier releases wrote. The samples are never written again."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from edgewise.components import Document, PostgresIndex, SearchError
from servers.postgres import pgbouncer, sql, wait_until

SAMPLES = Path(__file__).with_name("samples")
EVERYTHING = "SELECT schema_to_xml('public', true, false, '')"
# Format 1 starts each write with this, and each search with the same but for the lock.
OLD_WRITE = """
    SELECT model, width, passages, length FROM edgewise_indexes WHERE name = 'house' FOR UPDATE"""
HOUSE = [
    Document(
        id="boiler",
        text="The boiler is serviced in March.",
        metadata={"year": 2019, "day": "2019-03-01"},
    ),
    Document(
        id="bins", text="Bins go out on Monday.", metadata={"year": 2023.5, "tags": ["a\0b", None]}
    ),
    Document(
        id="a\0b", text="Set max_steps in Łódź.", metadata={"title": "Limits", "day": "2024-01-31"}
    ),
]


class Topics:
    model = "topics"

    def __init__(self):
        self.seen = []

    async def invoke(self, texts):
        self.seen += texts
        return [
            ["boiler" in t or "heating" in t, "Bins" in t or "rubbish" in t, 0.1] for t in texts
        ]


def load(dsn, version):
    sql(dsn, (SAMPLES / f"postgres-indexes-v{version}.sql").read_bytes())


def ids(documents):
    return [document.id for document in documents]


@pytest.mark.parametrize("version", [1, 2])
async def test_every_index_of_a_sample_gives_its_documents_with_no_embedding(dsn, version):
    load(dsn, version)
    vectors = sql(dsn, "SELECT * FROM edgewise_house_vectors")
    with PostgresIndex(dsn, name="office") as office:
        assert ids(await office.retriever().invoke("door")) == ["keys"]
    with PostgresIndex(dsn, topics := Topics(), name="house") as house:
        assert await house.list() == HOUSE
        assert await house.add(HOUSE) == 0
        assert topics.seen == []
        assert ids(await house.retriever(1).invoke("rubbish")) == ["bins"]
        assert ids(await house.retriever(1).invoke("heating lodz max_steps")) == ["a\0b"]
        assert ids(await house.list({"year": {"gt": 2023}})) == ["bins"]
        assert ids(await house.list({"day": {"lt": "2020"}})) == ["boiler"]
        assert ids(await house.list({"tags": "a\0b"})) == ["bins"]
    assert sql(dsn, "SELECT * FROM edgewise_house_vectors") == vectors
    with PostgresIndex(dsn, name="empty", language="german") as empty:
        assert await empty.add(HOUSE) == 3


def test_a_migrated_index_holds_what_a_new_one_would(dsn):
    load(dsn, 1)
    with PostgresIndex(dsn, Topics(), name="new") as new:
        new.sync.add(HOUSE)
    for part in ["passages", "facts", "vectors"]:
        old, new = (set(sql(dsn, f"SELECT * FROM edgewise_{n}_{part}")) for n in ["house", "new"])
        assert old == new
    totals = "SELECT DISTINCT width, passages, length FROM edgewise_indexes WHERE width > 0"
    assert len(sql(dsn, totals)) == 1


async def test_migrated_vectors_are_searched_without_a_prefix(dsn):
    load(dsn, 1)
    topics = Topics()
    topics.query_prefix, topics.passage_prefix = "query: ", "passage: "
    for text in ["one", "two"]:
        with PostgresIndex(dsn, topics, name="house") as house:
            await house.add([Document(text=text)])
            await house.retriever().invoke("heating")
    assert topics.seen == ["one", "heating", "two", "heating"]


def test_a_language_is_given_only_to_the_index_that_is_opened(dsn):
    load(dsn, 1)
    PostgresIndex(dsn, name="office", language="german").close()
    PostgresIndex(dsn, Topics(), name="house", language="english").close()
    with pytest.raises(SearchError, match="made with language='german'"):
        PostgresIndex(dsn, name="office", language="english")


def test_a_migration_that_fails_changes_nothing(dsn):
    load(dsn, 1)
    words = "string_agg('w' || n + 1000000 || 'x', ' ')::bytea FROM generate_series(1, 90000) n"
    sql(dsn, f"UPDATE edgewise_office_passages SET text = (SELECT {words})")
    user = conninfo_to_dict(dsn)["dbname"]
    sql(dsn, f"CREATE USER {user} PASSWORD 'sesame'")
    sql(dsn, f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {user}")
    before = sql(dsn, EVERYTHING)
    with pytest.raises(SearchError, match="made with the embedder 'topics'"):
        PostgresIndex(dsn, name="house")
    with pytest.raises(SearchError, match=r"'office' cannot be migrated.*'keys'"):
        PostgresIndex(dsn, Topics(), name="house")
    with pytest.raises(SearchError, match="as the owner of their tables"):
        PostgresIndex(make_conninfo(dsn, user=user, password="sesame"), name="office")
    assert sql(dsn, EVERYTHING) == before


def test_those_who_migrate_together_wait_for_an_old_writer_and_then_shut_it_out(dsn):
    def count(_):
        with PostgresIndex(pooled, Topics(), name="house") as house:
            return house.sync.count({"year": {"gt": 0}})

    load(dsn, 1)
    waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = '%s'"
    with pgbouncer(dsn) as pooled, ThreadPoolExecutor(2) as threads, psycopg.connect(dsn) as old:
        old.execute(OLD_WRITE)
        counts = threads.map(count, range(2))
        wait_until(lambda: len(sql(dsn, waiting % old.info.dbname)) == 2)
        old.execute("UPDATE edgewise_house_passages SET metadata = '{\"year\": 1}'")
        old.commit()
        assert list(counts) == [3, 3]
        with pytest.raises(psycopg.errors.UndefinedColumn):
            old.execute(OLD_WRITE)
