"""The blocking reads and writes behind `PostgresIndex`.

Writers take turns by locking the index's row in `edgewise_indexes`, so they cannot deadlock, and
the totals in that row stay exact. A search reads one snapshot, and waits for no writer.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ...compose.internal import PerProcess
from ...compose.postgres import Connection, Database
from ..documents import Document
from ..errors import SearchError
from .filters import Condition
from .postgres_filters import fact_rows, key_digest
from .postgres_format import BATCH, IDLE_LIMIT, create_index, open_database
from .postgres_tables import Tables
from .postgres_vectors import MAX_WIDTH, Vectors
from .postgres_words import ranked, words_of
from .replacing import check_replaces
from .setup import Setup
from .stores import (
    Outdated,
    Ranking,
    Stored,
    check_width,
    digest,
    document_of,
    searched_text,
    stored_metadata,
)

T = TypeVar("T")

_HEAD = "SELECT setup, width, passages, length FROM edgewise_indexes WHERE name = %(name)s"
# Each change of an index updates its row, and so gives the row a new `xmin`.
_REVISION = "SELECT tableoid, xmin::text FROM edgewise_indexes WHERE name = %(name)s"
_REMOVE = """
    WITH gone AS (DELETE FROM {passages} WHERE number = ANY(%(numbers)s) RETURNING length),
    forgotten AS (DELETE FROM {facts} WHERE number = ANY(%(numbers)s)),
    total AS (SELECT count(*) AS passages, coalesce(sum(length), 0) AS length FROM gone)
    UPDATE edgewise_indexes i SET passages = i.passages - total.passages,
        length = i.length - total.length
    FROM total WHERE name = %(name)s RETURNING total.passages"""
_BIND = "UPDATE edgewise_indexes SET setup = %(setup)s, width = %(width)s WHERE name = %(name)s"
_GROW = """
    UPDATE edgewise_indexes SET passages = passages + %(passages)s, length = length + %(length)s
    WHERE name = %(name)s"""
_HAS_KEY = "SELECT 1 FROM {facts} WHERE key = %(key)s AND {passes} LIMIT 1"
# The planner takes a test of words for cheap, and would try it on every passage. And
# compiling a plan to machine code takes longer than running it.
_PLANNING = "SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
_OPEN_LOCK = int.from_bytes(b"EWix")


class _Head(NamedTuple):
    """An index's row. `length` counts the words of all passages."""

    setup: str
    width: int
    passages: int
    length: int


class _Row(NamedTuple):
    number: int
    document: Document
    metadata: str
    content: bytes


