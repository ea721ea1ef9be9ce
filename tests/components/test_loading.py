import json
import os
import pickle
import random
import sys
from pathlib import Path

import pytest

from edgewise.components import (
    Document,
    LoadError,
    SkippedFileWarning,
    Splitter,
    SqliteIndex,
    load_documents,
)
from edgewise.compose import MissingExtraError

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(40)
PROSE = "# Café\n\nThe crème brûlée is served after the entrée.\n"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def load(path, **settings):
    skipped = {}
    return load_documents(path, on_skip=skipped.__setitem__, **settings), skipped


def test_a_folder_is_read_in_order_with_sources():
    for name in ["d/b.TXT", "d/sub/c.md", "d/a.md"]:
        write(name, "words")
    sources = ["d/a.md", "d/b.TXT", "d/sub/c.md"]
    assert load_documents("d") == [
        Document(id=source, text="words", metadata={"source": source}) for source in sources
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_files_as_people_save_them_give_the_same_text(encoding, newline):
    [document] = load_documents(write("a.md", PROSE.replace("\n", newline).encode(encoding)))
    assert document.text == PROSE


def test_json_lines_keep_every_field():
    records = [
        {"_id": 7, "Title": "T", "Text": "a\u2028b", "metadata": {"year": 1}, "source": "web"},
        {"content": "c"},
        {"id": "7", "text": "same id"},
    ]
    lines = "\n\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    first, second, third = load_documents(write("a.jsonl", lines))
    assert (first.id, first.text) == ("7", "a\u2028b")
    assert first.metadata == {
        "title": "T",
        "year": 1,
        "record_source": "web",
        "source": "a.jsonl",
        "line": 1,
    }
    assert (second.id, second.text) == ("a.jsonl:3", "c")
    assert (third.id, third.metadata["record_id"]) == ("a.jsonl:5", "7")


def test_bad_lines_are_named_and_the_rest_is_kept():
    lines = ['{"text": "good"}', '{"text": ', "[1]", "[" * 100_000, '{"text": "\\ud800"}']
    documents, skipped = load(write("a.jsonl", "\n".join(lines)))
    assert [document.text for document in documents] == ["good"]
    for fault in ["line 2 is not one JSON", 'line 3 is not an object with a "text"', "1 more"]:
        assert fault in skipped["a.jsonl"]


def test_everything_left_out_is_named_with_its_reason():
    files = {
        "d/image.txt": (PNG, "binary"),
        "d/image.png": (PNG, "ending"),
        "d/blank.md": (" \n", "no text"),
        "d/.secret.md": ("x", "hidden"),
        "d/large.txt": ("x" * 20_001, "larger than 20,000 bytes"),
        "d/~$open.docx": ("x", "hidden"),
        "d/cut.docx": ("PK\x03\x04", "cannot be read as DOCX"),
    }
    for name, (content, _) in files.items():
        write(name, content)
    write("d/good.md", "good")
    documents, skipped = load("d", max_bytes=20_000)
    assert [document.text for document in documents] == ["good"]
    assert skipped.keys() == files.keys()
    for name, (_, reason) in files.items():
        assert reason in skipped[name]


@pytest.mark.skipif(sys.platform != "linux", reason="needs links, pipes and names as bytes")
def test_odd_entries_neither_hang_nor_stop_the_load():
    write(os.fsdecode(b"d/caf\xe9.md"), "good")
    os.mkfifo("d/pipe.txt")
    os.symlink(".", "d/again")
    os.symlink("gone", "d/broken.md")
    os.symlink("loop.md", "d/loop.md")
    [document], skipped = load("d")
    assert document.id == "d/caf\\xe9.md"
    assert skipped == {
        "d/again": "it is a link to a folder",
        "d/broken.md": "there is no such file or folder",
        "d/loop.md": "it cannot be read (Too many levels of symbolic links)",
        "d/pipe.txt": "it is not a regular file",
    }


def test_a_skipped_file_warns_by_default():
    write("d/good.md", "good")
    write("d/bad.md", PNG)
    with pytest.warns(SkippedFileWarning, match="d/bad.md: it is binary") as caught:
        load_documents("d")
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "path, said",
    [
        ("missing", "cannot load missing: there is no such file or folder"),
        ("damaged", "none of its files could be read\n  skipped damaged/z.md: it is binary"),
        ("pictures/a.png", "cannot load pictures/a.png: it is binary"),
        ("a.pdf", "cannot load a.pdf: it cannot be read as PDF"),
        ("", "the path is empty"),
    ],
)
def test_no_documents_is_an_error(path, said):
    write("damaged/a.png", PNG)
    write("damaged/z.md", PNG)
    write("pictures/a.png", PNG)
    write("a.pdf", "%PDF-1.4\n1 0 obj\n<< /Type /Catalog >>\nendobj\n")
    with pytest.raises(LoadError, match=said):
        load_documents(path)


