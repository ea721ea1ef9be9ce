"""What is particular to `PostgresIndex`. The tests of the index and of hybrid search run it too."""

import itertools
import math
import operator
import random
import string
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from edgewise.components import Document, PostgresIndex, RetrieverOptions, SearchError
from servers import running


class Angles:
    """Embeds a text that ends in a number as that many thousandths of a radian."""

    model = "angles"

    def __init__(self, width=2):
        self.padding = [0] * (width - 2)

    async def invoke(self, texts):
        angles = [int(text.split()[-1]) / 1000 for text in texts]
        return [[math.cos(angle), math.sin(angle), *self.padding] for angle in angles]


def execute(dsn, statement):
    with psycopg.connect(dsn, autocommit=True) as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else None


def found(index, query, top_k=5, **options):
    results = index.retriever(top_k).sync.invoke(query, options=[RetrieverOptions(**options)])
    return [document.id for document in results]


def notes(*texts):
    return [Document(id=text, text=text) for text in texts]


async def test_scores_are_bm25_of_what_the_index_now_holds(dsn):
    with PostgresIndex(dsn) as index:
        await index.add([Document(id="a", text="an old and long text"), *notes("gone", "hen")])
        await index.add([Document(id="a", text="fox foxes hen", metadata={"n": 1})])
        await index.delete("gone")
        options = [RetrieverOptions(filter={"n": 1})]
        [hit] = await index.retriever().invoke("fox hen", options=options)
    damping = 1.2 * (0.25 + 0.75 * 3 / 2)
    fox, hen = math.log(2) * 2 * 2.2 / (2 + damping), math.log(1.2) * 2.2 / (1 + damping)
    assert hit.score == pytest.approx(fox + hen)


def test_a_text_past_the_limits_of_a_tsvector_is_found_or_refused(dsn):
    def words(count):
        return " ".join(f"w{n:06}x" for n in range(count))

    with PostgresIndex(dsn) as index:
        index.sync.add([Document(id="long", text=f"{'again ' * 20_000} {words(80_000)} finale")])
        assert found(index, "finale") == found(index, "again") == ["long"]
        with pytest.raises(SearchError, match=r"'huge' has 81,000 different words.*Splitter"):
            index.sync.add([*notes("newcomer"), Document(id="huge", text=words(81_000))])
        assert found(index, "newcomer") == []


def test_a_filter_finds_the_farthest_of_many_vectors(dsn):
    with PostgresIndex(dsn, Angles()) as index:
        index.sync.add(
            Document(id=str(n), text=str(n), metadata={"far": n >= 1497}) for n in range(1, 1500)
        )
        execute(dsn, "ANALYZE")
        assert found(index, "0", filter={"far": True}) == ["1497", "1498", "1499"]
        assert len(found(index, "0", 2000)) == 1499


def test_vectors_may_be_as_wide_as_pgvector_allows(dsn):
    with PostgresIndex(dsn, Angles(16_001)) as index, pytest.raises(SearchError, match="16,000"):
        index.sync.add(notes("1"))
    with PostgresIndex(dsn, Angles(16_000)) as index:
        index.sync.add(notes("100", "900"))
        assert found(index, "800") == ["900", "100"]


def test_each_name_is_an_index_of_its_own(dsn):
    names = ["default", "Default", 'a"; DROP TABLE b; --', "%s %(name)s {passes}", "é" * 22 + "x"]
    with ExitStack() as stack:
        indexes = [stack.enter_context(PostgresIndex(dsn, Angles(), name=name)) for name in names]
        for n, index in enumerate(indexes):
            index.sync.add([Document(id=str(n), text="note 1", metadata={"k": 1})], prune=True)
        for n, index in enumerate(indexes):
            assert found(index, "note 2", filter={"k": 1}) == [str(n)]


@pytest.mark.parametrize("name", ["", "é" * 23, "a\0b", "\ud800", None])
def test_a_name_that_postgres_would_not_keep_is_refused(dsn, name):
    with pytest.raises(ValueError, match="printable text of 1 to 45 bytes"):
        PostgresIndex(dsn, name=name)


def test_only_an_embedder_needs_pgvector(dsn):
    # Only a superuser may create the extension, so this user fares as on a server without it.
    user = conninfo_to_dict(dsn)["dbname"]
    execute(dsn, f"CREATE USER {user} PASSWORD 'sesame'; GRANT ALL ON SCHEMA public TO {user}")
    plain = make_conninfo(dsn, user=user, password="sesame")
    with PostgresIndex(plain) as index:
        index.sync.add(notes("fox"))
        assert found(index, "fox") == ["fox"]
    with pytest.raises(SearchError, match=r"install pgvector.*CREATE EXTENSION vector"):
        PostgresIndex(plain, Angles(), name="hybrid")
    execute(dsn, "CREATE SCHEMA aside; CREATE EXTENSION vector SCHEMA aside")
    execute(dsn, f"GRANT USAGE ON SCHEMA aside TO {user}")
    with PostgresIndex(plain, Angles(), name="hybrid") as index:
        index.sync.add(notes("100", "900"))
        assert found(index, "800") == ["900", "100"]


