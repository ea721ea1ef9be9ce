"""Views of an index for one tenant or user."""

import random

import pytest

from edgewise.components import Document, RetrieverOptions, SearchError, Splitter, SqliteIndex


def faq(text, **metadata):
    return Document(id="faq.md", text=text, metadata=metadata)


async def held(view):
    return {each.id: each.text for each in await view.list(limit=None)}


async def test_scopes_act_as_separate_indexes(open_index):
    rng = random.Random(14)
    values = ["1", 1, True, "a", 'a"}/', "a/b", "a\0"]
    ids = ["x", "", "b/x", '"}/x', 'scope{"org":"a"}/x', 'scope{"org":1}/x', "scope{"]
    models = [{} for _ in values]
    with open_index() as index:
        for step in range(70):
            number, id = rng.randrange(len(values)), rng.choice(ids)
            view, model = index.scope(org=values[number]), models[number]
            new = [Document(id=id, text=f"word {step}")]
            if (choice := rng.random()) < 0.2:
                assert await view.delete([id]) == (model.pop(id, None) is not None)
            elif choice < 0.3:
                assert set((await view.add(new, prune=True)).removed) == model.keys() - {id}
                model.clear()
                model[id] = new[0].text
            else:
                await view.add(new)
                model[id] = new[0].text
            assert await held(view) == model
            assert {each.id: each.text for each in await view.get(ids)} == model
            assert {each.id for each in await view.retriever(99).invoke("word")} == model.keys()
            assert await index.count() == sum(map(len, models))


async def test_a_scope_tags_and_refuses_another_claim(open_index):
    with open_index() as index:
        acme, given = index.scope(tenant="acme"), faq("ours")
        await acme.add([given])
        assert await acme.get("faq.md") == [faq("ours", tenant="acme")]
        assert given.metadata == {}
        assert await acme.add(await acme.list()) == 0
        for claim in ["globex", None, ["acme", "globex"]]:
            with pytest.raises(SearchError, match="this scope has tenant='acme'"):
                await acme.add([faq("theirs", tenant=claim)])


async def test_nesting_narrows_in_any_order(open_index):
    with open_index() as index:
        acme = index.scope(tenant="acme")
        for user in "ab":
            await acme.scope(user=user).add([faq(user)])
        assert await held(index.scope(user="a", tenant="acme")) == {"faq.md": "a"}
        await acme.add([faq("all")])
        assert await held(acme) == {
            'scope{"user":"a"}/faq.md': "a",
            'scope{"user":"b"}/faq.md': "b",
            "faq.md": "all",
        }
        for view in [index, acme, index.scope(user="a")]:
            documents = await view.list()
            assert await view.get(each.id for each in documents) == documents
            assert await view.add(documents) == 0
        assert await acme.delete(['scope{"user":"a"}/faq.md']) == 1
        with pytest.raises(ValueError, match="cannot have"):
            acme.scope(tenant="globex")


async def test_an_id_cannot_reach_into_a_scope(open_index):
    with open_index() as index:
        await index.scope(org="a").add([faq("ours")])
        [stored] = await index.list()
        for view in [index, index.scope(user="b")]:
            with pytest.raises(SearchError, match="belongs to a scope"):
                await view.add([Document(id=stored.id, text="theirs")])
        assert await index.scope(user="b").get([stored.id]) == []
        assert await index.scope(user="b").delete([stored.id]) == 0


async def test_a_filter_cannot_lift_a_scope(open_index):
    with open_index() as index:
        for tenant in "ab":
            await index.scope(tenant=tenant).add([faq(f"word {tenant}")])
        view, theirs = index.scope(tenant="a"), {"tenant": "b"}
        search = view.retriever(require_filter="tenant")
        assert [each.text for each in await search.invoke("word")] == ["word a"]
        assert await search.invoke("word", options=[RetrieverOptions(filter=theirs)]) == []
        assert await view.count(theirs) == await view.delete(filter=theirs) == 0
        assert (await view.add([], prune=theirs)).removed == []
        assert await index.count() == 2


async def test_a_shorter_version_cuts_only_its_own_scope(open_index):
    long, short = [await Splitter(4).invoke(faq(text)) for text in ["old old", "new"]]
    with open_index() as index:
        views = [index, index.scope(org="a"), index.scope(org="a", user=1), index.scope(org="b")]
        for view in views:
            await view.add(long)
        for done, view in enumerate(views, 1):
            assert (await view.add(short)).removed == ["faq.md#1"]
            assert await index.count() == 8 - done


async def test_a_scope_takes_over_what_the_index_tagged(open_index):
    with open_index() as index:
        await index.add(await Splitter(4).invoke(faq("old old", org="a")))
        ours, theirs = index.scope(org="a"), index.scope(org="b")
        await theirs.add(await Splitter(4).invoke(faq("b")))
        assert await held(ours) == {"faq.md#0": "old", "faq.md#1": "old"}
        assert await ours.add(await Splitter(4).invoke(faq("old old"))) == 0
        await ours.add(await Splitter(4).invoke(faq("new")))
        assert await held(ours) == {"faq.md#0": "new"}
        assert await ours.delete(["faq.md#0"]) == 1
        assert [each.text for each in await index.list()] == ["b"]


async def test_a_copy_that_the_index_added_later_goes_too(open_index):
    with open_index() as index:
        view = index.scope(org="a")
        await view.add([faq("first")])
        await index.add([faq("second", org="a")])
        assert (await view.add([faq("third")])).removed == []
        assert await index.list() == [
            Document(id='scope{"org":"a"}/faq.md', text="third", metadata={"org": "a"})
        ]


def test_a_scope_blocks_and_leaves_the_index_open(open_index):
    with open_index() as index:
        with index.scope(org="a") as view:
            assert view.sync.add([faq("ours")]).removed == []
        index.sync.add([faq("plain")])
        assert view.sync.get(["faq.md"]) == view.sync.list() == [faq("ours", org="a")]
        assert (view.sync.count(), view.sync.delete(["faq.md"]), index.sync.count()) == (1, 1, 1)
    with pytest.raises(SearchError, match="closed"):
        view.sync.count()


@pytest.mark.parametrize("value", [None, "", float("nan"), [], ["a"], {"ne": "a"}, b"a"])
def test_a_scope_needs_one_real_value(value):
    with SqliteIndex() as index, pytest.raises((ValueError, TypeError), match="scope's tenant"):
        index.scope(tenant=value)


@pytest.mark.parametrize("keys, said", [("", "needs a key"), ("abcdefghi", "at most 8")])
def test_a_scope_has_one_to_eight_keys(keys, said):
    with SqliteIndex() as index, pytest.raises(ValueError, match=said):
        index.scope(**dict.fromkeys(keys, 1))