@pytest.mark.parametrize(
    "name, module", [("a.md", "chardet"), ("a.pdf", "pypdfium2"), ("a.docx", "anydoc")]
)
def test_a_missing_extra_is_not_taken_for_a_bad_file(monkeypatch, name, module):
    write(f"d/{name}", "a")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=r"\[documents\]"):
        load_documents("d")


def test_fields_of_a_record_do_not_overwrite_each_other():
    record = {"id": 1, "text": "t", "record_id": "x", "line": "red", "record_line": "blue"}
    record |= {"year": 1, "metadata": {"year": 2}}
    _, second = load_documents(write("a.jsonl", f"{json.dumps(record)}\n" * 2))
    assert second.metadata == {
        "source": "a.jsonl",
        "line": 2,
        "record_line": "blue",
        "record_record_line": "red",
        "record_id": "1",
        "record_record_id": "x",
        "year": 1,
        "record_year": 2,
    }


def ids(path, **settings):
    return [document.id for document in load(path, **settings)[0]]


def test_an_unsure_encoding_is_left_out_until_it_is_given():
    write("d/price.txt", "Kč 50".encode("cp1250"))
    write("d/marked.txt", "Kč 60".encode("utf-16"))
    [document], skipped = load("d")
    assert document.text == "Kč 60"
    assert "encoding=" in skipped["d/price.txt"]
    assert [d.text for d in load_documents("d", encoding="cp1250")] == ["Kč 60", "Kč 50"]
    with pytest.raises(LoadError, match=r"it is not utf-8 .* position 1.*encoding="):
        load_documents("d/price.txt", encoding="utf-8")


@pytest.mark.parametrize(
    "text, encoding",
    [
        ("The boiler is serviced in the spring, and the engineer says that it’s “fine”.", "cp1252"),
        ("Котёл проверяют в марте, а мусор вывозят по понедельникам.", "koi8-r"),
        ("ボイラーの点検は三月に行います。ごみは月曜日に出してください。", "shift_jis"),
    ],
)
def test_an_older_encoding_is_detected(text, encoding):
    assert load_documents(write("a.txt", text.encode(encoding)))[0].text == text


@pytest.mark.parametrize(
    "settings",
    [
        {"encoding": "klingon"},
        {"encoding": "hex"},
        {"glob": "../*.md"},
        {"glob": "sub/../../*.md"},
        {"glob": "/*.md"},
        {"glob": "**.md"},
        {"glob": ""},
        {"glob": ["*.md"]},
        {"readers": {"xyz": str}},
        {"readers": {".xyz": "read"}},
    ],
)
def test_a_faulty_setting_is_refused_by_name(settings):
    with pytest.raises((ValueError, TypeError), match=f"{next(iter(settings))}.* must"):
        load_documents(".", **settings)


@pytest.mark.parametrize("seed", range(5))
def test_a_glob_picks_what_pathlib_picks(seed):
    rng = random.Random(seed)
    for _ in range(20):
        folders = rng.choices(["a", "b", "ab"], k=rng.randrange(4))
        write(Path("d", *folders, rng.choice(["a.md", "b.md", "a.txt"])), "words")
    for _ in range(20):
        folders = rng.choices(["a", "*", "**", "?b"], k=rng.randrange(4))
        glob = "/".join([*folders, rng.choice(["*", "*.md", "a.*"])])
        expected = {path.as_posix() for path in Path("d").glob(glob) if path.is_file()}
        assert sorted(ids("d", glob=glob)) == sorted(expected), glob


@pytest.mark.skipif(sys.platform != "linux", reason="needs links")
def test_a_glob_stays_in_the_folder_and_reports_only_what_it_matches():
    for name in ["d/sub/a.md", "d/sub/.b.md", "d/sub/c.png", "d/.git/x.md", "outside/a.md"]:
        write(name, "words")
    os.symlink("../outside", "d/sub2")
    [document], skipped = load("d", glob="sub*/*.md")
    assert document.id == "d/sub/a.md"
    assert skipped == {"d/sub/.b.md": "it is hidden", "d/sub2": "it is a link to a folder"}
    with pytest.raises(LoadError, match="glob= needs a folder"):
        load_documents("d/sub/a.md", glob="*")


