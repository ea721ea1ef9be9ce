import json
import math
import os
import subprocess
import sys

import anyio
import numpy as np
import pytest

from edgewise.components import (
    Document,
    LocalEmbedder,
    ModelError,
    OpenAIEmbedder,
    SqliteIndex,
)
from edgewise.compose import MissingExtraError
from servers import INSTALLED, llama, need_onnxruntime, require

MINILM = INSTALLED / "minilm"
KEY = "sk-very-secret"


@pytest.fixture(scope="module")
def minilm():
    need_onnxruntime()
    require("The embedding model", (MINILM / "installed").exists())
    return LocalEmbedder(MINILM)


async def test_a_real_model_finds_a_passage_that_shares_no_word(minilm):
    texts = ["Invoices go out monthly.", "Kittens nap all day.", "我们明天去北京开会", "上海下雨了"]
    with SqliteIndex(embedder=minilm) as index:
        await index.add(Document(text=text) for text in texts)
        search = index.retriever(top_k=1)
        for query, text in zip(["billing", "sleepy cat", "北京"], texts, strict=False):
            assert [found.text for found in await search.invoke(query)] == [text]
        for query in ['"unbalanced', "a AND", "NEAR(", "c++", "*", "\0", "\ud800"]:
            assert len(await search.invoke(query)) == 1


def test_vectors_have_length_one_and_the_end_of_a_long_text_counts(minilm):
    opening = "word " * 200  # past the 128 tokens at which the tokenizer's file would cut
    texts = [f"{opening} cat", f"{opening} dog", f"{opening * 9} cat", f"{opening * 9} dog", ""]
    cat, dog, long_cat, long_dog, empty = minilm.sync.invoke(texts)
    assert cat != dog
    assert long_cat != long_dog
    assert (len(empty), math.hypot(*empty)) == (384, pytest.approx(1))


def variant(folder, files):
    """The real model, in a folder that also has these JSON files."""
    folder.mkdir(exist_ok=True)
    for name in ["onnx", "tokenizer.json"]:
        if name not in files:
            (folder / name).symlink_to(MINILM / name)
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder


def modules(*kinds):
    return [
        {"type": f"sentence_transformers.models.{kind}", "path": f"{n}_{kind}"}
        for n, kind in enumerate(kinds)
    ]


@pytest.mark.parametrize("prefix", ["", "passage: "])
def test_windows_are_averaged_by_their_tokens_and_each_has_the_prefix(minilm, prefix):
    embedder = LocalEmbedder(MINILM, max_tokens=8 if prefix else 6, passage_prefix=prefix)
    first, second = np.array(minilm.sync.invoke([f"{prefix}the cat sat down", f"{prefix}tax"]))
    expected = 4 * first + second
    [vector] = embedder.sync.invoke([f"{prefix}the cat sat down tax"])
    assert vector == pytest.approx(expected / np.linalg.norm(expected), abs=1e-6)


async def test_a_long_text_can_be_cancelled_between_windows(minilm):
    with anyio.move_on_after(0.2) as scope:
        await minilm.invoke(["word " * 1_000_000])  # minutes of work
    assert scope.cancelled_caught


def test_the_files_of_a_model_are_followed_and_arguments_win(minilm, tmp_path):
    files = {
        "modules.json": modules("Transformer", "Pooling", "Normalize"),
        "1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": False},
        "sentence_bert_config.json": {"max_seq_length": 5},
        "config_sentence_transformers.json": {"prompts": {"query": "q: ", "passage": "p: "}},
    }
    texts = ["the cat sat on the mat"]
    declared = LocalEmbedder(variant(tmp_path, files))
    assert (declared.query_prefix, declared.passage_prefix) == ("q: ", "p: ")
    assert (declared.pooling, declared.model) == ("cls", tmp_path.name)
    alike = LocalEmbedder(MINILM, pooling="cls", max_tokens=5)
    assert declared.sync.invoke(texts) == alike.sync.invoke(texts)
    twin = declared.with_pooling("mean")
    assert twin.sync.invoke(texts) == alike.with_pooling("mean").sync.invoke(texts)
    assert twin.sync.invoke(texts) != declared.sync.invoke(texts)
    given = LocalEmbedder(tmp_path, pooling="mean", max_tokens=9, query_prefix="")
    assert (given.query_prefix, given.passage_prefix) == ("", "p: ")
    assert given.sync.invoke(texts) == minilm.sync.invoke(texts)


@pytest.mark.parametrize(
    "files, said",
    [
        ({"modules.json": modules("Transformer", "Dense")}, "a Dense module.*pooling="),
        ({"modules.json": modules("Transformer", "Pooling")}, "config.json, which is missing"),
        ({"modules.json": {"no": "list"}}, "modules.json.*fetch its files again"),
        ({"1_Pooling/config.json": {"pooling_mode": "weightedmean"}}, "'weightedmean'"),
        ({"1_Pooling/config.json": {"pooling_mode": ["cls", "max"]}}, "'cls and max'"),
        ({"1_Pooling/config.json": {"pooling_mode": "mean", "include_prompt": False}}, "prompt"),
    ],
)
def test_files_that_cannot_be_followed_are_refused(minilm, tmp_path, files, said):
    embedder = LocalEmbedder(variant(tmp_path, files))
    with pytest.raises(ModelError, match=said):
        embedder.sync.invoke(["cat"])
    assert embedder.with_pooling("mean").sync.invoke(["cat"]) == minilm.sync.invoke(["cat"])


