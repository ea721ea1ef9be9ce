"""The approximate search of a large `PostgresIndex`. Most tests lower the size that is large."""

import random
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from edgewise.components import Document, PostgresIndex, RetrieverOptions
from servers.postgres import pgbouncer, sql, wait_until

HNSW = "SELECT indexdef FROM pg_indexes WHERE indexdef LIKE '%USING hnsw%'"


class Scattered:
    """Gives a text a random direction in four dimensions, by its first word."""

    model = "scattered"

    def __init__(self, width=4):
        self.padding = [0] * (width - 4)

    async def invoke(self, texts):
        sources = [random.Random(text.split()[0]) for text in texts]
        return [[source.gauss(0, 1) for _ in range(4)] + self.padding for source in sources]


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr("edgewise.components.retrieval.postgres_vectors.EXACT_UP_TO", 120)


def numbered(*span):
    return [Document(id=str(n), text=str(n), metadata={"n": n, "odd": n % 2}) for n in range(*span)]


def found(index, top_k=10, **filter):
    options = [RetrieverOptions(filter=filter)]
    return [hit.id for hit in index.retriever(top_k).sync.invoke("query", options=options)]


def hnsw_scans(dsn):
    """A connection reports its scans as it ends."""
    others = """
        SELECT 1 FROM pg_stat_activity
        WHERE datname = current_database() AND application_name = 'edgewise'"""
    wait_until(lambda: not sql(dsn, others))
    scans = "SELECT sum(idx_scan) FROM pg_stat_user_indexes WHERE indexrelname LIKE '%hnsw%'"
    return sql(dsn, scans)[0][0]


def test_hnsw_starts_past_the_stated_size(dsn):
    with PostgresIndex(dsn, Scattered()) as index:
        index.sync.add(Document(text=str(n)) for n in range(20_000))
        assert not sql(dsn, HNSW)
        index.sync.add([Document(text="more")])
        assert len(found(index)) == 10
    assert hnsw_scans(dsn) == 1


def test_exact_neither_builds_nor_uses_it(dsn, small):
    with PostgresIndex(dsn, Scattered(), exact=True) as exact:
        exact.sync.add(numbered(300))
        assert not sql(dsn, HNSW)
        with PostgresIndex(dsn, Scattered()) as index:
            index.sync.add([])
        assert len(found(exact)) == len(found(exact, odd=1)) == 10
    assert hnsw_scans(dsn) == 0


@pytest.mark.parametrize(
    ("top_k", "filter", "scans"),
    [
        (10, {}, 1),
        (10, {"odd": 1}, 1),
        (10, {"odd": {"ne": 1}, "n": {"gte": 700}}, 1),
        (10, {"n": {"lt": 120}}, 0),
        (1000, {}, 1),
        (1000, {"odd": 1}, 1),
        (1001, {}, 0),
    ],
)
def test_it_finds_what_the_exact_scan_finds(dsn, small, top_k, filter, scans):
    with (
        PostgresIndex(dsn, Scattered()) as index,
        PostgresIndex(dsn, Scattered(), exact=True) as all,
    ):
        index.sync.add(numbered(1100))
        hits, best = found(index, top_k, **filter), found(all, top_k, **filter)
    assert len(hits) == len(best)
    assert hits[:10] == best[:10]
    assert hnsw_scans(dsn) == scans


def test_deleted_rows_and_equal_vectors_leave_enough_results(dsn, small):
    # The server gives up a scan after so many rows, by default 20,000.
    sql(dsn, f"ALTER DATABASE {conninfo_to_dict(dsn)['dbname']} SET hnsw.max_scan_tuples = 1")
    with PostgresIndex(dsn, Scattered()) as index:
        index.sync.add(numbered(1500))
        index.sync.delete(filter={"n": {"gte": 130}})
        assert len(found(index, 125)) == 125
    with PostgresIndex(dsn, Scattered(), name="equal") as index:
        index.sync.add(Document(text=f"same {n}") for n in range(1000))
        assert len(found(index, 1000)) == 1000
    assert hnsw_scans(dsn) == 2


def test_an_emptied_index_takes_any_other_width(dsn, small):
    name = "%s {passes} " + "é" * 16
    sql(dsn, "CREATE SCHEMA aside; CREATE EXTENSION vector SCHEMA aside")
    with psycopg.connect(dsn) as reader:  # its snapshot keeps the deleted rows
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        for width in [4, 2000, 2001, 4000, 4001, 4]:
            with PostgresIndex(dsn, Scattered(width), name=name) as index:
                index.sync.add([*numbered(120), Document(id="twin", text="query")])
                assert found(index)[0] == "twin"
                index.sync.add([], prune=True)
    assert sorted("halfvec" in made for (made,) in sql(dsn, HNSW)) == [False, False, True, True]
    assert hnsw_scans(dsn) == 5


def test_an_old_pgvector_stays_exact(dsn, small):
    sql(dsn, "CREATE EXTENSION vector")
    sql(dsn, "UPDATE pg_extension SET extversion = '0.7.4' WHERE extname = 'vector'")
    with PostgresIndex(dsn, Scattered()) as index:
        index.sync.add(numbered(130))
        assert len(found(index)) == 10
    assert not sql(dsn, HNSW)


def test_searches_go_on_during_a_build_behind_pgbouncer(dsn, small):
    hold_builds = """
        CREATE FUNCTION hold() RETURNS event_trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); END';
        CREATE EVENT TRIGGER hold ON ddl_command_end EXECUTE FUNCTION hold()"""
    held = """
        SELECT 1 FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event = 'advisory' AND state = 'active'"""
    with pgbouncer(dsn) as pooled, PostgresIndex(pooled, Scattered()) as index:
        sql(dsn, hold_builds)
        with ThreadPoolExecutor(1) as threads, psycopg.connect(dsn) as holder:
            holder.execute("SELECT pg_advisory_xact_lock(1)")
            adding = threads.submit(index.sync.add, numbered(300))
            wait_until(lambda: sql(dsn, held))
            during = found(index)
        assert adding.result() == 300
        assert sql(dsn, HNSW)
        assert len(during) == 10
        assert found(index) == during


def test_a_role_that_may_not_build_it_still_adds(dsn, small, caplog):
    PostgresIndex(dsn, Scattered()).close()
    user = conninfo_to_dict(dsn)["dbname"]
    sql(dsn, f"CREATE USER {user} PASSWORD 'sesame'")
    sql(dsn, f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {user}")
    with PostgresIndex(make_conninfo(dsn, user=user, password="sesame"), Scattered()) as index:
        assert index.sync.add(numbered(130)) == index.sync.add(numbered(130, 260)) == 130
        assert len(found(index)) == 10
    assert caplog.text.count("got no HNSW") == 1
