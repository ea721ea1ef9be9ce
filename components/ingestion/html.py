"""From a web page to Markdown."""

import codecs
import re
from typing import Any

from ...compose.errors import needs_extra
from ..documents import Document
from ..errors import LoadError
from .decoding import decode, meant_by
from .html_limits import NOT_MARKUP, check_page, check_size
from .plain import Report, whole_file

# Browsers read these declarations so. One that could be read as ASCII is not in UTF-16.
_IN_BROWSERS = {"ascii": "cp1252", "utf-16": "utf-8", "utf-16-le": "utf-8", "utf-16-be": "utf-8"}
_DECLARATION = re.compile(rf"{NOT_MARKUP}|(?P<tag><(?:meta|\?xml)\s[^<>]*)", re.I | re.S)
_LABEL = re.compile(r"""\b(?:charset|encoding)\s*=[\s"']*([\w:.-]+)""", re.A)


def read_html(data: bytes, source: str, report: Report, encoding: str | None) -> list[Document]:
    """One document, with the page's title. `encoding` wins over what the page declares."""
    check_size(len(data))
    declared = None if encoding else _declared_encoding(data)
    page = decode(data, encoding or declared)
    text = to_markdown(page, report)
    if declared and _is_other_text_in_utf_8(data, page):
        report(f'only in part: it declares {declared} but looks like UTF-8; give encoding="utf-8"')
    # The library gives the title only together with every <meta> tag in front of the text.
    about = _convert(page, with_metadata=True).metadata
    title = about and about.document.title
    return whole_file(text, source, {"title": title} if title else {})


def to_markdown(text: str, report: Report) -> str:
    """The text of a page. `report` hears of a part that cannot be read."""
    check_page(text)
    page = _convert(text, with_metadata=False)
    if faults := "; ".join(warning.message for warning in page.warnings):
        if not page.content:
            raise LoadError(f"it cannot be read as HTML ({faults})")
        report(f"only in part: {faults}")
    content: str = page.content or ""
    return content.replace("\u00ad", "")  # a soft hyphen only says where a line may break


def _declared_encoding(data: bytes) -> str | None:
    for found in _DECLARATION.finditer(data.decode("latin-1")):
        tag = (found["tag"] or "").lower()
        label = _LABEL.search(tag)
        # A page's description may mention a charset too.
        if label and ("content-type" in tag or "content" not in tag[: label.start()]):
            try:
                name = codecs.lookup(meant_by(label[1])).name
            except LookupError:
                continue  # as browsers do
            return _IN_BROWSERS.get(name, name)
    return None


def _is_other_text_in_utf_8(data: bytes, page: str) -> bool:
    """An editor that saves an old page as UTF-8 leaves its declaration as it was."""
    try:
        return not data.isascii() and decode(data, "utf-8") != page
    except LoadError:
        return False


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
