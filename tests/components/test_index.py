import math
import random
import shutil
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import anyio
import pytest

from edgewise.components import Document, PostgresIndex, RetrieverOptions, SearchError, SqliteIndex
from edgewise.compose import Chain, at

# index-v2.db holds these, as format 2 wrote them. It must always open, so never write it again.
STORED = Path(__file__).with_name("index-v2.db")
SAMPLES = [
    Document(id="cats", text="Cats are sleeping in the café.", metadata={"tenant": "a", "n": 1}),
    Document(id="dogs", text="Dogs chase cats, cats, cats.", metadata={"tenant": "b", "n": True}),
    Document(id="code", text="c++ and WHO", metadata={"title": "Manual", "tags": ["x", "y"]}),
    Document(id="zh", text="我们明天去北京开会"),
    Document(id="ja", text="猫はコーヒーを飲みません。iPhoneです"),
    Document(id="ko", text="서울은 한국의 수도입니다"),
    Document(id="hi", text="यह किताब अच्छी है"),
]


@pytest.fixture(params=["fresh", "stored", "postgres"])
def index(request, tmp_path):
    if request.param == "stored":
        opened = SqliteIndex(shutil.copy(STORED, tmp_path))
    else:
        fresh = request.param == "fresh"
        opened = SqliteIndex() if fresh else PostgresIndex(request.getfixturevalue("dsn"))
        opened.sync.add(SAMPLES)
    with opened:
        yield opened


def found(index, query, **options):
    results = index.retriever().sync.invoke(query, options=[RetrieverOptions(**options)])
    return [document.id for document in results]


async def test_results_are_whole_documents_best_first(index):
    best, other = await index.retriever().invoke("cat")
    assert best.score > other.score > 0
    assert best.model_copy(update={"score": None}) == SAMPLES[1]
    assert await index.retriever(top_k=1).invoke("cat") == [best]


@pytest.mark.parametrize(
    "query, id",
    [
        ("Where do they sleep?", "cats"),
        ("CAFE", "cats"),
        ("cafe\u0301", "cats"),
        ("ｄｏｇｓ🤖", "dogs"),
        ("manual", "code"),
        ("c++", "code"),
        ("who", "code"),
        ("is the WHO here", "code"),
        ("北京", "zh"),
        ("去哪里开会？", "zh"),
        ("猫", "ja"),
        ("猫がいる", "ja"),
        ("ｺｰﾋｰ", "ja"),
        ("iphone", "ja"),
        ("서울에서", "ko"),
        ("किताब", "hi"),
    ],
)
def test_a_word_finds_its_passage(index, query, id):
    assert found(index, query) == [id]


@pytest.mark.parametrize(
    "query",
    ['"unbalanced', "NEAR(", "*", "", " ", "terms:x1", "^-", "\0", "\ud800", "南京", "';--"],
)
def test_syntax_in_a_query_is_only_text(index, query):
    assert found(index, query) == []
    assert found(index, f"{query} dogs") == ["dogs"]


def test_any_text_is_a_safe_query(index):
    rng = random.Random(0)
    assert found(index, "a AND") == ["code"]
    assert found(index, "dogs " + " ".join(f"w{n}" for n in range(3000))) == ["dogs"]
    for _ in range(100):
        noise = "".join(chr(rng.randrange(rng.choice([128, 0x4000, 0x110000]))) for _ in range(20))
        assert "dogs" in found(index, f"dogs {noise}")


async def test_add_replaces_by_id_and_skips_what_is_unchanged(index):
    assert await index.add(SAMPLES) == 0
    assert await index.add([Document(id="dogs", text="Wolves howl.")]) == 1
    assert (found(index, "chase"), found(index, "howl")) == ([], ["dogs"])
    assert found(index, "howl", filter={"tenant": "b"}) == []


async def test_documents_without_ids_differ_by_text_and_metadata(index):
    copies = [Document(text="twin", metadata={"tenant": tenant}) for tenant in "aab"]
    assert await index.add(copies) == 2


async def test_odd_documents_come_back_whole(index):
    long = random.Random(0).randbytes(9000).hex()
    about = {"k\0": "v\0\ud800", "nan": math.nan, "big": 1e22, "long": long}
    odd = Document(id=f"\0{long}", text=f"nul\0byte \\x00 'quote' {long}", metadata=about)
    assert [await index.add([odd, Document(text="")]) for _ in range(2)] == [2, 0]
    for query in ["byte", "quotes", long]:
        [back] = await index.retriever().invoke(query)
        assert (back.id, back.text) == (odd.id, odd.text)
        assert repr(sorted(back.metadata.items())) == repr(sorted(about.items()))
    assert found(index, "byte cats", filter=about) == [odd.id]
    assert await index.delete(odd.id) == 1


def test_any_word_matches_and_a_rare_one_counts_most(index):
    index.sync.add(Document(id=str(n), text="common common filler") for n in range(9))
    index.sync.add([Document(id="rare", text="rare filler filler")])
    assert found(index, "common rare absent", top_k=3) == ["rare", "0", "1"]


async def test_delete_by_ids_or_filter(index):
    assert await index.delete(["zh", "unknown"]) == 1
    assert await index.delete("ko") == 1
    assert await index.delete([]) == await index.delete(["cats"], filter={"tenant": "b"}) == 0
    assert await index.delete(filter={"tenant": "b"}) == 1
    assert found(index, "cats 北京 서울") == ["cats"]
    with pytest.raises(ValueError, match="needs ids, or a filter"):
        await index.delete(filter={})


