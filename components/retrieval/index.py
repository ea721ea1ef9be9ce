"""The search indexes, and the node that queries them."""

import builtins
import copy
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, Self, TypeVar

import anyio.to_thread

from ...compose import Context, Runnable, register_codec
from ...compose.errors import needs_extra
from ...compose.internal import MAX_NATIVE, check_count, retry, retry_blocking
from ..documents import Document
from ..errors import SearchError
from ..options import overlay
from . import RetrieverOptions
from .embedders import Embedder
from .filters import Condition, OneOf, conditions, required_keys
from .fusion import best
from .scopes import Scope
from .setup import Setup
from .sqlite_store import SqliteStore
from .stores import Store, check_query
from .views import View

T = TypeVar("T")

# How many passages each ranking brings to the fusion, at least.
_CANDIDATES = 100


class Added(int):
    """What `add` gives: how many documents were new or changed. `removed` has the ids that went."""

    removed: list[str]

    def __new__(cls, changed: int, removed: Iterable[str] = ()) -> Self:
        added = super().__new__(cls, changed)
        added.removed = list(removed)
        return added


# A node may return it, as any int. Checkpoints store it under this module's name.
register_codec(Added, lambda added: [int(added), added.removed], lambda parts: Added(*parts))


class Index:
    """What `SqliteIndex` and `PostgresIndex` do alike."""

    # Left out of a cache's key.
    _unkeyed: ClassVar[tuple[str, ...]] = ("sync",)

    def __init__(
        self, open_store: Callable[[Setup], Store], embedder: Embedder | None, language: str | None
    ) -> None:
        if embedder is not None and not (
            isinstance(getattr(embedder, "model", None), str) and hasattr(embedder, "invoke")
        ):
            raise TypeError(
                "an embedder has a `model` name and `async invoke(texts)`, as LocalEmbedder(name) "
                f"does; this {type(embedder).__name__} has not"
            )
        self._setup = Setup(embedder, language)
        self._store = open_store(self._setup)
        self._view = View(self._store, Scope({}))
        self.sync = _BlockingIndex(self)

    def scope(self, /, **tags: str | int | float) -> Self:
        """A view of the documents that have these values in their metadata, such as a tenant's.

        It has the index's methods. It tags what it adds, keeps its ids apart from other scopes',
        and reaches no other document. Closing it leaves the index open.
        """
        scoped = copy.copy(self)
        scoped._view = View(self._store, self._view.scope.narrowed(tags))
        scoped.sync = _BlockingIndex(scoped)
        return scoped

    async def add(
        self, documents: Iterable[Document], *, prune: Mapping[str, object] | bool = False
    ) -> Added:
        """Store all the documents or none, replacing by id. Gives how many were new or changed.

        Only texts that the index lacks are embedded. A `Splitter`'s last passage of a document
        removes those that came after it, and a loaded file replaces itself under another path.
        `prune=True` removes every document but these, and a filter as `prune` does so among the
        documents that pass it. Files that `load_documents` could not read are not pruned. The
        result's `removed` lists the ids that went.

        Raises `SearchError` if two of the documents share an id, or if one has the id of a stored
        document with another `source` or `tenant`, or with other values for the keys of `prune`.
        """
        within = [] if isinstance(prune, bool) else conditions(prune)
        if not (within or isinstance(prune, bool)):
            raise ValueError('prune is True, or a filter such as prune={"source": path}')
        given = await anyio.to_thread.run_sync(_listed, documents)
        change = await self._in_thread(self._view.plan, given, within if prune else None)
        vectors: dict[str, bytes] = {}
        if self._setup.model is not None:
            await self._setup.check_vectors(self._store)
            known = await self._in_thread(self._store.vectors_for, change.documents)
            vectors = {text: vector for text, vector in known.items() if vector}
            missing = [text for text in known if text not in vectors]
            vectors.update(zip(missing, await self._setup.embed_passages(missing), strict=True))
        changed, removed = await self._in_thread(self._view.add, change, vectors)
        await self._in_thread(self._store.erase)
        return Added(changed, removed)

    async def delete(
        self, ids: Iterable[str] | None = None, *, filter: Mapping[str, object] | None = None
    ) -> int:
        """Remove the documents that have these ids and pass this filter. Gives how many."""
        selection = await anyio.to_thread.run_sync(_selection, ids, filter)
        removed = await self._in_thread(self._view.delete, *selection)
        await self._in_thread(self._store.erase)
        return removed

    async def get(self, ids: Iterable[str]) -> builtins.list[Document]:
        """The documents that have these ids, in their order. An unknown id is left out."""
        return await self._in_thread(self._view.get, await anyio.to_thread.run_sync(_ids, ids))

    async def list(
        self, filter: Mapping[str, object] | None = None, limit: int | None = 100
    ) -> builtins.list[Document]:
        """The first `limit` documents that pass the filter, in the order stored. None gives all."""
        return await self._in_thread(self._view.read, _wanted(filter), _limit(limit))

    async def count(self, filter: Mapping[str, object] | None = None) -> int:
        """How many documents pass the filter."""
        return await self._in_thread(self._view.count, _wanted(filter))

    def retriever(
        self, top_k: int = 5, *, require_filter: str | Sequence[str] | Literal[False] = False
    ) -> Runnable[str, builtins.list[Document]]:
        """A node from a text of up to 20,000 characters to the `top_k` best documents.

        `require_filter` names a key of the metadata, or several. A search raises `SearchError`
        unless the scope or the run's `RetrieverOptions` name the allowed values of each. It also
        does so if there are documents, but none has a key that the run filters on.
        """
        required = required_keys(require_filter)
        defaults = RetrieverOptions(top_k=top_k)

        async def search(query: str, ctx: Context) -> list[Document]:
            layers = ctx.options(RetrieverOptions)
            wanted = [test for layer in layers for test in _wanted(layer.filter)]
            within = self._view.scope.conditions
            _check_required(required, [*within, *wanted])
            count = overlay(defaults, layers).top_k or top_k
            found = await self._search(query, count, [*within, *wanted])
            if wanted and not found:
                keys = list(dict.fromkeys(condition.key for condition in wanted))
                if lacking := await self._in_thread(self._store.lacks, keys, within):
                    raise _unknown_keys(lacking, ctx.path)
            return [self._view.shown(document) for document in found]

        return Runnable(search, name="retriever")

    async def _search(
        self, query: str, count: int, wanted: builtins.list[Condition]
    ) -> builtins.list[Document]:
        check_query(query)
        vector, depth = None, count
        if self._setup.model is not None and query.strip():
            await self._setup.check_vectors(self._store)
            vector = await self._setup.embed_query(query)
            depth = max(count, _CANDIDATES)

        def ranked() -> list[Document]:
            rankings = self._store.search(query, vector, depth, wanted)
            return best(self._setup.language, query, rankings, count)

        return await self._in_thread(ranked)

    def close(self) -> None:
        """Release the file or connections. A call in progress finishes; twice is harmless.

        On a scope it does nothing, because other scopes share them.
        """
        if not self._view.scope.tags:
            self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def _in_thread(self, method: Callable[..., T], *arguments: object) -> T:
        return await retry(self._store, partial(method, *arguments), anyio.to_thread.run_sync)


