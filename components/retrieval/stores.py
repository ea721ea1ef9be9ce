"""What an index needs of the place that keeps its passages, and the rules that all such share."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, Protocol

from pydantic import JsonValue, TypeAdapter, ValidationError

from ..documents import Document, headings_of
from ..errors import SearchError
from .filters import Condition

_MAX_QUERY_CHARACTERS = 20_000
_METADATA = TypeAdapter(dict[str, JsonValue])
# The numbers of passages, and their scores.
Ranking = list[tuple[int, float]]


class Stored(NamedTuple):
    """A passage in an index. `metadata` is JSON."""

    number: int
    id: str
    metadata: str


# Gives the passages that meet all of the conditions.
Passing = Callable[[list[Condition]], list[Stored]]
# Gives the passages that an `add` removes, each once.
Outdated = Callable[[Passing], list[Stored]]


class Store(Protocol):
    """Calls block, and may come from any thread. Each write is all or nothing."""

    def vectors_for(self, documents: list[Document]) -> dict[str, bytes | None]:
        """Each distinct text to embed, with its vector if the index already has one."""

    def add(
        self,
        documents: list[Document],
        vectors: Mapping[str, bytes],
        prune: list[Condition] | None,
        outdated: Outdated,
    ) -> tuple[int, list[str]]:
        """Replace by id, and then remove what is `outdated`, in the same transaction.

        The ids are distinct, and each replacement must pass `check_replaces` with `prune`.
        Gives how many were new or changed, and the ids of the outdated.
        """

    def read(
        self, ids: list[str] | None, conditions: list[Condition], limit: int | None
    ) -> list[Document]:
        """The passages that have these ids and meet the conditions, in the order stored."""

    def count(self, conditions: list[Condition]) -> int:
        """How many passages meet the conditions."""

    def lacks(self, keys: list[str], within: list[Condition]) -> list[str]:
        """The keys under which no passage `within` has a fact, or none if there is no passage."""

    def delete(self, ids: list[str] | None, conditions: list[Condition]) -> int:
        """Gives how many were removed."""

    def erase(self) -> None:
        """Rid the storage of the text that earlier calls removed."""

    def search(
        self, query: str, vector: bytes | None, count: int, conditions: list[Condition]
    ) -> list[list[Document]]:
        """The best passages by words and, given the query's vector, the best by meaning."""

    def close(self) -> None:
        """Later calls raise `SearchError`."""


def check_model(index: str, stored: str | None, model: str | None) -> None:
    if stored != model:
        made, given = (
            "no embedder" if name is None else f"the embedder {name!r}" for name in (stored, model)
        )
        raise SearchError(
            f"the index {index} was made with {made}, and opened with {given}: "
            f"open it with {made}, or make another index"
        )


def check_width(index: str, model: str | None, stored: int, vectors: Iterable[bytes]) -> int:
    """Gives the one width of the `stored` vectors and these. 0 stands for having none."""
    usual, *others = dict.fromkeys(filter(None, [stored, *(len(v) // 4 for v in vectors)])) or [0]
    if others:
        raise SearchError(
            f"the index {index} has vectors of {usual} numbers, and the embedder {model!r} gave "
            f"{others[0]}: use the model and settings that it was made with, or make another index"
        )
    return usual


def check_query(query: str) -> None:
    if len(query) > _MAX_QUERY_CHARACTERS:
        raise SearchError(
            f"the query has {len(query):,} characters, and a search takes at most "
            f"{_MAX_QUERY_CHARACTERS:,}: search for the question alone, or for parts in turn"
        )


def digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


def searched_text(document: Document) -> str:
    """What is indexed and embedded: the title, the headings and the text."""
    title = document.metadata.get("title")
    lines = ([str(title)] if title else []) + headings_of(document)
    return "\n".join([*dict.fromkeys(lines), document.text]).encode(errors="replace").decode()


def document_of(
    id: str | bytes, text: str | bytes, metadata: str, *, score: float | None = None
) -> Document:
    """The passage that a store's row holds. PostgreSQL keeps its id and text as UTF-8."""
    id, text = (each if isinstance(each, str) else each.decode() for each in (id, text))
    return Document(id=id, text=text, metadata=json.loads(metadata), score=score)


def stored_metadata(document: Document) -> str:
    try:
        _METADATA.validate_python(document.metadata)
    except ValidationError as error:
        fault = error.errors()[0]
        raise SearchError(
            f"nothing was added: the metadata {fault['loc'][0]!r} of document {document.id!r} "
            f"holds a {type(fault['input']).__name__}; use str, number, bool, None, list or dict"
        ) from None
    try:
        f"{document.id}{document.text}{''.join(document.metadata)}".encode()
    except UnicodeEncodeError:
        raise SearchError(
            f"nothing was added: document {document.id!r} holds half a surrogate pair; "
            "decode its source again with the right encoding"
        ) from None
    return json.dumps(document.metadata, sort_keys=True)