def test_a_newer_format_is_refused_and_left_alone(dsn):
    with PostgresIndex(dsn) as index:
        index.sync.add(notes("fox"))
    execute(dsn, "UPDATE edgewise_search SET version = 3")
    dump = "SELECT schema_to_xml('public', true, false, '')"
    before = execute(dsn, dump)
    for name in ["default", "other"]:
        with pytest.raises(SearchError, match=r"has format 3.*upgrade edgewise"):
            PostgresIndex(dsn, name=name)
    assert execute(dsn, dump) == before


def test_a_database_that_will_not_do_is_named(dsn):
    latin = f"{conninfo_to_dict(dsn)['dbname']}_latin"
    execute(dsn, f"CREATE DATABASE {latin} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    with pytest.raises(SearchError, match="has the encoding LATIN1"):
        PostgresIndex(make_conninfo(dsn, dbname=latin))
    with pytest.raises(SearchError, match="password authentication failed") as caught:
        PostgresIndex(make_conninfo(dsn, password="sesame"))
    assert "sesame" not in str(caught.value)
    execute(dsn, "CREATE TABLE edgewise_default_passages (mine text)")
    with pytest.raises(SearchError, match='"edgewise_default_passages" already exists'):
        PostgresIndex(dsn)


def test_eight_may_open_an_empty_database_together(dsn):
    def use(n):
        with PostgresIndex(dsn, Angles(), name=str(n % 2)) as index:
            return index.sync.add(notes(str(n), "100"))

    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(use, range(8))) == 8 + 2


WRITER = """
import sys
from edgewise.components import Document, PostgresIndex

dsn, me = sys.argv[1:]
print(flush=True)
sys.stdin.read()
with PostgresIndex(dsn) as index:
    for turn in range(10):
        shared = [Document(id=f"shared{n}", text=f"note {me}x{turn}") for n in range(10)]
        own = Document(id=f"{me}-{turn}", text="note own")
        index.sync.add([own, *shared[:: 1 if int(me) % 2 else -1]])
    index.sync.delete(f"{me}-0")
"""


def test_processes_may_write_the_same_documents_together(dsn):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as stack:
        commands = [[sys.executable, "-c", WRITER, dsn, n] for n in range(3)]
        writers = [stack.enter_context(running(command, **pipes)) for command in commands]
        for writer in writers:
            writer.stdout.readline()
        for writer in writers:
            writer.stdin.close()
        assert [writer.wait() for writer in writers] == [0, 0, 0]
    with PostgresIndex(dsn) as index:
        hits = index.retriever(99).sync.invoke("note")
    assert len(hits) == 10 + 3 * 9
    assert len({hit.text for hit in hits if hit.id.startswith("shared")}) == 1
    assert hits[0].score == pytest.approx(math.log(1 + 0.5 / 37.5))  # the totals are exact


def test_an_index_outlasts_its_connections(dsn):
    cut = """
        SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
        WHERE datname = current_database() AND application_name = 'edgewise'"""
    with PostgresIndex(dsn) as index:
        assert execute(dsn, cut)
        assert index.sync.add(notes("fox")) == 1
        assert execute(dsn, cut)
        assert found(index, "fox") == ["fox"]


def test_the_driver_is_imported_on_use():
    script = """
import sys
sys.modules["psycopg"] = None
from edgewise.components import PostgresIndex
PostgresIndex("")"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (
        "PostgresIndex needs the module 'psycopg': run pip install \".[postgres]\"" in done.stderr
    )


def test_ranges_are_exact_for_any_number_and_text(dsn):
    numbers = [-math.inf, -(10**400), -0.1, 0, 5e-324, 0.1, 2.0**53, 2**53 + 1, 7**4700, math.inf]
    long = "".join(random.Random(0).choices(string.ascii_letters, k=9000))  # it does not compress
    cut = [long[:255], long[:256], long[:257], long, f"{long}\0", f"{long}a"]
    texts = ["", "\0", "1", "B", "a", "a\0", "é", "\ud800", "\uffff", "😀", *cut]
    tests = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
    with PostgresIndex(dsn) as index:
        values = [*numbers, *texts, True, None, math.nan]
        index.sync.add(
            Document(id=str(n), text="x", metadata={"k": v}) for n, v in enumerate(values)
        )
        for kind in (numbers, texts):
            for bound, (name, test) in itertools.product(kind, tests.items()):
                listed = index.sync.list({"k": {name: bound}})
                assert [d.metadata["k"] for d in listed] == [v for v in kind if test(v, bound)]
