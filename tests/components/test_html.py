"""Web pages: their encodings, the Markdown that they give, and the memory that they may take."""

import subprocess
import sys
from pathlib import Path

import pytest

from edgewise.components import LoadError, load_documents
from servers import INSTALLED, require

PANDOC = INSTALLED / "pandoc/bin/pandoc"
MANUAL = """\
# Dosing

Give 10^3^ units in H~2~O, as [the label](https://example.com/label) says.

![A full syringe](https://example.com/syringe.png)

| Age | Dose in the first week |
|---|---|
| 3 | [low](https://example.com/low) |
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(page, **settings):
    Path("a.html").write_bytes(page if isinstance(page, bytes) else page.encode())
    [document] = load_documents("a.html", **settings)
    return document


def test_a_page_from_pandoc_keeps_its_meaning_without_addresses_or_padding():
    require("pandoc", PANDOC.exists())
    command = [PANDOC, "-s", "-f", "markdown-implicit_figures", "-M", "pagetitle=Guide"]
    document = read(subprocess.check_output(command, input=MANUAL.encode()))
    assert document.metadata == {"source": "a.html", "title": "Guide"}
    assert document.text == (
        "# Dosing\n\nGive 10^3^ units in H~2~O, as the label says.\n\nA full syringe\n\n"
        "| Age | Dose in the first week |\n| --- | --- |\n| 3 | low |\n"
    )


@pytest.mark.parametrize(
    "markup",
    [
        '<img alt="cooperate" src="data:image/png;base64,AAAA">',
        '<picture><source srcset="/a.webp"><img alt="cooperate" src="/a.png"></picture>',
        '<a href="data:text/plain;base64,AAAA" title="more">cooperate</a>',
        '<video src="/a.mp4">cooperate</video><audio src="/a.mp3"></audio>',
        '<iframe src="/a"></iframe><header><form>cooperate</form></header>',
        "<nav>Home</nav><script>run()</script><style>p {}</style>co&shy;operate",
    ],
)
def test_only_the_text_is_kept(markup):
    assert read(f"<body>{markup}").text.strip() == "cooperate"


@pytest.mark.parametrize(
    "head, encoding, text",
    [
        ("<meta charset=windows-1250>", "cp1250", "Kč 50"),
        ("<META HTTP-EQUIV=Content-Type CONTENT='text/html; CHARSET=KOI8-R'>", "koi8-r", "да"),
        ('<meta content="text/html; charset=koi8-r" http-equiv="content-type">', "koi8-r", "да"),
        ('<?xml version="1.0" encoding="iso-8859-2"?>', "iso-8859-2", "Łódź"),
        ('<meta charset="iso-8859-1">', "cp1252", "“5 €”"),
        ('<meta charset="us-ascii">', "cp1252", "“5 €”"),
        ('<meta charset="gb2312">', "gbk", "朱镕基"),
        ('<meta charset="x-sjis">', "cp932", "①番"),
        ('<meta charset="windows-874">', "cp874", "ไทย"),
        ('<meta charset="utf-16">', "utf-8", "Kč 50"),
        ('<meta charset="nonsense">', "utf-8", "Kč 50"),
        ('<meta charset="koi8-r">', "utf-8-sig", "Kč 50"),
        ('<meta charset="koi8-r">', "utf-16", "Kč 50"),
        ("<!-- <meta charset=koi8-r> --><meta charset=cp1250>", "cp1250", "Kč 50"),
        ('<meta name=a content="charset=koi8-r"><meta charset=cp1250>', "cp1250", "Kč 50"),
        pytest.param(f"<style>{' ' * 9000}</style><meta charset=cp1250>", "cp1250", "Kč", id="far"),
    ],
)
def test_a_page_is_decoded_as_a_browser_would(head, encoding, text):
    assert read(f"{head}<p>{text}".encode(encoding)).text == f"{text}\n"


def test_a_given_encoding_wins_over_a_wrong_declaration():
    page = "<meta charset=utf-8><p>Kč 50".encode("cp1250")
    with pytest.raises(LoadError, match="encoding="):
        read(page)
    assert read(page, encoding="cp1250").text == "Kč 50\n"


def test_utf_8_under_an_older_declaration_is_reported():
    reasons = {}
    read("<meta charset=iso-8859-1><p>Café", on_skip=reasons.__setitem__)
    assert 'encoding="utf-8"' in reasons["a.html"]


def test_text_past_the_depth_limit_is_reported():
    reasons = {}
    assert read("<p>Top</p>" + "<div>" * 2000 + "x", on_skip=reasons.__setitem__).text == "Top\n"
    assert "depth limit" in reasons["a.html"]
    with pytest.raises(LoadError, match="depth limit"):
        read("<div>" * 2000 + "x")


LOAD_IN_ONE_GIGABYTE = """
import resource
from edgewise.components import LoadError, load_documents
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
try:
    print(load_documents("a.html", encoding="utf-8")[0].text[-40:])
except LoadError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory limit")
@pytest.mark.parametrize(
    "parts, said",
    [
        ({"word ": 4_000_001}, "larger than 20,000,000 bytes"),
        ({"<table>": 1, "<tr><td>1<td>2": 1_000_000}, "400,000 HTML tags"),
        ({"<table>": 1, "<tr><td colspan=1000>x": 190_000}, "colspan"),
        ({"<table><tr>": 1, "<td>x": 1000, "<tr><td>y": 190_000}, "cells"),
        ({"<blockquote>": 900, "x<br>": 2000}, "nested too deeply"),
        ({"<ul><li>": 400, "x<br>": 390_000}, "nested too deeply"),
        ({"<b><i>": 200, "word ": 1_000_000}, "nested too deeply"),
        ({"<table><tr><td colspan=2000000000 rowspan=2000000000>x</table>End": 1}, "End"),
        ({"<ul><li><b>word</b></ul><table><tr><td>1<td>2</table>": 5000, "End": 1}, "End"),
    ],
)
def test_a_page_is_read_or_refused_in_bounded_memory(parts, said):
    Path("a.html").write_text("".join(part * count for part, count in parts.items()))
    assert said in subprocess.check_output([sys.executable, "-c", LOAD_IN_ONE_GIGABYTE], text=True)