class SqliteIndex(Index):
    """Documents in a SQLite file, or in memory, ranked by BM25 over their text and `title`.

    With an `embedder` they are also ranked by meaning, and the two rankings are fused. A file
    that is not an index, is damaged, has another format or was made with another embedder raises
    `SearchError`, and is never written to. One index serves any number of tasks and threads.
    `sync` has blocking forms of the methods, and a `with` block closes the index. New
    folders and files are private to their owner, and removed text is erased from the file.

    `language` names the stemmer, such as `"german"`. None is the stored one, or else English.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] = ":memory:",
        embedder: Embedder | None = None,
        *,
        language: str | None = None,
    ) -> None:
        super().__init__(lambda setup: SqliteStore(path, setup), embedder, language)


class PostgresIndex(Index):
    """As `SqliteIndex`, in the PostgreSQL database at `dsn`, which any machines may share.

    It makes its tables if need be, and each `name` is a separate index. It needs the extra
    `postgres` and, with an `embedder`, pgvector on the server. It opens at most `pool_size`
    connections. When the server is away, a call keeps trying for `patience` seconds. A large
    index searches by meaning approximately, unless `exact` is true.
    """

    def __init__(
        self,
        dsn: str,
        embedder: Embedder | None = None,
        *,
        name: str = "default",
        pool_size: int = 8,
        patience: float = 30,
        language: str | None = None,
        exact: bool = False,
    ) -> None:
        with needs_extra("postgres", "PostgresIndex"):
            from .postgres_store import PostgresStore
        super().__init__(
            lambda setup: PostgresStore(dsn, name, setup, pool_size, patience, exact),
            embedder,
            language,
        )


def _listed(documents: Iterable[Document]) -> list[Document]:
    given = [documents] if isinstance(documents, Document) else list(documents)
    for each in given:
        if not isinstance(each, Document):
            raise TypeError(f"add takes a list of Documents, but one item is {type(each).__name__}")
    return given


def _ids(ids: Iterable[str]) -> list[str]:
    given = [ids] if isinstance(ids, str) else list(ids)
    for each in given:
        if not isinstance(each, str):
            raise TypeError(f"ids is a list of str, but one item is {type(each).__name__}")
    return given


def _wanted(filter: Mapping[str, object] | None) -> list[Condition]:
    return [] if filter is None else conditions(filter)


def _limit(limit: int | None) -> int | None:
    return None if limit is None else check_count("limit", limit, 0, MAX_NATIVE)


def _selection(
    ids: Iterable[str] | None, filter: Mapping[str, object] | None
) -> tuple[list[str] | None, list[Condition]]:
    """Turn the arguments of `delete` into those of a view."""
    wanted = _wanted(filter)
    if ids is not None:
        return _ids(ids), wanted
    if not wanted:
        raise ValueError('delete needs ids, or a filter such as filter={"source": path}')
    return None, wanted


def _options(keys: list[str]) -> str:
    # The values are left out, because an error may be logged or stored.
    pairs = ", ".join(f"{key!r}: ..." for key in keys)
    return f"RetrieverOptions(filter={{{pairs}}})"


def _check_required(required: list[str], wanted: list[Condition]) -> None:
    named = {condition.key for condition in wanted if isinstance(condition, OneOf)}
    if missing := [key for key in required if key not in named]:
        compared = any(condition.key in missing for condition in wanted)
        raise SearchError(
            f"this retriever requires a filter on {' and '.join(map(repr, missing))}: "
            f"pass options=[{_options(required)}] to the call"
            + (". Name the allowed values: `ne` or a range does not count" if compared else "")
        )


def _unknown_keys(keys: list[str], path: tuple[str, ...]) -> SearchError:
    place = f" at {path!r}" if path else ""
    other = "retriever_2" if path == ("retriever",) else "retriever"
    return SearchError(
        f"the run filters on {' and '.join(map(repr, keys))}, which none of the documents of the "
        f"retriever{place} has, so it can find nothing. Check the spelling. A run's filter reaches "
        "every index: if it is meant for another, aim it at that node by its name, as in "
        f"options=[at({other!r}, {_options(keys)})]"
    )


async def _call(function: Callable[[], Awaitable[Any]]) -> Any:
    return await function()


class _BlockingIndex:
    def __init__(self, index: Index) -> None:
        self._index, self._store, self._view = index, index._store, index._view

    def add(
        self, documents: Iterable[Document], *, prune: Mapping[str, object] | bool = False
    ) -> Added:
        """The index's `add`, blocking."""
        given = _listed(documents)  # in the caller's thread, to which a cursor may be bound
        return self._wait(lambda: self._index.add(given, prune=prune))

    def delete(
        self, ids: Iterable[str] | None = None, *, filter: Mapping[str, object] | None = None
    ) -> int:
        """The index's `delete`, blocking."""
        removed = self._retrying(self._view.delete, *_selection(ids, filter))
        self._retrying(self._store.erase)
        return removed

    def get(self, ids: Iterable[str]) -> builtins.list[Document]:
        """The index's `get`, blocking."""
        return self._retrying(self._view.get, _ids(ids))

    def list(
        self, filter: Mapping[str, object] | None = None, limit: int | None = 100
    ) -> builtins.list[Document]:
        """The index's `list`, blocking."""
        return self._retrying(self._view.read, _wanted(filter), _limit(limit))

    def count(self, filter: Mapping[str, object] | None = None) -> int:
        """The index's `count`, blocking."""
        return self._retrying(self._view.count, _wanted(filter))

    @cached_property
    def _wait(self) -> Callable[[Callable[[], Awaitable[Added]]], Added]:
        # On first use, so that making a scope compiles nothing.
        return Runnable[Callable[[], Awaitable[Added]], Added](_call, name="add").sync.invoke

    def _retrying(self, method: Callable[..., T], *arguments: object) -> T:
        return retry_blocking(self._store, partial(method, *arguments))
