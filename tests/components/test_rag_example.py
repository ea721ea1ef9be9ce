from pathlib import Path

import pytest

from scripts import run_script
from servers import INSTALLED, need_onnxruntime, require

ROOT = Path(__file__).parents[2]
QUESTION = "When is the boiler serviced?"


@pytest.fixture
def run(tmp_path):
    """Run a script of the project in a folder that has some notes."""
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/house.md").write_text("The boiler is serviced each [bold]March.")
    (tmp_path / "notes/garden.html").write_text("<p>Prune roses in February.")
    (tmp_path / "notes/[red].txt").write_bytes(bytes(100))

    def run(*arguments, script="examples/rag.py"):
        return run_script(ROOT / script, *arguments, cwd=tmp_path)

    return run


def test_without_a_model_it_quotes_passages_and_says_so(run, tmp_path):
    done = run("notes", QUESTION)
    assert done.returncode == 0
    assert "No model was given" in done.stdout
    assert "[1] The boiler is serviced each [bold]March." in done.stdout
    assert "Sources:\n  [1] notes/house.md\n" in done.stdout
    assert "roses" not in done.stdout
    assert "Indexing" in done.stderr
    assert "notes/[red].txt: it is binary" in done.stderr
    assert "retrieve" in (tmp_path / "out/rag.mmd").read_text()


def test_a_real_model_writes_the_answer(run, llama_url, parse_mermaid, tmp_path):
    done = run("notes", QUESTION, "--model", "smollm2", "--base-url", llama_url, "--max-tokens=20")
    answer, sources = done.stdout.split("Sources:")
    assert done.returncode == 0
    assert answer.strip()
    assert "No model" not in answer
    assert "[1] notes/house.md" in sources
    assert parse_mermaid((tmp_path / "out/rag.mmd").read_text())


def test_an_embedder_matches_meaning_and_an_index_file_follows_the_folder(run, tmp_path):
    need_onnxruntime()
    require("The embedding model", (INSTALLED / "minilm/installed").exists())
    arguments = ["notes", "flowers", "--embedder", INSTALLED / "minilm", "--index", "notes.db"]
    assert "[1] Prune roses" in run(*arguments).stdout
    (tmp_path / "notes/garden.html").unlink()
    again = run(*arguments)
    assert "0 passages are new" in again.stderr
    assert "roses" not in again.stdout


def test_a_question_that_matches_nothing_is_told_so(run):
    assert run("notes", "xylophone").stdout.strip().startswith("No passage matches")


@pytest.mark.parametrize("folder, said", [("gone", "no such file"), ("empty", "no documents in")])
def test_a_folder_without_documents_is_an_error(run, folder, said):
    done = run(folder, QUESTION)
    assert done.returncode == 1
    assert said in done.stderr


def test_a_model_server_that_is_down_is_an_error(run, dead_url):
    done = run("notes", QUESTION, "--model", "m", "--base-url", dead_url)
    assert done.returncode == 1
    assert f"error: the model server at {dead_url} cannot be reached" in done.stderr


def test_the_retrieval_benchmark_computes_ndcg(run, tmp_path):
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\nq\tb\t1\n")
    (tmp_path / "queries.jsonl").write_text('{"_id": "q", "text": "red fox"}')
    (tmp_path / "corpus.jsonl").write_text(
        '{"_id": "a", "text": "red fox"}\n{"_id": "b", "text": "red hen"}'
    )
    done = run(".", script="benchmarks/scifact.py")
    assert "nDCG@10 0.6309" in done.stdout  # second place: 1 / log2(3)
    assert done.returncode == 1
