"""Cutting documents into passages."""

import re
from bisect import bisect
from collections.abc import Iterator, Sequence

from ...compose import Runnable
from ...compose.errors import needs_extra
from ...compose.internal import MAX_NATIVE, check_count, copy_data
from ..documents import Document, inherit_load, set_aside
from .cutting import Cutting
from .outline import outline


class Splitter(Runnable[Sequence[Document] | Document, list[Document]]):
    """A node that cuts documents into passages of at most `size` characters (extra `documents`).

    Each Markdown section starts a passage. Within one, it cuts at the largest boundary that fits:
    a paragraph, line, sentence or word. Neighbours in a section share up to `overlap` characters.
    A heading, code fence or table header stays with its text, and a table's later passages
    repeat its header.

    A passage has the id `<document id>#<number>` and a copy of its document's metadata, with that
    id as `parent`, its section's `headings`, and as `start` the offset of its text after any
    repeated header. The final one has `last`, and those of a PDF have the `page` that they start
    on. A document's own `parent`, `headings`, `start` or `last` is kept as `record_<key>`.
    """

    def __init__(self, size: int = 1000, overlap: int = 0) -> None:
        size = check_count("size", size, 1, MAX_NATIVE)
        overlap = check_count("overlap", overlap, 0)
        if overlap >= size:
            raise ValueError(f"overlap ({overlap}) must be smaller than size ({size})")
        super().__init__(_Cutter(size, overlap))


class _Cutter:
    def __init__(self, size: int, overlap: int) -> None:
        with needs_extra("documents", "Splitter"):
            from markdown_it import MarkdownIt
            from semantic_text_splitter import TextSplitter
        self._parser = MarkdownIt("commonmark").enable("table")
        # The parser lists its rules on first use, which is not safe in two threads at once.
        self._parser.parse("text")
        self._plain_splitter = TextSplitter
        self._size = size
        self._overlap = overlap

    def invoke(self, documents: Sequence[Document] | Document) -> list[Document]:
        given = [documents] if isinstance(documents, Document) else documents
        return [passage for document in given for passage in self._passages(document)]

    def _passages(self, document: Document) -> Iterator[Document]:
        blocks = outline(self._parser, document.text)
        cuts = Cutting(document.text, blocks, self._size, self._overlap, self._fit).cuts()
        page_ends = [found.start() for found in re.finditer("\f", document.text)]
        inherited = set_aside(document.metadata, ["parent", "headings", "start", "last"])
        for number, (header, start, end, headings) in enumerate(cuts):
            metadata = copy_data(inherited) | {"parent": document.id, "start": start}
            if headings:
                metadata["headings"] = headings
            if metadata.get("pages") == len(page_ends) + 1:
                metadata.setdefault("page", bisect(page_ends, start) + 1)
            if number == len(cuts) - 1:
                metadata["last"] = True
            text = header + document.text[start:end]
            passage = Document(id=f"{document.id}#{number}", text=text, metadata=metadata)
            inherit_load(passage, document)
            yield passage

    def _fit(self, text: str, room: int) -> int:
        chunks = self._plain_splitter(room).chunk_indices(text)
        return min(room, chunks[0][0] + len(chunks[0][1])) if chunks else room