@pytest.mark.parametrize(
    "filter, ids",
    [
        ({"tenant": "a"}, ["cats"]),
        ({"tenant": ["a", "b"]}, ["cats", "dogs"]),
        ({"tenant": ["a", *range(70_000)]}, ["cats"]),
        ({"tenant": []}, []),
        ({"tenant": None}, []),
        ({"tenant": "a", "n": 2}, []),
        ({"n": 1.0}, ["cats"]),
        ({"n": True}, ["dogs"]),
        ({"n": "1"}, []),
        ({"tags": "y"}, ["code"]),
        ({"tenant": "' OR 1 --"}, []),
    ],
)
def test_filters(index, filter, ids):
    assert sorted(found(index, "cats manual", filter=filter)) == ids


@pytest.mark.parametrize("key", ["' OR 1 --", "tenant\0", "\ud800"])
def test_an_odd_key_is_only_a_key_that_no_document_has(index, key):
    with pytest.raises(SearchError, match="the run filters on"):
        found(index, "cats", filter={key: "a"})


async def test_a_narrower_option_never_lifts_a_filter(index):
    app = Chain[str]().then(index.retriever(require_filter="tenant"), name="search").compile()
    tenant = RetrieverOptions(filter={"tenant": "a"}, top_k=5)
    narrower = at(("search",), RetrieverOptions(filter={"tenant": ["a", "b"]}, top_k=1))
    [result] = await app.invoke("cats", options=[tenant, narrower])
    assert result.id == "cats"
    for options in [[], [RetrieverOptions(filter={})]]:
        with pytest.raises(SearchError, match="requires a filter"):
            await app.invoke("cats", options=options)


@pytest.mark.parametrize("required", ["tenant", ["n", "tenant"]])
async def test_each_required_key_must_be_in_the_filter(index, required):
    search = index.retriever(require_filter=required)
    other, tenant = RetrieverOptions(filter={"n": 1}), RetrieverOptions(filter={"tenant": "a"})
    with pytest.raises(SearchError, match="requires a filter on 'tenant': pass"):
        await search.invoke("cats", options=[other])
    assert [each.id for each in await search.invoke("cats", options=[other, tenant])] == ["cats"]


@pytest.mark.parametrize("required", [True, None, "", [], ["tenant", 1], {"tenant": "a"}])
def test_require_filter_must_name_keys(required):
    with SqliteIndex() as index, pytest.raises(TypeError, match='require_filter="tenant"'):
        index.retriever(require_filter=required)


def test_wrong_options_are_refused(index):
    with pytest.raises(ValueError, match="top_k"):
        index.retriever(top_k=-1)
    with pytest.raises(TypeError, match="the filter on 'n'"):
        RetrieverOptions(filter={"n": {"$gt": 1}})


@pytest.mark.parametrize(
    "fields, said",
    [
        ({"text": "x", "metadata": {"on": date.min}}, "'on'.*date"),
        ({"text": "\ud800"}, "surrogate"),
    ],
)
def test_a_document_that_cannot_be_stored_adds_nothing(index, fields, said):
    with pytest.raises(SearchError, match=said):
        index.sync.add([Document(text="newcomer"), Document(**fields)])
    assert found(index, "newcomer") == []


async def test_two_indexes_and_many_tasks_share_their_documents(open_index):
    with open_index() as one, open_index() as two:
        async with anyio.create_task_group() as group:
            for n in range(20):
                group.start_soon([one, two][n % 2].add, [Document(text=f"note {n}")])
                group.start_soon(one.retriever().invoke, "note")
    with pytest.raises(SearchError, match="is closed"):
        await one.retriever().invoke("note")
    with open_index() as again:
        assert len(await again.retriever(top_k=99).invoke("note")) == 20


def test_a_reader_can_write_after_another_has_written_much(open_index):
    with open_index() as one, open_index() as two:
        for n in range(30):
            one.sync.add([Document(text=f"note {n}")])
            if not n:
                two.retriever().sync.invoke("note")
        assert two.sync.add([Document(text="last")]) == 1


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(statement)


def overwrite_a_page(path):
    data = bytearray(STORED.read_bytes())
    data[4096:8192] = b"\xff" * 4096
    path.write_bytes(data)


@pytest.mark.parametrize(
    "prepare, said",
    [
        (lambda path: path.write_text("my notes\n" * 50), "is not an edgewise index"),
        (lambda path: path.write_text("x"), "is not an edgewise index"),
        (lambda path: execute(path, "CREATE TABLE mine (x)"), "is not an edgewise index"),
        (lambda path: execute(shutil.copy(STORED, path), "PRAGMA user_version=4"), "has format 4"),
        (lambda path: path.write_bytes(STORED.read_bytes()[:9000]), "is damaged"),
        (overwrite_a_page, "is damaged"),
    ],
)
def test_a_foreign_damaged_or_newer_file_is_named_and_left_alone(tmp_path, prepare, said):
    path = tmp_path / "some.db"
    prepare(path)
    before = path.read_bytes()
    with pytest.raises(SearchError, match=f"some.db {said}"), SqliteIndex(path) as index:
        index.sync.add([Document(text="new")])
    assert path.read_bytes() == before


def test_a_folder_is_no_index(tmp_path):
    with pytest.raises(SearchError, match="cannot use the index"):
        SqliteIndex(tmp_path)