def test_readers_add_and_replace_and_may_fail():
    for name in ["d/a.xyz", "d/b.MD", "d/c.log.GZ", "d/d.bad", "d/e.raw"]:
        write(name, "words")
    readers = {
        ".XYZ": lambda path: path.read_text().upper() + "\r\n",
        ".md": lambda path: path.name,
        ".gz": lambda path: "any archive",
        ".log.gz": lambda path: "a log",
        ".bad": lambda path: 1 / 0,
        ".raw": Path.read_bytes,
    }
    documents, skipped = load("d", readers=readers)
    assert [document.text for document in documents] == ["WORDS\n", "b.MD", "a log"]
    assert skipped == {
        "d/d.bad": "its reader raised ZeroDivisionError: division by zero",
        "d/e.raw": "its reader gave bytes, not str",
    }
    with pytest.raises(LoadError) as caught:
        load_documents("d/d.bad", readers=readers)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize("path", ["./docs/", "docs/../docs", "docs//.", "docs/./a.md"])
def test_each_spelling_of_a_path_gives_one_id(path):
    write("docs/a.md", "words")
    assert ids(path) == ["docs/a.md"]
    assert ids(os.path.join(os.getcwd(), path)) == [Path("docs/a.md").absolute().as_posix()]


@pytest.mark.skipif(sys.platform != "linux", reason="needs links")
def test_links_keep_their_name_unless_two_dots_follow():
    write("docs/a.md", "near")
    write("far/docs/a.md", "far")
    os.symlink("far/docs", "link")
    assert ids("link") == ["link/a.md"]
    assert [(d.id, d.text) for d in load_documents("link/../docs")] == [("far/docs/a.md", "far")]


@pytest.mark.skipif(sys.platform != "linux", reason="needs links")
def test_a_file_that_is_reached_twice_gives_one_document():
    write("d/real.md", "words")
    os.symlink("real.md", "d/alias.md")
    [document], skipped = load("d")
    assert document.id == "d/real.md"
    assert skipped == {"d/alias.md": "it is the same file as d/real.md"}


def test_a_folder_with_nothing_to_read_gives_no_documents():
    os.mkdir("d")
    assert load("d") == ([], {})
    files = {"d/.a.md": "x", "d/b.png": PNG, "d/c.md": "\n", "d/d.docx": "", "d/e.html": "<p></p>"}
    for name, content in files.items():
        write(name, content)
    documents, skipped = load("d")
    assert documents == []
    assert skipped.keys() == files.keys()


async def test_prune_keeps_an_unreadable_file_but_not_an_emptied_one():
    for name in ["d/good.md", "d/damaged.md", "d/emptied.md"]:
        write(name, "words")
    with SqliteIndex() as index:
        await index.add(await Splitter().invoke(load_documents("d")))
        write("d/damaged.md", PNG)
        write("d/emptied.md", "")
        copies = [document.model_copy(deep=True).model_copy() for document in load("d")[0]]
        await index.add(await Splitter().invoke(copies), prune=True)
        found = await index.retriever().invoke("words")
    assert {passage.metadata["source"] for passage in found} == {"d/good.md", "d/damaged.md"}


def test_a_document_does_not_store_what_its_load_skipped():
    write("d/good.md", "words")
    write("d/secret.md", PNG)
    [document], _ = load("d")
    assert b"secret" not in pickle.dumps(document)
    assert Document.model_validate_json(document.model_dump_json()) == document


def test_a_folder_that_cannot_be_listed_is_not_taken_for_an_empty_one(monkeypatch):
    # Permissions do not stop root, as whom the tests may run.
    def refuse(path):
        raise PermissionError(13, "Permission denied", path)

    write("d/a.md", "words")
    with monkeypatch.context() as patch, pytest.raises(LoadError, match="Permission denied"):
        patch.setattr(os, "scandir", refuse)
        load_documents("d")


@pytest.mark.parametrize("text", ['(format t "~{item~}" items)', "x +ABCDEFGH- y"])
def test_ascii_is_not_taken_for_an_encoding_that_hides_in_it(tmp_path, text):
    (file := tmp_path / "note.txt").write_text(text)
    assert [document.text for document in load_documents(file)] == [text]
