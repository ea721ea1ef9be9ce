"""Each format is read from files that a real program or library wrote."""

import base64
import csv
import io
import json
import random
import subprocess
import zipfile
from email.message import EmailMessage
from pathlib import Path

import openpyxl
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont

from edgewise.components import LoadError, load_documents
from servers import INSTALLED, require

PANDOC = INSTALLED / "pandoc/bin/pandoc"
PICTURE = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
    "+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
TABLE = "| Name | City |\n| --- | --- |\n| Ann | Łódź |\n"
MANUAL = f"""# Boilers

See [the maker](https://example.com/a_(b)) and [below](#visits) for max_steps.

![](data:image/png;base64,{PICTURE})

# Visits

{TABLE}
# End

Call `f[0](x)` last.
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, content=None, **settings):
    """The file's one document, and what was reported about it."""
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    reasons = []
    [document] = load_documents(name, on_skip=lambda _, why: reasons.append(why), **settings)
    return document, "".join(reasons)


def pandoc(text, name, syntax="gfm"):
    require("pandoc", PANDOC.exists())
    subprocess.run([PANDOC, "-s", "-f", syntax, "-o", name], input=text.encode(), check=True)
    return name


@pytest.mark.parametrize("ending", ["docx", "pptx", "odt", "epub", "rtf"])
def test_an_office_file_keeps_order_headings_and_tables(ending):
    text = read(pandoc(MANUAL, f"a.{ending}"))[0].text.replace("**", "").replace("\\[", "[")
    wanted = [
        "# Boilers\n",
        "See the maker and below for max_steps.",
        "# Visits\n",
        TABLE,
        "f[0](x)",
    ]
    places = [text.index(piece) for piece in wanted]
    assert places == sorted(places)
    for noise in ["<", "example.com", "base64", PICTURE[:8], "\\par"]:
        assert noise not in text


@pytest.mark.parametrize("ending", ["docx", "pptx", "odt", "epub", "rtf"])
def test_raised_and_lowered_text_stays_apart(ending):
    text = "Give 10^3^ of H~2~O, or 10^−12^ of it, at most 103."
    assert text in read(pandoc(text, f"a.{ending}", "markdown"))[0].text


def test_raised_text_in_a_sheet_and_in_rtf_as_word_writes_it():
    book = openpyxl.Workbook()
    book.active.append(["Dose"])
    book.active.append([CellRichText("10", TextBlock(InlineFont(vertAlign="superscript"), "3"))])
    book.save("a.xlsx")
    assert "| 10^3^ |" in read("a.xlsx")[0].text
    rtf = r"{\rtf1 10{\ltrch\super\insrsid7 1}{\super 2} H\sub 2\nosupersub O C:\\super x\par}"
    assert read("a.rtf", rtf)[0].text.replace("\\", "").strip() == "10^12^ H~2~O C:super x"


def test_code_in_an_office_file_is_left_as_it_is():
    code = '```\nf[0](x) <a id="k"></a>\n```\n'
    assert read(pandoc(code, "a.docx"))[0].text == code


def test_each_visible_sheet_is_a_table_under_its_own_header():
    book = openpyxl.Workbook()
    book.active.title = "Sales"
    for row in [["Sales by year"], [], ["Name", 2020, 2021], ["A | B", None, 1.5]]:
        book.active.append(row)
    book.create_sheet("Notes").append(["None"])
    hidden = book.create_sheet("Hidden")
    hidden.append(["secret"])
    hidden.sheet_state = "hidden"
    book.save("a.xlsx")
    assert read("a.xlsx")[0].text == (
        "## Sales\n\nSales by year\n\n"
        "| Name | 2020 | 2021 |\n| --- | --- | --- |\n| A \\| B |  | 1.5 |\n\n"
        "## Notes\n\n| None |\n| --- |\n"
    )


def test_a_sheet_with_two_far_corners_is_refused():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "corner"
    book.save("a.xlsx")
    with pytest.raises(LoadError, match="too large"):
        read("a.xlsx")


