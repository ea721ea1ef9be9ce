"""From a PDF to its text and the values of its form."""

import ctypes
import re
import threading
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

from ...compose.errors import needs_extra
from ...compose.internal import PerProcess
from ..documents import Document
from ..errors import LoadError
from .hyphens import SOFT_HYPHEN, mend_words
from .plain import Report

# PDFium may be used by only one thread at a time, even on different files.
_LOCK = PerProcess(threading.Lock)

_UNKNOWN = "\ufffd"
_LINE_END_HYPHEN = 2  # the code that PDFium puts in place of the hyphen and the line end
# Control codes and private-use characters mean something only in their font. A private-use
# character that does not follow a letter or another one is usually a list's bullet.
_MEANINGLESS = re.compile(
    r"[\x00-\x08\x0e-\x1f\x7f-\x9f\ufffe\uffff]|(?<=\w)[\ue000-\uf8ff]|[\ue000-\uf8ff]{2,}"
)
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")


class _Page(NamedTuple):
    text: str
    out_of_order: bool


def read_pdf(data: bytes, source: str, report: Report) -> list[Document]:
    """One document, with a form feed between pages. `report` hears of each page in doubt."""
    with needs_extra("documents", "load_documents"):
        import pypdfium2 as pdfium
    try:
        with _LOCK.get(), closing(pdfium.PdfDocument(data)) as file:
            pages = _read_pages(pdfium.raw, file)
            title = _string(pdfium.raw.FPDF_GetMetaText, file, b"Title")
            is_xfa = file.get_formtype() == pdfium.raw.FORMTYPE_XFA_FULL
    except pdfium.PdfiumError as error:
        if error.err_code == pdfium.raw.FPDF_ERR_PASSWORD:
            raise LoadError("it needs a password; save a copy without one") from None
        raise LoadError(f"it cannot be read as PDF ({error})") from None

    # A page of nothing but unknown characters would only fill passages.
    texts = [page.text if page.text.replace(_UNKNOWN, "").strip() else "" for page in pages]
    unmapped = _numbers([_UNKNOWN in page.text for page in pages])
    if not any(texts):
        if unmapped:
            raise LoadError("its fonts do not say which letters they show; it needs OCR first")
        raise LoadError("it holds no text; a scan needs OCR first")
    faults = []
    if blank := _numbers([not page.text for page in pages]):
        faults.append(f"no text on page {blank}; a scan needs OCR first")
    if unmapped:
        faults.append(f"a font does not say which letters it shows on page {unmapped}; OCR can")
    if unordered := _numbers([page.out_of_order for page in pages]):
        faults.append(f"right-to-left text may be out of order on page {unordered}; check it")
    if is_xfa:
        faults.append("its XFA form cannot be read; print it to a new PDF")
    if faults:
        report(f"only in part: {'; '.join(faults)}")
    metadata = {"source": source, "pages": len(pages)} | ({"title": title} if title else {})
    return [Document(id=source, text=mend_words("\f\n\n".join(texts)), metadata=metadata)]


def _numbers(chosen: list[bool]) -> str:
    return ", ".join(str(number) for number, is_chosen in enumerate(chosen, 1) if is_chosen)


def _read_pages(api: Any, file: Any) -> list[_Page]:
    """Close all that is opened here: the garbage collector would do so without the lock."""
    # Not `init_forms`, which misses the fields of merged files that have lost their form's index.
    settings = api.FPDF_FORMFILLINFO(version=2)
    form = api.FPDFDOC_InitFormFillEnvironment(file, settings)
    try:
        return [_read_page(api, form, page) for page in file]
    finally:
        api.FPDFDOC_ExitFormFillEnvironment(form)


def _read_page(api: Any, form: Any, page: Any) -> _Page:
    with ExitStack() as stack:
        stack.callback(page.close)
        layer = stack.enter_context(closing(page.get_textpage()))
        characters = [_character(api, layer.raw, at) for at in range(layer.count_chars())]
        api.FORM_OnAfterLoadPage(page, form)
        stack.callback(api.FORM_OnBeforeClosePage, page, form)
        # Each button of a radio group gives the value of the whole group.
        fields = "\n".join(dict.fromkeys(_fields(api, form, page)))
        text = "".join(characters).strip() + "\n\n" + fields
        return _Page(_clean(text), _out_of_order(api, layer.raw, characters))


