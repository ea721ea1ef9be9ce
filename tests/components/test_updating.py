"""Reading an index, and keeping it in step with a folder."""

import itertools
import json
import pickle
from pathlib import Path

import pytest

from checkpoint.stopping import go, pause
from edgewise.components import Document, Splitter, SqliteIndex, load_documents
from edgewise.compose import Chain, Context, Resume
from edgewise.compose.checkpoint import SqliteCheckpointer


@pytest.fixture
def notes(tmp_path, monkeypatch):
    """The spellings of one folder."""
    monkeypatch.chdir(tmp_path)
    Path("notes").mkdir()
    Path("notes/a.md").write_text("The boiler is serviced in March.")
    Path("link").symlink_to("notes")
    return ["notes", f"{tmp_path}/notes", "link", f"{tmp_path}/link", f"../{tmp_path.name}/notes"]


class Counting:
    model = "counting"

    def __init__(self):
        self.texts = []

    async def invoke(self, texts):
        self.texts += texts
        return [[1, len(text)] for text in texts]


def passages(path, **options):
    return Splitter().invoke(load_documents(path, on_skip=lambda *_: None, **options))


async def sources(index):
    return sorted(each.metadata["source"] for each in await index.list())


async def test_get_list_and_count(open_index):
    documents = [Document(id=str(n), text="x", metadata={"odd": n % 2}) for n in range(120)]
    with open_index() as index:
        await index.add(documents)
        assert await index.get(["7", "none", "3", "7"]) == [documents[7], documents[3]]
        assert await index.get([]) == []
        assert await index.list() == documents[:100]
        assert await index.list({"odd": 1}, limit=2) == [documents[1], documents[3]]
        assert (await index.count(), await index.count({"odd": 0})) == (120, 60)
        with pytest.raises(TypeError, match="list of str"):
            await index.get(documents)
        with pytest.raises(ValueError, match="limit"):
            await index.list(limit=-1)


async def test_two_spellings_give_one_document(open_index, notes):
    Path("notes/b.jsonl").write_text(json.dumps({"id": 1, "text": "Bins go out."}))
    embedder = Counting()
    with open_index(embedder) as index:
        for spelling in itertools.chain.from_iterable(itertools.permutations(notes, 2)):
            await index.add(given := await passages(spelling))
            assert {d.id: d.metadata for d in await index.list()} == {
                d.id: d.metadata for d in given
            }
        assert len(embedder.texts) == 2
        await index.add([each for spelling in notes[:0:-1] for each in load_documents(spelling)])
        assert {str(Path(source).parent) for source in await sources(index)} == {notes[1]}


async def test_a_source_is_found_under_any_spelling(open_index, notes):
    with open_index() as index:
        for stored, asked in itertools.product(notes, repeat=2):
            filter = {"source": f"{asked}/a.md"}
            await index.add(await passages(stored))
            assert await index.count(filter) == await index.delete(filter=filter) == 1
            await index.add(await passages(stored))
            assert (await index.add([], prune=filter)).removed == [f"{stored}/a.md#0"]


async def test_spellings_of_other_owners_stay(open_index, notes):
    def loaded(path, **more):
        return [d.model_copy(update={"metadata": d.metadata | more}) for d in load_documents(path)]

    with open_index() as index:
        await index.scope(user="a").add(loaded(notes[0]))
        await index.scope(user="b").add(loaded(notes[1]))
        await index.add(loaded(notes[0], tenant="a"))
        await index.add(loaded(notes[1], tenant="b"))
        await index.add(loaded(notes[2], org="a"), prune={"org": "a"})
        await index.add(loaded(notes[3], org="b"), prune={"org": "b"})
        assert await index.count() == 6
        assert (await index.scope(user="a").add(loaded(notes[2]))).removed == ["notes/a.md"]
        assert await index.count() == 6


async def test_prune_keeps_a_file_that_was_only_skipped(open_index, notes):
    for name in ["big", "gone", "emptied"]:
        Path(f"notes/{name}.md").write_text("Some text.")
    with open_index() as index:
        await index.add(await passages("link"))
        Path("notes/big.md").write_text("Much text. " * 100)
        Path("notes/gone.md").unlink()
        Path("notes/emptied.md").write_text("")
        added = await index.add(await passages("notes", max_bytes=100), prune=True)
        assert sorted(added.removed) == ["link/a.md#0", "link/emptied.md#0", "link/gone.md#0"]
        assert await sources(index) == ["link/big.md", "notes/a.md"]


async def test_a_folder_that_became_empty_is_pruned(open_index, notes):
    with open_index() as index:
        await index.add(await passages("notes"))
        Path("notes/a.md").unlink()
        added = await index.add(await passages("notes"), prune=True)
        assert (added, added.removed, await index.count()) == (0, ["notes/a.md#0"], 0)


async def test_a_node_can_return_what_add_gives(tmp_path):
    async def replace(text: str) -> int:
        return await index.add([Document(text=text)], prune=True)

    def ask(added: int, ctx: Context) -> int:
        ctx.interrupt("Go on?")
        return added

    with SqliteIndex() as index, SqliteCheckpointer(tmp_path / "runs.db") as store:
        await index.add([Document(id="old", text="old")])
        app = Chain[str]().then(replace).then(ask).compile(checkpointer=store)
        await pause(app, "new")
        added = pickle.loads(pickle.dumps(await go(app, Resume(True))))
    assert (added, f"{added!r}", json.dumps(added), added.removed) == (1, "1", "1", ["old"])