@pytest.mark.parametrize("ending", ["docx", "pptx", "xlsx", "odt", "epub"])
def test_an_archive_that_unpacks_too_far_is_refused(ending):
    with zipfile.ZipFile(f"a.{ending}", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("content.xml", b" " * 20_000_001)
    with pytest.raises(LoadError, match="unpacks to more than 20,000,000 bytes"):
        read(f"a.{ending}")


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.csv", "Name,City\r\nAnn,Łódź\r\n"),
        ("a.csv", "Name;City\n\nAnn;Łódź;\n;\n"),
        ("a.csv", '"Name", "City"\n"Ann", "Łódź"'),
        ("a.csv", "\ufeffsep=:\r\nName:City\r\nAnn:Łódź"),
        ("a.csv", "Name\tCity\nAnn\tŁódź".encode("utf-16")),
        ("a.tsv", "Name\tCity\nAnn\tŁódź"),
    ],
)
def test_a_table_as_people_save_it(name, content):
    assert read(name, content)[0].text == TABLE


@pytest.mark.parametrize(
    "name, content, row",
    [
        ("a.csv", "Item;Price, net\nTea;1,5\n", "| Tea | 1,5 |"),
        ("a.csv", "Prices\n\nItem;Price\nTea;007\n", "Prices\n\n| Item | Price |"),
        ("a.csv", "Remark\nGood\nFine; a bit slow\nBad\n", "| Fine; a bit slow |"),
        ("a.csv", "a,b\n1,2,3\n", "| a | b |  |\n| --- | --- | --- |\n| 1 | 2 | 3 |"),
        ("a.tsv", 'id\ttext\n1\t"No," he said\n', '| 1 | "No," he said |'),
    ],
)
def test_cells_are_not_cut_or_changed(name, content, row):
    assert row in read(name, content)[0].text


@pytest.mark.parametrize("separator", ",;\t")
def test_a_table_gives_back_what_the_csv_module_wrote(separator):
    rng = random.Random(separator)
    cells = ["tea", "1,5", "a; b", 'say "hi"', "two\nlines", "東京", "007"]
    for _ in range(30):
        rows = [["a", "b", "c"], *(rng.choices(cells, k=3) for _ in range(4))]
        csv.writer(file := io.StringIO(), delimiter=separator).writerows(rows)
        lines = read("a.csv", file.getvalue())[0].text.splitlines()
        assert lines[2:] == [f"| {' | '.join(row)} |".replace("\n", " ") for row in rows[1:]]


def test_a_table_is_decoded_before_it_is_cut():
    # The second byte of ポ is that of the bar.
    content = "品名,都市\nポンプ,東京\n".encode("shift_jis")
    assert "| ポンプ | 東京 |" in read("a.csv", content, encoding="shift_jis")[0].text


def test_json_becomes_an_outline():
    content = (
        '{"town": "\\u0141\\u00f3d\\u017a", "v": 1.10, "v": null, "all": ["a\\nb", {"k": true}]}'
    )
    assert read("a.json", content)[0].text == (
        "- town: Łódź\n- v: 1.10\n- v: null\n- all:\n  - a\n    b\n  - 2:\n    - k: true"
    )


def test_a_notebook_keeps_its_text_code_and_printed_output():
    name = pandoc("# Łódź\n\n```code\nprint(1)\n```\n", "a.ipynb")
    notebook = json.loads(Path(name).read_bytes())
    notebook["metadata"]["language_info"] = {"name": "python"}
    notebook["cells"][1]["outputs"] = [
        {"output_type": "stream", "name": "stdout", "text": ["\x1b[31m```\x1b[0m\n", "1\n"]},
        {"output_type": "display_data", "data": {"image/png": PICTURE, "text/plain": "<Figure>"}},
        {"output_type": "error", "ename": "KeyError", "evalue": "'k'", "traceback": []},
    ]
    assert read(name, json.dumps(notebook, ensure_ascii=False), encoding="cp1252")[0].text == (
        "# Łódź\n\n```python\nprint(1)\n```\n\n"
        "````text\n```\n1\n````\n\n```text\nKeyError: 'k'\n```"
    )


