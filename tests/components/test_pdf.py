"""PDFs: broken words, forms, fonts, reading order and pages."""

from concurrent.futures import ThreadPoolExecutor

import pypdf
import pytest
from pypdf.generic import ArrayObject, DecodedStreamObject, DictionaryObject, NameObject
from pypdf.generic import NumberObject as Number
from reportlab.pdfgen.canvas import Canvas

from edgewise.components import Document, LoadError, Splitter, SqliteIndex, load_documents


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*pages, rotate=0, **settings):
    canvas = Canvas("a.pdf", **settings)
    canvas.setTitle("Café manual")
    for page in pages:
        canvas.translate(300, 400)
        canvas.rotate(rotate)
        text = canvas.beginText(0, 0)
        text.textLines(page)
        canvas.drawText(text)
        canvas.showPage()
    canvas.save()


def change_font(key, value):
    writer = pypdf.PdfWriter(clone_from="a.pdf")
    for font in writer.pages[0]["/Resources"]["/Font"].values():
        font.get_object()[NameObject(key)] = writer._add_object(value)
    writer.write("a.pdf")


def name_glyphs(*names):
    """Make A, B, C and so on show the glyphs with these names."""
    glyphs = ArrayObject([Number(ord("A")), *(NameObject(f"/{name}") for name in names)])
    change_font("/Encoding", DictionaryObject({NameObject("/Differences"): glyphs}))


def map_glyphs(*texts):
    """Make A, B, C and so on mean these texts."""
    pairs = [
        f"<{code:x}> <{text.encode('utf-16-be', 'surrogatepass').hex()}>"
        for code, text in enumerate(texts, ord("A"))
    ]
    table = DecodedStreamObject()
    table.set_data(f"{len(pairs)} beginbfchar {' '.join(pairs)} endbfchar".encode())
    change_font("/ToUnicode", table)


def read():
    reasons = []
    [document] = load_documents("a.pdf", on_skip=lambda source, reason: reasons.append(reason))
    return document.text, " ".join(reasons)


@pytest.mark.parametrize(
    "lines, text",
    [
        ("a hyphen-\nated word", "a hyphenated word"),
        ("see ERR-\n4012", "see ERR-4012"),
        ("a well-\nknown fault", "a well-known fault"),
        ("in 1998-\n2004", "in 1998-2004"),
        ("an e-\nmail in non-\nEnglish", "an e-mail in non-English"),
        ("an HTTP-\nbased OP-\nTION", "an HTTP-based OPTION"),
        ("state-of-the-\nart, or state-of-the-art", "state-of-the-art, or state-of-the-art"),
        ("a long-\nterm, long term", "a long-term, long term"),
        ("data-\nbase: data base, database", "database: data base, database"),
        ("die Grö-\nße", "die Größe"),
        ("a dash -\nstays", "a dash -\nstays"),
    ],
)
def test_a_word_broken_at_a_line_end_is_whole_again(lines, text):
    write(lines)
    assert read() == (text, "")


@pytest.mark.parametrize("query", ["hyphenated", "ERR-4012", "well-known", "long-term"])
async def test_search_finds_a_broken_word(query):
    write("A hyphen-\nated line names ERR-\n4012, a well-\nknown long-\nterm fault.")
    with SqliteIndex() as index:
        await index.add([*load_documents("a.pdf"), Document(id="b", text="ERR-17 is another.")])
        found = await index.retriever().invoke(query)
    assert found[0].id == "a.pdf"


@pytest.mark.parametrize("merged", [False, True])
def test_a_form_gives_what_is_filled_in_with_its_name(merged):
    canvas = Canvas("a.pdf")
    canvas.drawString(50, 700, "Order")
    form = canvas.acroForm
    form.textfield(name="f1", tooltip="City:")
    form.textfield(name="empty")
    form.textfield(name="pin", value="1234", fieldFlags="password")
    form.textfield(name="internal", value="unseen", annotationFlags="hidden")
    form.checkbox(name="express", checked=True)
    form.checkbox(name="gift", checked=False)
    form.radio(name="size", value="small", selected=False)
    form.radio(name="size", value="large", selected=True)
    form.listbox(name="pet", value="cat", options=["cat", "dog"])
    canvas.showPage()
    canvas.save()
    writer = pypdf.PdfWriter(clone_from="a.pdf")
    writer.update_page_form_field_values(writer.pages[0], {"f1": "Zürich"})
    if merged:
        del writer.root_object["/AcroForm"]
    writer.write("a.pdf")
    assert read() == ("Order\n\nCity: Zürich\nexpress: Yes\nsize: large\npet: cat", "")


def test_a_font_may_have_its_own_encoding():
    write("Aena Bne Cow")
    name_glyphs("zcaron", "fi", "fl")
    assert read() == ("žena fine flow", "")


def test_a_glyph_may_mean_several_letters_or_a_rare_one():
    write("oAce Bne C")
    map_glyphs("ffi", "\ufb01", "\U00020bb7")
    assert read() == ("office fine \U00020bb7", "")


@pytest.mark.parametrize("meaning", [None, "\x00", "\x01", "\ue000", "\ud800"], ids=ascii)
def test_a_glyph_without_a_meaning_is_marked_and_reported(meaning):
    write("fine", "oAce")
    if meaning:
        map_glyphs(meaning)
    else:
        name_glyphs("g17")
    text, reason = read()
    assert text == "fine\f\n\no\ufffdce"
    assert "which letters it shows on page 2" in reason


def test_a_file_of_glyphs_without_a_meaning_is_refused():
    write("ABBA")
    name_glyphs("g17", "g18")
    with pytest.raises(LoadError, match=r"fonts.*OCR"):
        read()


@pytest.mark.parametrize("rotate", [0, 90])
def test_right_to_left_text_comes_in_reading_order(rotate):
    write("FEDC BA", rotate=rotate)
    map_glyphs(*"זהספרי")
    assert read() == ("זה ספרי", "")


@pytest.mark.parametrize(
    "line, glyphs, right",
    [("the words DC BA mean this", "זהאב", "זה אב"), ("CBA", ["س", "لا", "م"], "سلام")],
)
def test_right_to_left_text_is_never_silently_out_of_order(line, glyphs, right):
    write(line)
    map_glyphs(*glyphs)
    text, reason = read()
    assert right in text or "out of order on page 1" in reason


def test_passages_know_their_page_and_blank_pages_are_named():
    write("First page.", "", "Third page.")
    reasons = {}
    [document] = load_documents("a.pdf", on_skip=reasons.__setitem__)
    assert document.metadata == {"source": "a.pdf", "pages": 3, "title": "Café manual"}
    assert "no text on page 2;" in reasons["a.pdf"]
    assert [passage.metadata["page"] for passage in Splitter(12).sync.invoke(document)] == [1, 3]


def test_only_a_password_for_opening_keeps_a_file_out():
    write("Readable.", encrypt="")
    assert read() == ("Readable.", "")
    write("Secret.", encrypt="word")
    with pytest.raises(LoadError, match="needs a password"):
        read()


def test_a_scan_and_a_damaged_file_are_refused(tmp_path):
    write("")
    with pytest.raises(LoadError, match="OCR"):
        read()
    (tmp_path / "a.pdf").write_bytes((tmp_path / "a.pdf").read_bytes()[:200])
    with pytest.raises(LoadError, match="cannot be read as PDF"):
        read()


def test_threads_may_read_at_once():
    pages = [f"Page {number}." for number in range(20)]
    write(*pages)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: read(), range(32))) == {("\f\n\n".join(pages), "")}
