"""What binds an index: its language, its model and the prefixes that its vectors were made with."""

import json
import shutil
from pathlib import Path

import pytest

from edgewise.components import Document, LocalEmbedder, SearchError, SqliteIndex
from servers import INSTALLED, need_onnxruntime, require

MINILM = INSTALLED / "minilm"
# 24a8f47 wrote this with MiniLM. It must always open, so never write it again.
STORED = Path(__file__).with_name("minilm-v2.db")
NOTE = [Document(id="note", text="Häuser")]


class Prefixed:
    model = "toy"

    def __init__(self, query_prefix="q: ", passage_prefix="p: "):
        self.query_prefix, self.passage_prefix, self.seen = query_prefix, passage_prefix, []

    async def invoke(self, texts):
        self.seen += texts
        return [[1, 2, 3] for _ in texts]


def found(index, query):
    return [document.id for document in index.retriever(1).sync.invoke(query)]


def test_the_language_is_stored_and_another_is_refused(open_index):
    with open_index() as early, open_index(language="german") as german:
        german.sync.add(NOTE)
        assert found(early, "Haus") == ["note"]
    with open_index() as index:
        assert found(index, "Haus") == ["note"]
    with pytest.raises(SearchError, match="made with language='german', and opened with 'english'"):
        open_index(language="english")


def test_prefixes_are_applied_and_others_are_refused(open_index):
    with open_index(embedder := Prefixed()) as index:
        index.sync.add(NOTE)
        found(index, "Haus")
    assert embedder.seen == ["p: Häuser", "q: Haus"]
    for other, said in [(Prefixed(""), "query_prefix='q: '"), (Prefixed("q: ", None), "passage_")]:
        with pytest.raises(SearchError, match=f"was made with {said}"):
            open_index(other)


async def test_vectors_are_refused_if_another_writer_bound_the_index_meanwhile(open_index):
    class Overtaken(Prefixed):
        async def invoke(self, texts):
            await quick.add(NOTE)
            return await super().invoke(texts)

    with open_index(Prefixed("", "")) as quick, open_index(Overtaken()) as slow:
        with pytest.raises(SearchError, match="was made with query_prefix=''"):
            await slow.add([Document(text="late")])
        assert await quick.count() == 1


def test_all_of_a_long_query_is_embedded_in_small_pieces():
    query = "".join(f"word{n:05} " for n in range(1999))
    with SqliteIndex(embedder=(embedder := Prefixed())) as index:
        found(index, query)
    assert all(text.startswith("q: ") and len(text) < 2000 for text in embedder.seen)
    assert set(query.split()) <= set(" ".join(embedder.seen).split())


@pytest.fixture
def model_folder(tmp_path):
    """Makes a folder called minilm, with MiniLM's files but for the JSON files that are given."""
    need_onnxruntime()
    require("The embedding model", (MINILM / "installed").exists())

    def make(parent, files=None):
        folder = tmp_path / parent / "minilm"
        shutil.copytree(MINILM, folder, copy_function=lambda old, new: Path(new).symlink_to(old))
        for name, content in (files or {}).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).unlink(missing_ok=True)
            (folder / name).write_text(json.dumps(content))
        return folder

    return make


def another_tokenizer():
    tokenizer = json.loads((MINILM / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    words = [word for word, number in vocabulary.items() if number > 1000]
    vocabulary.update(zip(words, [vocabulary[word] for word in reversed(words)], strict=True))
    return {"tokenizer.json": tokenizer}


def test_a_moved_model_opens_the_index_and_another_of_its_name_does_not(open_index, model_folder):
    with open_index(LocalEmbedder(model_folder("first"))) as index:
        index.sync.add(NOTE)
    open_index(LocalEmbedder(model_folder("moved"))).close()
    with pytest.raises(SearchError, match="another model of the same name"):
        open_index(LocalEmbedder(model_folder("other", another_tokenizer())))


def test_an_older_index_notices_another_model_by_its_vectors(model_folder, tmp_path):
    other = LocalEmbedder(model_folder("other", another_tokenizer()))
    with SqliteIndex(shutil.copy(STORED, tmp_path), other) as index:
        for use in [lambda: found(index, "billing"), lambda: index.sync.add(NOTE)]:
            with pytest.raises(SearchError, match="another model of the same name"):
                use()


def test_an_older_index_keeps_its_pooling_and_has_no_prompts(model_folder, tmp_path):
    declared = {
        "1_Pooling/config.json": {"pooling_mode_cls_token": True},
        "config_sentence_transformers.json": {"prompts": {"query": "kittens nap all day " * 9}},
    }
    embedder = LocalEmbedder(model_folder("newer", declared))
    assert (embedder.pooling, bool(embedder.query_prefix)) == ("cls", True)
    with SqliteIndex(shutil.copy(STORED, tmp_path), embedder) as index:
        assert found(index, "billing") == ["bills"]


def test_a_question_after_a_long_paste_finds_its_passage_by_meaning(model_folder):
    texts = {
        "pets": "Kittens nap all day.",
        "bills": "Invoices go out monthly.",
        "boiler": "Boiler maintenance happens each March.",
        "bus": "Buses leave hourly.",
    }
    paste = "".join(f"Worker {n} connected to host db-{n % 7} in {n * 3} ms.\n" for n in range(99))
    questions = {"pets": "Are cats sleepy?", "bills": "When am I billed?"}
    with SqliteIndex(embedder=LocalEmbedder(model_folder("model"))) as index:
        index.sync.add(Document(id=id, text=text) for id, text in texts.items())
        for id, question in questions.items():
            assert found(index, paste + question) == [id]
