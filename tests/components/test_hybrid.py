import math
import shutil
from pathlib import Path

import anyio
import psycopg
import pytest

from edgewise.components import (
    Document,
    PostgresIndex,
    RetrieverOptions,
    SearchError,
    Splitter,
    SqliteIndex,
    fuse_ranks,
    load_documents,
)
from edgewise.compose import Workflow

# hybrid-v2.db holds these, as format 2 wrote them. It must always open, so never write it again.
STORED = Path(__file__).with_name("hybrid-v2.db")
SAMPLES = [
    Document(id="pets", text="A kitten sleeps.", metadata={"tenant": "a"}),
    Document(id="bills", text="The invoice is late.", metadata={"tenant": "b"}),
    Document(id="zh", text="我们明天去北京开会", metadata={"tenant": "b"}),
]


class Toy:
    """A scripted embedder that knows two topics, and records what it embeds."""

    def __init__(self, model="toy", padding=0):
        self.model, self.padding, self.seen = model, padding, []

    async def invoke(self, texts):
        self.seen += texts
        topics = [("cat", "kitten"), ("invoice", "money")]
        return [
            [sum(word in text for word in topic) for topic in topics] + [0.1] + [0] * self.padding
            for text in texts
        ]


@pytest.fixture(params=["fresh", "stored", "postgres"])
def index(request, tmp_path):
    stored = request.param == "stored"
    if request.param == "postgres":
        opened = PostgresIndex(request.getfixturevalue("dsn"), Toy())
    else:
        opened = SqliteIndex(shutil.copy(STORED, tmp_path) if stored else ":memory:", Toy())
    with opened:
        assert opened.sync.add(SAMPLES) == (0 if stored else 3)
        yield opened


def found(index, query, top_k=1, **options):
    results = index.retriever(top_k).sync.invoke(query, options=[RetrieverOptions(**options)])
    return [document.id for document in results]


async def test_words_and_meaning_both_count(index):
    assert [found(index, query) for query in ["cat", "money", "北京", "late"]] == [
        ["pets"],
        ["bills"],
        ["zh"],
        ["bills"],
    ]
    best, *others = await index.retriever().invoke("kitten")
    assert (best, len(others)) == (SAMPLES[0].model_copy(update={"score": 2 / 61}), 2)


def test_any_text_is_a_safe_query(index):
    for query in ['"unbalanced', "a AND", "NEAR(", "c++", "*", "\0", "\ud800", "x " * 9000]:
        assert len(found(index, query)) == 1
        assert found(index, f"invoice {query}") == ["bills"]
    assert found(index, "") == found(index, " \n") == []


def test_a_filter_applies_before_the_best_are_chosen(index):
    index.sync.add(Document(text=f"cat {n}", metadata={"tenant": "c"}) for n in range(150))
    assert found(index, "cat", 9, filter={"tenant": "b"}) == ["zh", "bills"]
    assert found(index, "cat", filter={"tenant": "nobody"}) == []
    assert len(found(index, "money", 200)) == 153


def test_a_search_sees_every_write(open_index):
    with open_index(Toy()) as one, open_index(Toy()) as two:
        for writer in [one, two]:
            assert found(one, "cat") == []
            writer.sync.add(SAMPLES)
            assert found(one, "cat") == ["pets"]
            writer.sync.delete([sample.id for sample in SAMPLES])


def test_indexing_a_folder_again_embeds_only_new_text_and_drops_old_passages(open_index, tmp_path):
    folder = tmp_path / "notes"
    folder.mkdir()
    (folder / "other.md").write_text("Other file.")

    def index_again(*paragraphs, **how):
        (folder / "a.md").write_text("\n\n".join(paragraphs))
        with open_index(toy := Toy()) as index:
            index.sync.add(Splitter(12).sync.invoke(load_documents(folder)), **how)
            embedded = list(toy.seen)
            return embedded, sorted(d.text for d in index.retriever(99).sync.invoke("one two"))

    everything = ["Other file.", "Part one.", "Part three.", "Part two."]
    assert index_again("Part one.", "Part two.", "Part three.")[1] == everything
    assert index_again("Part one.", "Part two.", "Part three.") == ([], everything)
    assert index_again("Preface.", "Part three.") == (
        ["Preface."],
        ["Other file.", "Part three.", "Preface."],
    )
    (folder / "other.md").unlink()
    assert index_again("Part three.", prune=True) == ([], ["Part three."])