def _character(api: Any, layer: Any, at: int) -> str:
    # PDFium's calls for a whole page give an unmapped glyph's number as if it were a letter.
    code = api.FPDFText_GetUnicode(layer, at)
    if code == _LINE_END_HYPHEN and api.FPDFText_IsHyphen(layer, at):
        return SOFT_HYPHEN
    if code > 0x10FFFF or api.FPDFText_HasUnicodeMapError(layer, at):
        return _UNKNOWN
    return chr(code)


def _clean(text: str) -> str:
    # A character past U+FFFF comes as a surrogate pair, and a faulty font gives half of one.
    text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return _MEANINGLESS.sub(_UNKNOWN, "\n".join(text.splitlines())).strip()


def _out_of_order(api: Any, layer: Any, characters: list[str]) -> bool:
    """Whether some right-to-left letter does not stand to the left of the one before it.

    PDFium guesses the reading order. It turns around the words of a phrase in a left-to-right
    line, and the letters that share one glyph.
    """
    if not _RIGHT_TO_LEFT.search("".join(characters)):
        return False
    x, y, matrix = ctypes.c_double(), ctypes.c_double(), api.FS_MATRIX()
    previous = None
    for at, character in enumerate(characters):
        direction = unicodedata.bidirectional(character)
        if direction in ("L", "B"):  # a left-to-right letter, or a line end
            previous = None
        elif direction in ("R", "AL") and character.isalpha():
            api.FPDFText_GetCharOrigin(layer, at, x, y)
            api.FPDFText_GetMatrix(layer, at, matrix)
            if previous:
                # The step is measured along the line, which may be rotated.
                step = (x.value - previous[0]) * matrix.a + (y.value - previous[1]) * matrix.b
                if step >= 0:
                    return True
            previous = (x.value, y.value)
    return False


def _fields(api: Any, form: Any, page: Any) -> Iterator[str]:
    """A line `name: value` for each visible field that is filled in.

    Flattening the page would give values without names, and a list's options that are not chosen.
    """
    unseen = api.FPDF_ANNOT_FLAG_HIDDEN | api.FPDF_ANNOT_FLAG_NOVIEW
    for number in range(api.FPDFPage_GetAnnotCount(page)):
        field = api.FPDFPage_GetAnnot(page, number)
        try:
            if not api.FPDFAnnot_GetFlags(field) & unseen and (value := _value(api, form, field)):
                label = _string(api.FPDFAnnot_GetFormFieldAlternateName, form, field)
                name = label or _string(api.FPDFAnnot_GetFormFieldName, form, field)
                yield f"{name.removesuffix(':')}: {value}"
        finally:
            api.FPDFPage_CloseAnnot(field)


def _value(api: Any, form: Any, field: Any) -> str:
    kind = api.FPDFAnnot_GetFormFieldType(form, field)
    value = _string(api.FPDFAnnot_GetFormFieldValue, form, field)
    if kind == api.FPDF_FORMFIELD_TEXTFIELD:
        flags = api.FPDFAnnot_GetFormFieldFlags(form, field)
        return "" if flags & api.FPDF_FORMFLAG_TEXT_PASSWORD else value
    if kind in (api.FPDF_FORMFIELD_CHECKBOX, api.FPDF_FORMFIELD_RADIOBUTTON):
        return "" if value == "Off" else value
    if kind in (api.FPDF_FORMFIELD_COMBOBOX, api.FPDF_FORMFIELD_LISTBOX):
        chosen = [
            _string(api.FPDFAnnot_GetOptionLabel, form, field, option)
            for option in range(api.FPDFAnnot_GetOptionCount(form, field))
            if api.FPDFAnnot_IsOptionSelected(form, field, option)
        ]
        return ", ".join(chosen) or value
    return ""


def _string(get: Callable[..., int], *arguments: Any) -> str:
    """Call a PDFium function that fills a buffer with UTF-16: once for the size, then to fill."""
    size = get(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    get(*arguments, buffer, size)
    return bytes(buffer)[:-2].decode("utf-16-le", "replace").strip()