class PostgresStore:
    """A `Store` on a pool of connections. A write that is sent again does no harm."""

    def __init__(
        self, dsn: str, name: str, setup: Setup, pool_size: int, patience: float, exact: bool
    ) -> None:
        self._tables, self._setup = Tables(name), setup
        self._ask = self._tables.ask
        # Writers queue here, or they would take the searches' connections while they wait.
        self._turn = PerProcess(threading.Lock)
        self._db = Database(dsn, SearchError, size=pool_size, patience=patience)
        self._title = f"{name!r} in {self._db.name}"
        self._may_build, self._exact = True, exact
        try:
            open_database(self._db, name, setup)
            self._vectors = self._db.run(partial(self._open, exact))
        except BaseException:
            self._db.close()
            raise

    def _keyed_as(self) -> object:
        """The revision counts, so that a cached search never gives a passage that was removed."""
        revision = self._read(lambda db: self._ask(db, _REVISION))
        return self._title, self._db._settings, self._exact, revision, self._setup

    def _open(self, exact: bool, db: Connection) -> Vectors | None:
        with db.transaction():
            db.execute("SELECT pg_advisory_xact_lock(%s)", [_OPEN_LOCK])
            if not self._ask(db, _HEAD):
                create_index(db, self._tables)
            self._head(db)
            if self._setup.model is None:
                return None
            return Vectors(db, self._tables, self._db.name, exact)

    def _head(self, db: Connection, vectors: Iterable[bytes] = ()) -> _Head:
        """The first passage binds an index to its setup. Another process may have added it."""
        if not (rows := self._ask(db, _HEAD)):
            raise SearchError(f"the index {self._title} has been dropped: open a new PostgresIndex")
        head, model = _Head(*rows[0]), self._setup.model
        if head.passages:
            self._setup.adopt(self._title, head.setup)
        width = check_width(self._title, model, head.width if head.passages else 0, vectors)
        if width > MAX_WIDTH:
            raise SearchError(
                f"the embedder {model!r} gave vectors of {width:,} numbers, and pgvector "
                f"holds at most {MAX_WIDTH:,}: use a narrower model"
            )
        return head._replace(width=width)

    def _write(self, change: Callable[[Connection], T]) -> T:
        def work(db: Connection) -> T:
            with db.transaction():
                db.execute(f"{IDLE_LIMIT}; {_PLANNING}")
                self._ask(db, f"{_HEAD} FOR UPDATE")
                return change(db)

        with self._turn.get():
            return self._db.run(work)

    def _read(self, look: Callable[[Connection], T]) -> T:
        def work(db: Connection) -> T:
            with db.transaction():
                db.execute(f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; {_PLANNING}")
                self._db.check_current(db)
                return look(db)

        return self._db.run(work)

    def vectors_for(self, documents: list[Document]) -> dict[str, bytes | None]:
        assert self._vectors is not None
        self._db.run(self._head)
        for document in documents:  # a refusal should come before any embedding is paid for
            stored_metadata(document)
            words_of(self._setup.language, document)
        texts = list(map(searched_text, documents))
        return self._db.run(partial(self._vectors.known, texts=texts))

    def add(
        self,
        documents: list[Document],
        vectors: Mapping[str, bytes],
        prune: list[Condition] | None,
        outdated: Outdated,
    ) -> tuple[int, list[str]]:
        metadata = [stored_metadata(document) for document in documents]

        def change(db: Connection) -> tuple[int, list[str]]:
            head, changed = self._head(db, vectors.values()), 0
            if documents and not head.passages:
                self._ask(db, _BIND, setup=self._setup.stored(), width=head.width)
            for at in range(0, len(documents), BATCH):
                batch = slice(at, at + BATCH)
                if rows := self._changes(db, documents[batch], metadata[batch], prune):
                    self._put(db, rows, vectors)
                changed += len(rows)
            gone = outdated(partial(self._passing, db))
            self._remove(db, [old.number for old in gone])
            return changed, [old.id for old in gone]

        result = self._write(change)
        if self._vectors is not None and self._may_build:
            self._build_hnsw(self._vectors)
        return result

    def _build_hnsw(self, vectors: Vectors) -> None:
        """In a transaction of its own, so that a failure costs speed and no documents."""

        def due(db: Connection) -> _Head | None:
            head = self._head(db)
            return head if vectors.lacks_hnsw(db, head.width, head.passages) else None

        def build(db: Connection) -> None:
            if head := due(db):  # another writer may have had its turn first
                vectors.build_hnsw(db, head.width, head.passages)

        try:
            if self._db.run(due):
                self._write(build)
        except SearchError as error:
            self._may_build = False  # or each later `add` might take as long to fail
            logging.getLogger("edgewise").warning(
                "the documents were added, but the index %s got no HNSW, so searches compare every "
                "vector. Open it as the owner of its tables and add([]), or pass exact=True: %s",
                self._title,
                error,
            )

    def _changes(
        self,
        db: Connection,
        documents: list[Document],
        about: list[str],
        prune: list[Condition] | None,
    ) -> list[_Row]:
        """The new and changed documents. A changed one keeps its number, which settles ties."""
        keys = [digest(document.id) for document in documents]
        select = "SELECT key, number, content, metadata FROM {passages} WHERE key = ANY(%(keys)s)"
        held = {key: row for key, *row in self._ask(db, select, keys=keys)}
        [(free,)] = self._ask(db, "SELECT coalesce(max(number), 0) + 1 FROM {passages}")
        rows: list[_Row] = []
        for key, document, metadata in zip(keys, documents, about, strict=True):
            number, old, old_metadata = held.get(key, (free + len(rows), None, ""))
            if (content := digest(metadata + document.text)) != old:
                if key in held:
                    check_replaces(document, Stored(number, document.id, old_metadata), prune)
                rows.append(_Row(number, document, metadata, content))
        return rows

    def _put(self, db: Connection, rows: list[_Row], vectors: Mapping[str, bytes]) -> None:
        passages, total = [], 0
        for number, document, metadata, content in rows:
            length, words = words_of(self._setup.language, document)
            whole = document.id.encode(), document.text.encode(), metadata
            passages.append((number, length, digest(document.id), content, words, *whole))
            total += length
        self._remove(db, [row.number for row in rows])
        self._tables.copy(db, "passages", passages)
        facts = (fact for row in rows for fact in fact_rows(row.number, row.document.metadata))
        self._tables.copy(db, "facts", facts)
        if self._vectors is not None:
            self._vectors.put(db, {r.number: searched_text(r.document) for r in rows}, vectors)
        self._ask(db, _GROW, passages=len(rows), length=total)

    def _select(
        self,
        db: Connection,
        columns: str,
        ids: list[str] | None,
        conditions: list[Condition],
        limit: int | None = None,
    ) -> list[tuple[Any, ...]]:
        """Of the passages that have these ids and meet the conditions, in the order stored."""
        by_id = "true" if ids is None else "key = ANY(%(keys)s)"
        select = f"""
            SELECT {columns} FROM {{passages}} WHERE {{passes}} AND {by_id}
            ORDER BY number LIMIT %(limit)s"""
        keys = [digest(str(id)) for id in ids or []]
        return self._ask(db, select, conditions, keys=keys, limit=limit)

    def _passing(self, db: Connection, conditions: list[Condition]) -> list[Stored]:
        rows = self._select(db, "number, id, metadata", None, conditions)
        return [Stored(number, id.decode(), metadata) for number, id, metadata in rows]

    def _remove(self, db: Connection, numbers: list[int]) -> int:
        return int(self._ask(db, _REMOVE, numbers=numbers)[0][0]) if numbers else 0

    def delete(self, ids: list[str] | None, conditions: list[Condition]) -> int:
        def change(db: Connection) -> int:
            return self._remove(db, [n for (n,) in self._select(db, "number", ids, conditions)])

        return self._write(change)

    def erase(self) -> None:
        """The server's files are its administrator's to vacuum."""

    def read(
        self, ids: list[str] | None, conditions: list[Condition], limit: int | None
    ) -> list[Document]:
        rows = self._read(lambda db: self._select(db, "id, text, metadata", ids, conditions, limit))
        return [document_of(*row) for row in rows]

    def count(self, conditions: list[Condition]) -> int:
        select = "SELECT count(*) FROM {passages} WHERE {passes}"
        return int(self._read(lambda db: self._ask(db, select, conditions))[0][0])

    def lacks(self, keys: list[str], within: list[Condition]) -> list[str]:
        def look(db: Connection) -> list[str]:
            missing = [k for k in keys if not self._ask(db, _HAS_KEY, within, key=key_digest(k))]
            return missing if missing and self._select(db, "number", None, within, 1) else []

        return self._read(look)

    def search(
        self, query: str, vector: bytes | None, count: int, conditions: list[Condition]
    ) -> list[list[Document]]:
        def look(db: Connection) -> list[list[Document]]:
            def ask(sql: str, /, **values: object) -> list[tuple[Any, ...]]:
                return self._ask(db, sql, conditions, **values)

            _, _, passages, length = self._head(db, [] if vector is None else [vector])
            rankings = [ranked(ask, self._setup.language, query, count, passages, length)]
            if vector is not None and self._vectors is not None:
                rankings.append(self._vectors.nearest(db, vector, count, conditions, passages))
            return self._passages(db, rankings)

        return self._read(look)

    def _passages(self, db: Connection, rankings: list[Ranking]) -> list[list[Document]]:
        select = "SELECT number, id, text, metadata FROM {passages} WHERE number = ANY(%(numbers)s)"
        numbers = [number for ranking in rankings for number, _ in ranking]
        rows = {number: row for number, *row in self._ask(db, select, numbers=numbers)}
        return [[document_of(*rows[n], score=score) for n, score in hits] for hits in rankings]

    def close(self) -> None:
        self._db.close()