@pytest.mark.parametrize("order", [list, reversed])
def test_a_documents_passages_may_arrive_one_by_one(open_index, order):
    passages = Splitter(4).sync.invoke([Document(id=id, text="cat " * 12) for id in ["d", "d#1"]])
    with open_index() as index:
        for passage in order(passages):
            index.sync.add([passage])
        assert len(found(index, "cat", 99)) == 24


def test_prune_keeps_to_its_filter(index):
    index.sync.add(SAMPLES[2:], prune={"tenant": "b"})
    assert found(index, "cat", 9) == ["pets", "zh"]
    with pytest.raises(ValueError, match="prune is True, or a filter"):
        index.sync.add([], prune={})


def test_an_index_refuses_another_embedder_and_is_left_alone(open_index, contents):
    with open_index(Toy()) as index:
        index.sync.add(SAMPLES)
    before = contents()
    for other, said in [(Toy("new"), "the embedder 'new'"), (None, "no embedder")]:
        with pytest.raises(SearchError, match=f"'toy', and opened with {said}: open it with"):
            open_index(other)
    with open_index(Toy(padding=1)) as wider:
        for use in [lambda: found(wider, "cat"), lambda: wider.sync.add([Document(text="new")])]:
            with pytest.raises(SearchError, match=r"vectors of 3 numbers.*gave 4"):
                use()
    assert contents() == before


def test_the_first_passage_decides_the_embedder(open_index):
    with open_index(Toy()) as hybrid, open_index() as words:
        words.sync.add(SAMPLES)
        with pytest.raises(SearchError, match="was made with no embedder"):
            hybrid.sync.add(SAMPLES)
        words.sync.add([], prune=True)
        assert hybrid.sync.add(SAMPLES) == 3


def test_wide_vectors_are_searched_and_reused(open_index):
    with open_index(toy := Toy(padding=3069)) as index:
        index.sync.add(SAMPLES)
        index.sync.add([Document(id="moved", text=SAMPLES[1].text)])
        assert toy.seen == [sample.text for sample in SAMPLES]
        assert found(index, "money", 4) == ["bills", "moved", "zh", "pets"]


@pytest.mark.parametrize("given", [[[1]], [[1], [1, 2]], [[1], [math.nan]], [[], []], None])
async def test_a_faulty_embedder_is_named(open_index, given):
    class Faulty(Toy):
        async def invoke(self, texts):
            return given

    with (
        pytest.raises(SearchError, match="'toy' did not give 2 usable vectors"),
        open_index(Faulty()) as index,
    ):
        await index.add(SAMPLES[:2])
    with pytest.raises(TypeError, match="an embedder has a `model` name"):
        open_index("owner/model")


async def test_a_cancelled_add_changes_nothing(open_index, contents):
    class Stuck(Toy):
        async def invoke(self, texts):
            scope.cancel()
            await anyio.sleep_forever()

    with open_index(Toy()) as index:
        index.sync.add(SAMPLES)
    before = contents()
    with open_index(Stuck()) as index, anyio.CancelScope() as scope:
        await index.add([Document(text="new")], prune=True)
    assert scope.cancelled_caught
    assert contents() == before


async def test_fuse_ranks_is_a_node_from_several_rankings_to_one(index):
    a, b, c = SAMPLES
    assert [(d.id, d.score) for d in fuse_ranks([[a, a, b], [c, b], []])] == [
        ("bills", 2 / 62),
        ("pets", 1 / 61),
        ("zh", 1 / 61),
    ]
    flow = Workflow[str, list[Document]]()
    searches = {
        f"top{k}": flow.add_node(f"top{k}", index.retriever(k), input=flow.start) for k in (1, 2)
    }
    flow.set_output(flow.add_node("fuse", fuse_ranks, input=searches))
    assert [d.score for d in await flow.compile().invoke("cat")] == [2 / 61, 1 / 62]


def test_a_database_in_format_1_still_opens(dsn):
    with psycopg.connect(dsn) as db:
        db.execute(STORED.with_name("postgres-v1.sql").read_bytes())
    with PostgresIndex(dsn, toy := Toy()) as index:
        assert (found(index, "cat", 1), found(index, "北京", 1)) == (["pets"], ["zh"])
        toy.seen.clear()
        assert (index.sync.add(SAMPLES), toy.seen) == (0, [])
        assert index.sync.delete(filter={"tenant": "b"}) == 2