@pytest.mark.parametrize(
    "name, content, said",
    [
        ("a.csv", 'a,b\n1,2\n"3,4\n5,6\n', "the row at line 3"),
        ("a.json", '{"a": 1,\n oops}', "line 2 column 2"),
        ("a.json", "[" * 70 + "]" * 70, "more than 64 levels"),
        ("a.json", "[" * 100_000, "cannot be read as JSON"),
        ("a.ipynb", '{"worksheets": []}', "not a notebook of format 4"),
        ("a.eml", "Subject: Hi\n\nHello".encode("utf-16"), "no e-mail headers"),
        ("a.eml", "Subject: Hi\nContent-Type: text/plain; charset=x-odd\n\nHello", "'x-odd'"),
        ("a.rtf", "plain words", "cannot be read as RTF"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_faulty_file_is_refused_with_its_cause(name, content, said):
    with pytest.raises(LoadError, match=said):
        read(name, content)


def mail(text, **content):
    message = EmailMessage()
    message["Subject"] = "Účet"
    message["From"] = "shop@example.com"
    message["Date"] = "Mon, 04 Mar 2024 10:00:00 +0100"
    message.set_content(text, **content)
    return message


@pytest.mark.parametrize("cte", ["8bit", "base64", "quoted-printable"])
def test_a_mail_is_read_in_its_own_charset(cte):
    content = bytes(mail("Kč 50", charset="cp1250", cte=cte))
    document, reported = read("a.eml", content, encoding="koi8-r")
    assert document.text == (
        "# Účet\n\nFrom: shop@example.com\nDate: Mon, 04 Mar 2024 10:00:00 +0100\n\nKč 50\n"
    )
    assert document.metadata == {
        "source": "a.eml",
        "title": "Účet",
        "from": "shop@example.com",
        "date": "2024-03-04T10:00:00+01:00",
    }
    assert not reported


def test_a_mail_gives_each_text_once_and_names_its_attachments():
    message = mail("Hello")
    message.add_alternative("<h2>Hello</h2>", subtype="html")
    message.add_attachment(base64.b64decode(PICTURE), "image", "png", filename="dot.png")
    message.add_attachment("After the picture", disposition="inline")
    message.add_attachment("attached", filename="notes.txt")
    document, reported = read("a.eml", bytes(message))
    assert document.text.endswith("+0100\n\n## Hello\n\nAfter the picture\n")
    assert reported == "only in part: attachments are dropped (dot.png, notes.txt)"


@pytest.mark.parametrize("start, newline", [("", "\n"), ("\ufeff", "\r\n"), ("\n", "\n")])
def test_front_matter_becomes_metadata(start, newline):
    content = "---\ndate: 2024-03-04\ntags: [a, no]\nyear: 2024\nsource: web\n---\n\n# Head\n"
    document, _ = read("a.md", start + content.replace("\n", newline))
    assert document.text == "# Head\n"
    assert document.metadata == {
        "source": "a.md",
        "record_source": "web",
        "date": "2024-03-04",
        "tags": ["a", "no"],
        "year": 2024,
    }


@pytest.mark.parametrize(
    "block, said",
    [
        ("A first slide", ""),
        ("# A heading", ""),
        ("\nNote: this is prose", ""),
        ("title: a: b", "mapping values"),
        ("a: &a [x, x]\nb: [*a, *a]", "alias"),
        ("a: !!python/name:os.getcwd", "constructor"),
        ("a: !!binary aGk=", "bytes"),
        ("a: &a {b: c}\nd: {<<: *a}", "alias"),
        ("a: &a x\nb: *a", "alias"),
        ("a: &a [*a]", "50 deep"),
        ("a: " + "[" * 60 + "]" * 60, "50 deep"),
        ("a: {title: Hello, world}", "a comma ends the value"),
        ("<<: {a: 1}\nb: 1\nb: 2", "duplicate key"),
        pytest.param("a: " + "x" * 70_000, "65,536", id="long"),
    ],
)
def test_what_is_no_usable_front_matter_stays_text(block, said):
    content = f"---\n{block}\n---\nWords\n"
    document, reported = read("a.md", content)
    assert (document.text, document.metadata) == (content, {"source": "a.md"})
    assert said in reported and bool(said) == bool(reported)


def test_a_picture_embedded_in_markdown_is_dropped():
    assert read("a.md", f"![dot](data:image/png;base64,{PICTURE})")[0].text == "![dot]()"
