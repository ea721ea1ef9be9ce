"""Which reader takes which file."""

from collections.abc import Callable
from functools import partial
from typing import get_args

from ..documents import Document
from .front_matter import read_markdown
from .html import read_html
from .json_files import read_json, read_json_lines, read_notebook
from .mail import read_mail
from .office import Kind, read_office
from .pdf import read_pdf
from .plain import Report, read_text
from .tables import read_csv

# A reader takes a file's bytes, its source, a function to call with what it leaves out, and the
# caller's encoding. It raises `LoadError`, with the reason alone, if it can read nothing.
Reader = Callable[[bytes, str, Report, str | None], list[Document]]

READERS: dict[str, Reader] = {
    **dict.fromkeys((".txt", ".text", ".rst", ".adoc"), read_text),
    **dict.fromkeys((".md", ".markdown", ".mdx"), read_markdown),
    **dict.fromkeys((".html", ".htm", ".xhtml"), read_html),
    **dict.fromkeys((".jsonl", ".ndjson"), read_json_lines),
    **dict.fromkeys((".csv", ".tsv"), read_csv),
    **{f".{kind}": partial(read_office, kind) for kind in get_args(Kind)},
    ".json": read_json,
    ".ipynb": read_notebook,
    ".eml": read_mail,
    ".pdf": lambda data, source, report, encoding: read_pdf(data, source, report),
}