def test_a_fingerprint_follows_the_content_and_not_the_place(minilm, tmp_path):
    moved = LocalEmbedder(variant(tmp_path / "moved", {"other.bin": "weights"}))
    assert moved.fingerprint == minilm.fingerprint == minilm.with_pooling("mean").fingerprint
    others = [
        minilm.with_pooling("cls"),
        LocalEmbedder(tmp_path / "moved", file="other.bin"),
        LocalEmbedder(variant(tmp_path / "words", {"tokenizer.json": {}})),
    ]
    assert len({embedder.fingerprint for embedder in [minilm, *others]}) == 4
    assert LocalEmbedder("owner/model").fingerprint is None


def test_an_outage_of_the_hub_is_not_taken_for_a_missing_file(minilm, tmp_path, dead_url):
    repository, commit = tmp_path / "models--owner--model", "0" * 40
    for folder in ["refs", "snapshots"]:
        (repository / folder).mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    variant(repository / "snapshots" / commit, {})  # The weights came, but not the list of files.
    code = "from edgewise.components import LocalEmbedder as E; E('owner/model').pooling"
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": dead_url}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert "the hub did not give its files" in done.stderr


def test_a_prefix_must_be_text_and_invoke_does_not_add_it(stand_in):
    for kind in [LocalEmbedder, OpenAIEmbedder]:
        for name in ["query_prefix", "passage_prefix"]:
            with pytest.raises(ValueError, match=f"{name} must be a text"):
                kind("m", **{name: 1})
    stand_in.answer(vectors(0))
    embedder = OpenAIEmbedder("m", base_url=stand_in.url, query_prefix="q: ", passage_prefix="p: ")
    embedder.sync.invoke(["a"])
    assert (embedder.query_prefix, embedder.passage_prefix) == ("q: ", "p: ")
    assert stand_in.requests[0]["input"] == ["a"]


def test_other_settings_of_a_real_model(minilm):
    other = LocalEmbedder(str(MINILM), pooling="cls", max_tokens=1000)
    assert (minilm.model, other.model) == ("minilm", "minilm (cls)")
    assert other.sync.invoke(["cat"]) != minilm.sync.invoke(["cat"])
    with pytest.raises(ModelError, match=r"(?s)602 tokens.*lower max_tokens="):
        other.sync.invoke(["word " * 600])


def test_a_folder_without_a_model_is_named(tmp_path):
    need_onnxruntime()
    embedder = LocalEmbedder(tmp_path, file="model.onnx")
    for name in ["tokenizer.json", "model.onnx"]:
        with pytest.raises(ModelError, match=f"there is no file .*{name}"):
            embedder.sync.invoke(["text"])
        (tmp_path / name).write_text("half a download")
    with pytest.raises(ModelError, match="fetch its files again"):
        embedder.sync.invoke(["text"])


def test_a_missing_extra_is_named(monkeypatch, tmp_path, dead_url):
    remote = OpenAIEmbedder("m", base_url=dead_url)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setitem(sys.modules, "openai", None)
    for embedder, extra in [(LocalEmbedder(tmp_path), "local"), (remote, "openai")]:
        with pytest.raises(MissingExtraError, match=rf'pip install ".\[{extra}\]"'):
            embedder.sync.invoke(["text"])


def test_a_real_server_embeds(tmp_path):
    with llama.serve(tmp_path / "log", "--embeddings", "--pooling", "mean") as url:
        embedder = OpenAIEmbedder("smollm2", base_url=url, batch_size=3)
        cat, dog, empty, cat_again = embedder.sync.invoke(["a cat", "tax law", "", "a cat"])
    assert len(cat) == len(empty) == 576
    assert math.dist(cat, cat_again) < math.dist(cat, dog) / 5


def vectors(*indexes):
    return {"data": [{"index": index, "embedding": [index, 1]} for index in indexes]}


async def test_vectors_come_in_the_order_of_the_texts(stand_in):
    stand_in.answer(vectors(1, 0))
    embedder = OpenAIEmbedder("m", base_url=stand_in.url, dimensions=2)
    assert await embedder.invoke(["a\ud800", ""]) == [[0, 1], [1, 1]]
    assert await embedder.invoke([]) == []
    assert stand_in.requests == [
        {"model": "m", "input": ["a?", " "], "dimensions": 2, "encoding_format": "float"}
    ]


@pytest.mark.parametrize(
    "text, is_openai, size",
    [("x", True, 2048), ("x", False, 100), ("語" * 2500, True, 40)],
    ids=["inputs at OpenAI", "inputs elsewhere", "tokens"],
)
def test_requests_stay_within_the_limits(stand_in, text, is_openai, size, monkeypatch):
    if is_openai:
        server = "edgewise.components.models.openai_chat.OpenAIServer"
        monkeypatch.setattr(f"{server}.default_url", stand_in.url)
    stand_in.answer(vectors(*range(size)))
    OpenAIEmbedder("m", base_url=stand_in.url, api_key=KEY).sync.invoke([text] * size * 2)
    assert [len(request["input"]) for request in stand_in.requests] == [size, size]


@pytest.mark.parametrize(
    "body, status, said",
    [
        ({"error": {"message": f"bad key {KEY}"}}, 401, "HTTP 401.*check api_key="),
        (vectors(0), 200, "did not answer with a vector for each text"),
        ({"choices": []}, 200, "did not answer with a vector for each text"),
    ],
)
def test_a_failure_is_explained_without_the_key(stand_in, body, status, said):
    stand_in.answer(body, status)
    embedder = OpenAIEmbedder("m", base_url=stand_in.url, api_key=KEY)
    with pytest.raises(ModelError, match=said) as caught:
        embedder.sync.invoke(["a", "b"])
    assert KEY not in f"{caught.value} {embedder!r}"
