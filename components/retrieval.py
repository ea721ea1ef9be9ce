"""The embedded search index, and the node that queries it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import anyio.to_thread

from ..compose import Context, Runnable
from .documents import Document
from .errors import SearchError
from .filters import conditions
from .options import check_count, overlay
from .sqlite_store import SqliteStore


@dataclass(frozen=True, kw_only=True)
class RetrieverOptions:
    """Settings for the searches of one run.

    The most closely aimed `top_k` stands. Filters add up, so a narrower option never lifts a
    wider one. A filter maps keys of the metadata to a value, or to a list of allowed values.
    """

    top_k: int | None = None
    filter: Mapping[str, object] | None = None

    def __post_init__(self) -> None:
        if self.top_k is not None:
            check_count("top_k", self.top_k, 1)
        if self.filter is not None:
            conditions(self.filter)


class SqliteIndex:
    """Documents in a SQLite file, or in memory, ranked by BM25 over their text and `title`.

    A file that is not an index, is damaged or has a newer format raises `SearchError`, and is
    never written to. One index serves any number of tasks and threads. `sync` has blocking
    forms of `add` and `delete`, and a `with` block closes the index.
    """

    def __init__(self, path: str | os.PathLike[str] = ":memory:") -> None:
        self._store = SqliteStore(path)
        self.sync = _BlockingIndex(self._store)

    async def add(self, documents: Iterable[Document]) -> int:
        """Store all the documents or none, replacing by id. Gives how many were new or changed."""
        return await anyio.to_thread.run_sync(self.sync.add, documents)

    async def delete(
        self, ids: Iterable[str] | None = None, *, filter: Mapping[str, object] | None = None
    ) -> int:
        """Remove the documents that have these ids and pass this filter. Gives how many."""
        return await anyio.to_thread.run_sync(lambda: self.sync.delete(ids, filter=filter))

    def retriever(
        self, top_k: int = 5, *, require_filter: bool = False
    ) -> Runnable[str, list[Document]]:
        """A node from any text to the `top_k` best documents that share a word with it.

        With `require_filter`, a run whose `RetrieverOptions` hold no filter is refused.
        """
        defaults = RetrieverOptions(top_k=top_k)

        def search(query: str, ctx: Context) -> list[Document]:
            layers = ctx.options(RetrieverOptions)
            wanted = [test for layer in layers for test in conditions(layer.filter or {})]
            if require_filter and not wanted:
                raise SearchError(
                    "this retriever requires a filter: "
                    'pass options=[RetrieverOptions(filter={"tenant": ...})] to the call'
                )
            return self._store.search(query, overlay(defaults, layers).top_k or top_k, wanted)

        return Runnable(search, name="retriever")

    def close(self) -> None:
        """Release the file, once a call in progress has finished. Closing twice is harmless."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class _BlockingIndex:
    def __init__(self, store: SqliteStore) -> None:
        self._store = store

    def add(self, documents: Iterable[Document]) -> int:
        """`SqliteIndex.add`, blocking."""
        return self._store.add([documents] if isinstance(documents, Document) else documents)

    def delete(
        self, ids: Iterable[str] | None = None, *, filter: Mapping[str, object] | None = None
    ) -> int:
        """`SqliteIndex.delete`, blocking."""
        wanted = [] if filter is None else conditions(filter)
        if ids is not None:
            return self._store.delete([ids] if isinstance(ids, str) else list(ids), wanted)
        if not wanted:
            raise ValueError('delete needs ids, or a filter such as filter={"source": path}')
        return self._store.delete(None, wanted)
