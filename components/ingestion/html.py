"""From a web page to Markdown."""

import codecs
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...compose.errors import needs_extra
from ..documents import Document
from ..errors import LoadError
from .decoding import decode

# The converter aborts the process when memory runs out, so what it would need is checked first.
MAX_HTML_SIZE = 20_000_000
MAX_HTML_TAGS = 400_000
_MAX_CELLS = 5_000_000
_MAX_NESTED_TEXT = 100_000_000

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",  # it starts with the mark of UTF-16
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# On the web these names mean a larger character set (https://encoding.spec.whatwg.org).
# A declaration that could be read as ASCII is not in UTF-16, whatever it says.
_ON_THE_WEB = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "iso8859-11": "cp874",
    "tis-620": "cp874",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "big5hkscs",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    **dict.fromkeys(("utf-16", "utf-16-le", "utf-16-be"), "utf-8"),
}
_NOT_MARKUP = r"<!--.*?(?:-->|\Z)|<(?P<raw>script|style)\b.*?(?:</(?P=raw)|\Z)"
_DECLARATION = re.compile(rf"{_NOT_MARKUP}|(?P<tag><(?:meta|\?xml)\s[^<>]*)", re.I | re.S)
_LABEL = re.compile(r"""\b(?:charset|encoding)\s*=[\s"']*([\w:.-]+)""", re.A)
_STRUCTURE = re.compile(
    rf"{_NOT_MARKUP}|<(?P<end>/?)(?P<name>table|t[rdh]|blockquote|[uo]l)(?=[\s/>])(?P<rest>[^<>]*)",
    re.I | re.S,
)
_COLSPAN = re.compile(r"""colspan\s*=[\s"'+]*0*([0-9]{1,4})""", re.I)


def read_html(
    data: bytes, source: str, report: Callable[[str], None], encoding: str | None
) -> list[Document]:
    """One document, with the page's title. `encoding` wins over what the page declares."""
    _check_size(len(data))
    page = decode(data, encoding or _declared_encoding(data))
    text = to_markdown(page, report)
    if not text.strip():
        raise LoadError("it holds no text")
    # The library gives the title only together with every <meta> tag in front of the text.
    about = _convert(page, with_metadata=True).metadata
    title = about and about.document.title
    metadata = {"source": source} | ({"title": title} if title else {})
    return [Document(id=source, text=text, metadata=metadata)]


def to_markdown(text: str, report: Callable[[str], None] | None = None) -> str:
    """The text of a page. A part that cannot be read goes to `report`, or else is an error."""
    _check_size(len(text))
    if text.count("<") > MAX_HTML_TAGS:
        raise LoadError(f"it has more than {MAX_HTML_TAGS:,} HTML tags; split it into several")
    _check_growth(text)
    page = _convert(text, with_metadata=False)
    if faults := "; ".join(warning.message for warning in page.warnings):
        if not (page.content and report):
            raise LoadError(f"it cannot be read as HTML ({faults})")
        report(f"only in part: {faults}")
    content: str = page.content or ""
    return content.replace("\u00ad", "")  # a soft hyphen only says where a line may break


def _declared_encoding(data: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding
    for found in _DECLARATION.finditer(data.decode("latin-1")):
        tag = (found["tag"] or "").lower()
        label = _LABEL.search(tag)
        # A page's description may mention a charset too.
        if label and ("content-type" in tag or "content" not in tag[: label.start()]):
            try:
                name = codecs.lookup(label[1].removeprefix("x-")).name
            except LookupError:
                continue  # as browsers do
            return _ON_THE_WEB.get(name, name)
    return None


def _check_size(size: int) -> None:
    if size > MAX_HTML_SIZE:
        raise LoadError(f"its HTML is larger than {MAX_HTML_SIZE:,} bytes; split it into several")


@dataclass
class _Table:
    rows: int = 0
    columns: int = 0
    columns_in_row: int = 0


def _check_growth(text: str) -> None:
    """Refuse a page whose Markdown would be far larger than its HTML.

    Each row is filled up to its table's width. Each level of quote or list copies its text, and
    indents every line of it.
    """
    tables = [_Table()]
    levels: Counter[str] = Counter()
    cells = nested_text = start = 0
    for tag in _STRUCTURE.finditer(text + "</table>"):
        depth = levels.total()
        lines = text.count("<", start, tag.end()) + text.count("\n", start, tag.end())
        nested_text += depth * (tag.end() - start + depth * lines)
        start = tag.end()
        name, table = (tag["name"] or "").lower(), tables[-1]
        cells -= table.rows * table.columns
        if name in ("blockquote", "ul", "ol"):
            levels[name] = max(0, levels[name] + (-1 if tag["end"] else 1))
        elif tag["end"]:
            if name == "table" and len(tables) > 1:
                tables.pop()
        elif name == "table":
            tables.append(_Table())
        elif name == "tr":
            table.rows += 1
            table.columns_in_row = 0
        elif name in ("td", "th"):
            span = _COLSPAN.search(tag["rest"])
            table.rows = table.rows or 1
            table.columns_in_row += min(int(span[1]), 1000) if span else 1  # HTML's own maximum
            table.columns = max(table.columns, table.columns_in_row)
        cells += table.rows * table.columns
        if cells > _MAX_CELLS:
            raise LoadError(f"its tables span more than {_MAX_CELLS:,} cells; check each colspan")
        if nested_text > _MAX_NESTED_TEXT:
            raise LoadError("its quotes or lists are nested too deeply; check their end tags")


class _AltText:
    """A visitor for the converter, whose options keep an image's address or drop its text too."""

    def visit_image(self, context: object, address: str, alt: str, title: str) -> dict[str, str]:
        return {"type": "custom", "output": alt}


def _convert(text: str, *, with_metadata: bool) -> Any:
    with needs_extra("documents", "load_documents"):
        import html_to_markdown as html
    options = html.ConversionOptions(
        # The library's own clean-up drops <header> and <form>, which often hold the content.
        preprocessing=html.PreprocessingOptions(enabled=False),
        exclude_selectors=["nav"],
        extract_metadata=with_metadata,
        strip_tags=["a", "audio", "iframe", "video"],  # their text stays, their addresses go
        include_blockquote_citations=False,
        inline_data_media="alt_text_only",
        compact_tables=True,
        sup_symbol="^",
        sub_symbol="~",
    )
    visitor: Any = _AltText()
    try:
        return html.convert(text, options, visitor)
    except html.ConversionError as error:
        raise LoadError(f"it cannot be read as HTML ({error})") from None
