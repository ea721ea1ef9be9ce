"""Cutting documents into passages."""

from collections.abc import Iterator, Sequence

from ..compose import Runnable
from .documents import Document
from .errors import needs_extra
from .options import check_count

# The library's time grows with the square of its input, so it sees this many passages at once.
_WINDOW = 24


class Splitter(Runnable[Sequence[Document] | Document, list[Document]]):
    """A node that cuts documents into passages of at most `size` characters (extra `documents`).

    It cuts at the largest boundary that fits: a Markdown heading, paragraph, sentence or word.
    Neighbours share up to `overlap` characters. A passage has the id `<document id>#<number>`
    and its document's metadata, with that id as `parent` and its own offset as `start`.
    """

    def __init__(self, size: int = 1000, overlap: int = 0) -> None:
        check_count("size", size, 1)
        check_count("overlap", overlap, 0)
        if overlap >= size:
            raise ValueError(f"overlap ({overlap}) must be smaller than size ({size})")
        super().__init__(_Cutter(size, overlap))


class _Cutter:
    def __init__(self, size: int, overlap: int) -> None:
        with needs_extra("documents", "Splitter"):
            from semantic_text_splitter import MarkdownSplitter
        self._splitter = MarkdownSplitter(size, overlap=overlap)
        self._window = size * _WINDOW

    def invoke(self, documents: Sequence[Document] | Document) -> list[Document]:
        return [
            Document(
                id=f"{document.id}#{number}",
                text=passage,
                metadata={**document.metadata, "parent": document.id, "start": start},
            )
            for document in ([documents] if isinstance(documents, Document) else documents)
            for number, (start, passage) in enumerate(self._cut(document.text))
        ]

    def _cut(self, text: str) -> Iterator[tuple[int, str]]:
        start = 0
        while start < len(text):
            end = start + self._window
            passages = self._splitter.chunk_indices(text[start:end])
            if end < len(text) and passages and passages[-1][0] > 0:
                # The window may have cut its last passage short, so the next one starts there.
                end = start + passages.pop()[0]
            yield from ((start + offset, passage) for offset, passage in passages)
            start = end
