"""Filters, against plain Python."""

import datetime
import math
import operator
import random

import pytest

from checkpoint.stopping import go, pause
from edgewise.components import Document, RetrieverOptions, SearchError, SqliteIndex
from edgewise.compose import Chain, Context, Resume, at
from edgewise.compose.checkpoint import SqliteCheckpointer

NUMBERS = [-math.inf, -3, -0.5, 0, 1, 1.0, 2.5, 9, 10, 2**53, 2**53 + 1, 10**30, 1e300, math.inf]
TEXTS = ["", "10", "9", "2020-01-31", "2020-02-01", "Z", "a", "a\0b", 'a"', "é", "\uffff", "😀"]
VALUES = [*NUMBERS, *TEXTS, True, False, None]
SIGNS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


def kind(value):
    return float if type(value) is int else type(value)


def listed(value):
    return value if isinstance(value, list) else [value]


def allows(wanted, held):
    def shares(values):
        return any(kind(a) is kind(b) and a == b for a in held for b in listed(values))

    if not isinstance(wanted, dict):
        return shares(wanted)
    if "ne" in wanted and shares(wanted["ne"]):
        return False
    bounds = [(SIGNS[name], bound) for name, bound in wanted.items() if name != "ne"]
    return any(all(kind(v) is kind(b) and sign(v, b) for sign, b in bounds) for v in held)


def some(rng, values):
    return rng.sample(values, rng.randrange(4)) if rng.random() < 0.3 else rng.choice(values)


def condition(rng):
    if rng.random() < 0.2:
        return some(rng, VALUES)
    bounds = rng.choice([NUMBERS, TEXTS])
    names = rng.sample([*SIGNS, "ne"], rng.randint(1, 2))
    return {name: some(rng, VALUES) if name == "ne" else rng.choice(bounds) for name in names}


async def test_filters_agree_with_plain_python(open_index):
    rng = random.Random(20)
    documents = [
        Document(
            id=str(number),
            text="word",
            metadata={key: some(rng, [*VALUES, math.nan]) for key in "ab" if rng.random() < 0.8},
        )
        for number in range(120)
    ]
    with open_index() as index:
        await index.add(documents)
        for _ in range(100):
            filter = {key: condition(rng) for key in rng.sample("ab", rng.randint(1, 2))}
            expected = [
                each.id
                for each in documents
                if all(allows(filter[key], listed(each.metadata.get(key, []))) for key in filter)
            ]
            assert [each.id for each in await index.list(filter, None)] == expected, filter
            assert await index.count(filter) == len(expected)
            found = await index.retriever(200).invoke(
                "word", options=[RetrieverOptions(filter=filter)]
            )
            assert {each.id for each in found} == set(expected), filter


async def test_a_range_prunes_and_deletes(open_index):
    with open_index() as index:
        await index.add(Document(id=str(n), text="x", metadata={"n": n}) for n in range(5))
        assert (await index.add([], prune={"n": {"lt": 2}})).removed == ["0", "1"]
        assert await index.delete(filter={"n": {"ne": 3}}) == 2
        assert [each.id for each in await index.list()] == ["3"]


@pytest.mark.parametrize(
    "wanted, said",
    [
        ({}, "gt, gte, lt, lte and ne"),
        ({"$gt": 1}, "gt, gte, lt, lte and ne"),
        ({"gt": 1, "in": [2]}, "gt, gte, lt, lte and ne"),
        ({"gt": 1, "lt": "9"}, "all numbers or all texts"),
        ({"gt": True}, "a bound is"),
        ({"gt": None}, "a bound is"),
        ({"gt": math.nan}, "a bound is"),
        ({"gt": [1]}, "a bound is"),
        ({"gt": datetime.date(2020, 1, 1)}, "isoformat"),
        ({"ne": {"gt": 1}}, "give a str"),
    ],
)
def test_a_bad_filter_is_refused(wanted, said):
    with pytest.raises(TypeError, match=f"'year'.*{said}"):
        RetrieverOptions(filter={"year": wanted})


@pytest.mark.parametrize("wanted", [{"ne": "b"}, {"gte": "a", "lte": "a"}])
async def test_only_equality_meets_a_required_filter(wanted):
    with SqliteIndex() as index:
        await index.add([Document(text="word", metadata={"tenant": "a"})])
        search = index.retriever(require_filter="tenant")
        with pytest.raises(SearchError, match="does not count"):
            await search.invoke("word", options=[RetrieverOptions(filter={"tenant": wanted})])


async def test_a_key_that_no_document_has_is_named_with_a_way_out(open_index):
    with open_index() as shared, SqliteIndex() as private:
        await shared.add([Document(text="holiday")])
        await private.add([Document(text="holiday", metadata={"tenant": "acme"})])
        app = (
            Chain[str]()
            .then(private.retriever())
            .then(lambda found: found[0].text)
            .then(shared.retriever())
            .compile()
        )
        acme = RetrieverOptions(filter={"tenant": "acme"})
        with pytest.raises(SearchError, match=r"filters on 'tenant'.*retriever_2") as caught:
            await app.invoke("holiday", options=[acme])
        assert "at('retriever', RetrieverOptions(filter={'tenant': ...}))" in str(caught.value)
        assert "acme" not in str(caught.value)
        assert await app.invoke("holiday", options=[at("retriever", acme)])


async def test_a_key_is_missing_only_among_the_documents_of_the_scope(open_index):
    def search(view, year):
        return view.retriever().invoke("word", options=[RetrieverOptions(filter={"year": year})])

    with open_index() as index:
        assert await search(index, 1) == []
        await index.scope(user="a").add([Document(text="word", metadata={"year": 1})])
        await index.scope(user="b").add([Document(text="word")])
        assert await search(index.scope(user="a"), 2) == []
        assert await search(index.scope(user="empty"), 1) == []
        with pytest.raises(SearchError, match="'year'"):
            await search(index.scope(user="b"), 1)


async def test_a_range_comes_back_from_a_checkpoint(tmp_path):
    options = RetrieverOptions(filter={"n": {"gte": 2**70, "lt": math.inf, "ne": [1, None]}})

    def ask(given: RetrieverOptions, ctx: Context) -> RetrieverOptions:
        return given if ctx.interrupt("Go on?") else RetrieverOptions()

    with SqliteCheckpointer(tmp_path / "runs.db") as store:
        app = Chain[RetrieverOptions]().then(ask).compile(checkpointer=store)
        await pause(app, options)
        assert await go(app, Resume(True)) == options


async def test_a_query_past_the_limit_is_refused():
    with SqliteIndex() as index:
        await index.add([Document(text="word")])
        assert await index.retriever().invoke("word".rjust(20_000))
        with pytest.raises(SearchError, match=r"20,001 characters.*20,000"):
            await index.retriever().invoke("word".rjust(20_001))
