import anyio
import pytest

from edgewise.components import Document, LocalReranker, ModelError, SearchError
from edgewise.compose import END, START, Chain, Graph, Workflow, passthrough
from servers import INSTALLED, need_onnxruntime, require

MODEL = INSTALLED / "reranker"
QUERY = "How many people live in Berlin?"
PEOPLE = Document(
    text="Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square "
    "kilometers.",
    metadata={"tags": ["city"]},
)
MUSEUMS = Document(text="Berlin is well known for its museums.")
FILLER = "The boiler is serviced in March, and the bins go out on Monday. "


@pytest.fixture(scope="module")
def reranker():
    need_onnxruntime()
    require("The reranking model", (MODEL / "installed").exists())
    return LocalReranker(MODEL)


def rank(reranker, *documents, query=QUERY):
    return reranker.sync.invoke({"query": query, "documents": list(documents)})


def ids(documents):
    return [document.id for document in documents]


async def test_scores_are_those_of_the_model_card_and_inputs_stay_as_they_were(reranker):
    documents = [MUSEUMS, PEOPLE]
    found = await reranker.invoke({"query": QUERY, "documents": documents})
    assert [document.score for document in found] == pytest.approx([8.607138, -4.320078], abs=1e-4)
    assert ids(found) == ids([PEOPLE, MUSEUMS])
    found[0].metadata["tags"].clear()
    assert documents == [MUSEUMS, PEOPLE]
    assert (PEOPLE.score, PEOPLE.metadata) == (None, {"tags": ["city"]})


@pytest.mark.parametrize(
    "settings, count", [({"top_k": 1}, 1), ({"min_score": 0}, 1), ({"min_score": 9}, 0)]
)
def test_top_k_and_min_score_drop_the_worst(reranker, settings, count):
    assert ids(rank(LocalReranker(MODEL, **settings), MUSEUMS, PEOPLE)) == [PEOPLE.id][:count]


def test_empty_inputs_and_the_title(reranker):
    assert rank(reranker) == []
    assert len(rank(reranker, Document(text=""), Document(text="\ud800\0"), query="")) == 2
    cities = [
        Document(text="It has 3 million inhabitants.", metadata={"title": city})
        for city in ["Madrid", "Berlin"]
    ]
    assert ids(rank(reranker, *cities)) == ids(reversed(cities))


def test_the_ends_of_a_long_passage_and_of_a_long_query_are_read(reranker):
    narrow = LocalReranker(MODEL, max_tokens=64)
    best, other = rank(narrow, MUSEUMS, Document(text=FILLER * 12 + PEOPLE.text))
    assert best.score > 0 > other.score
    assert other.id == MUSEUMS.id
    [asked] = rank(narrow, PEOPLE, query=FILLER * 12 + f"{QUERY} " * 5)
    [not_asked] = rank(narrow, PEOPLE, query=FILLER * 12)
    assert asked.score > not_asked.score + 5
    with pytest.raises(SearchError, match=r"20,001 characters.*20,000"):
        rank(narrow, PEOPLE, query="x" * 20_001)


async def test_a_long_passage_can_be_cancelled_between_windows(reranker):
    documents = [Document(text="word " * 1_000_000)]  # minutes of work
    with anyio.move_on_after(0.2) as scope:
        await reranker.invoke({"query": QUERY, "documents": documents})
    assert scope.cancelled_caught


def test_it_wires_in_each_builder(reranker):
    def search(query: str) -> list[Document]:
        return [MUSEUMS, PEOPLE]

    chain = Chain[str]().parallel({"query": passthrough, "documents": search}).then(reranker)
    workflow, graph = Workflow[str, list[Document]](), Graph[str, list[Document]]()
    workflow.add_node("search", search, input=START)
    graph.add_node("search", search)
    for builder in workflow, graph:
        builder.add_node("rerank", reranker, input={"query": START, "documents": "search"})
    workflow.set_output("rerank")
    graph.add_edges(START, "search", "rerank", END)
    for builder in chain, workflow, graph:
        assert ids(builder.compile().sync.invoke(QUERY)) == ids([PEOPLE, MUSEUMS])
    assert "MISSING_INPUT" in str(
        Chain[str]().parallel({"query": passthrough}).then(reranker).check()
    )


def test_an_embedding_model_is_refused(reranker):
    with pytest.raises(ModelError, match="use a cross-encoder"):
        rank(LocalReranker(INSTALLED / "minilm"), PEOPLE)
