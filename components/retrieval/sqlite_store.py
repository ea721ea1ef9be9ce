"""The blocking reads and writes of `SqliteIndex`."""

import json
import os
import sqlite3
from collections.abc import Mapping
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING

from ...compose.internal import retry_blocking
from ..documents import Document
from . import sqlite_words
from .filters import Between, Condition, NoneOf, facts
from .replacing import check_replaces
from .setup import Setup
from .sqlite_file import IndexFile
from .sqlite_format import pragma
from .stores import Outdated, Ranking, Stored, digest, document_of, searched_text, stored_metadata

if TYPE_CHECKING:
    from .vectors import Matrix

_LOOKUPS = 1000
_RENEW_VECTOR = "UPDATE vectors SET digest = ?1, vector = ?2 WHERE number = ?3 AND digest != ?1"
_LISTED = "(SELECT value FROM json_each(?))"
_HAS_KEY = "SELECT number FROM facts WHERE key = CAST(? AS TEXT)"
_HAS_VALUE = f"{_HAS_KEY} AND value IN {_LISTED}"


class SqliteStore:
    """A `Store` in a SQLite file, or in memory. A locked file raises `Locked`."""

    def __init__(self, path: str | os.PathLike[str], setup: Setup) -> None:
        self._setup, self._file = setup, IndexFile(path, setup)
        self._matrix: tuple[object, Matrix] | None = None
        self._contents: tuple[object, bytes] | None = None

    def _keyed_as(self) -> object:
        """The passages count, so that a cached search never gives one that has been removed."""
        return retry_blocking(self, self._digest), self._file._path, self._setup

    def _digest(self) -> bytes:
        with self._file.reading() as db:
            state = _state_of(db)
            if self._contents is None or self._contents[0] != state:
                found = sha256()
                for row in db.execute("SELECT id, text, metadata FROM passages ORDER BY number"):
                    found.update(ascii(row).encode())
                self._contents = state, found.digest()
            return self._contents[1]

    def vectors_for(self, documents: list[Document]) -> dict[str, bytes | None]:
        select = "SELECT vector FROM vectors WHERE digest = ? LIMIT 1"
        for document in documents:
            stored_metadata(document)  # a refusal should come before any embedding is paid for
        known: dict[str, bytes | None] = {}
        texts = list(map(searched_text, documents))
        # In parts, so that searches get their turns on the connection during a large `add`.
        for start in range(0, len(texts), _LOOKUPS):
            digests = {text: digest(text) for text in texts[start : start + _LOOKUPS]}
            with self._file.reading() as db:
                for text, key in digests.items():
                    known[text] = (db.execute(select, [key]).fetchone() or [None])[0]
        return known

    def add(
        self,
        documents: list[Document],
        vectors: Mapping[str, bytes],
        prune: list[Condition] | None,
        outdated: Outdated,
    ) -> tuple[int, list[str]]:
        with self._file.writing(vectors.values()) as db:
            if documents and not db.execute("SELECT 1 FROM passages LIMIT 1").fetchone():
                db.execute("UPDATE setup SET json = ?", [self._setup.stored()])
            changed = sum(self._put(db, document, vectors, prune) for document in documents)
            stale = outdated(partial(_passing, db))
            self._remove(db, [old.number for old in stale])
            return changed, [old.id for old in stale]

    def _put(
        self,
        db: sqlite3.Connection,
        document: Document,
        vectors: Mapping[str, bytes],
        prune: list[Condition] | None,
    ) -> bool:
        metadata, text = stored_metadata(document), searched_text(document)
        old = db.execute(
            "SELECT number, text, metadata FROM passages WHERE id = ?", (document.id,)
        ).fetchone()
        if old and old[1:] == (document.text, metadata):
            if vectors:  # Format 2 embedded a passage without its headings.
                db.execute(_RENEW_VECTOR, (digest(text), vectors[text], old[0]))
            return False
        if old:
            check_replaces(document, Stored(old[0], document.id, old[2]), prune)
            self._remove(db, [old[0]])
        number = db.execute(
            "INSERT INTO passages VALUES (?, ?, ?, ?)",
            (old[0] if old else None, document.id, document.text, metadata),
        ).lastrowid
        assert number is not None
        sqlite_words.put(db, self._setup.language, number, text)
        if vectors:
            db.execute(
                "INSERT INTO vectors VALUES (?, ?, ?)", (number, digest(text), vectors[text])
            )
        db.executemany(
            "INSERT OR IGNORE INTO facts VALUES (?, ?, ?)",
            [(key, value, number) for key, value in facts(document.metadata)],
        )
        return True

    def _remove(self, db: sqlite3.Connection, numbers: list[int]) -> None:
        rows = [(number,) for number in numbers]
        db.executemany("DELETE FROM passages WHERE number = ?", rows)
        db.executemany("DELETE FROM facts WHERE number = ?", rows)
        db.executemany("DELETE FROM vectors WHERE number = ?", rows)
        db.executemany("DELETE FROM words WHERE rowid = ?", rows)
        if numbers:
            self._file.note_removal(db)

    def delete(self, ids: list[str] | None, conditions: list[Condition]) -> int:
        with self._file.writing() as db:
            numbers = _numbers(db, ids, conditions)
            self._remove(db, numbers)
        return len(numbers)

    def erase(self) -> None:
        self._file.erase()

    def read(
        self, ids: list[str] | None, conditions: list[Condition], limit: int | None
    ) -> list[Document]:
        with self._file.reading() as db:
            return [self._passage(db, number) for number in _numbers(db, ids, conditions, limit)]

    def count(self, conditions: list[Condition]) -> int:
        with self._file.reading() as db:
            where, values = _where(db, "number", conditions)
            [(count,)] = db.execute(f"SELECT count(*) FROM passages WHERE {where}", values)
        return int(count)

    def lacks(self, keys: list[str], within: list[Condition]) -> list[str]:
        with self._file.reading() as db:
            where, values = _where(db, "+number", within)
            select = f"{_HAS_KEY} AND {where} LIMIT 1"
            lacking = [k for k in keys if not db.execute(select, [_utf8(k), *values]).fetchone()]
            return lacking if lacking and _numbers(db, None, within, 1) else []

    def search(
        self, query: str, vector: bytes | None, count: int, conditions: list[Condition]
    ) -> list[list[Document]]:
        with self._file.reading([vector] if vector else []) as db:
            # The plus keeps SQLite from running the whole text search again for each allowed row.
            where, values = _where(db, "+rowid", conditions)
            rankings = [sqlite_words.ranked(db, self._setup.language, query, count, where, values)]
            if vector is not None:
                select = f"SELECT number FROM passages WHERE {where.replace('+rowid', 'number')}"
                among = [number for (number,) in db.execute(select, values)] if conditions else None
                rankings.append(self._by_meaning(db, vector, count, among))
            return [[self._passage(db, *hit) for hit in ranking] for ranking in rankings]

    def _by_meaning(
        self, db: sqlite3.Connection, vector: bytes, count: int, among: list[int] | None
    ) -> Ranking:
        from .vectors import Matrix

        state = _state_of(db)
        if self._matrix is None or self._matrix[0] != state:
            self._matrix = None  # free the old one first
            self._matrix = state, Matrix(db.execute("SELECT number, vector FROM vectors"))
        return self._matrix[1].nearest(vector, count, among)

    def _passage(self, db: sqlite3.Connection, number: int, score: float | None = None) -> Document:
        select = "SELECT id, text, metadata FROM passages WHERE number = ?"
        if not (row := db.execute(select, [number]).fetchone()):
            raise self._file.damaged("a passage is missing")
        return document_of(*row, score=score)

    def close(self) -> None:
        self._file.close()
        self._matrix = None


def _state_of(db: sqlite3.Connection) -> object:
    """A value that changes whenever this connection or another writes."""
    return db, db.total_changes, pragma(db, "data_version")


def _passing(db: sqlite3.Connection, conditions: list[Condition]) -> list[Stored]:
    where, values = _where(db, "number", conditions)
    select = f"SELECT number, id, metadata FROM passages WHERE {where} ORDER BY number"
    return [Stored(*row) for row in db.execute(select, values)]


def _numbers(
    db: sqlite3.Connection,
    ids: list[str] | None,
    conditions: list[Condition],
    limit: int | None = None,
) -> list[int]:
    """The passages that have these ids and meet the conditions, in the order stored."""
    where, values = _where(db, "number", conditions)
    if ids is not None:
        # One by one, because SQLite's JSON functions end a text at a NUL.
        by_id = "SELECT number FROM passages WHERE id = CAST(? AS TEXT)"
        named = [number for id in ids for (number,) in db.execute(by_id, [_utf8(id)])]
        where, values = f"number IN {_LISTED} AND {where}", [json.dumps(named), *values]
    select = f"SELECT number FROM passages WHERE {where} ORDER BY number LIMIT ?"
    return [number for (number,) in db.execute(select, [*values, -1 if limit is None else limit])]


def _where(
    db: sqlite3.Connection, column: str, conditions: list[Condition]
) -> tuple[str, list[object]]:
    """SQL that holds if the passage numbered `column` meets the conditions, and its values."""
    tests: list[str] = []
    values: list[object] = []
    for condition in conditions:
        key = _utf8(condition.key)
        if isinstance(condition, Between):
            # Python compares, because SQLite would round large integers and cut texts at a NUL.
            held = db.execute("SELECT DISTINCT value FROM facts WHERE key = CAST(? AS TEXT)", [key])
            listed = [value for (value,) in held if condition.holds([value])]
        else:
            listed = condition.values
        if isinstance(condition, NoneOf):
            tests.append(f"{column} IN ({_HAS_KEY} EXCEPT {_HAS_VALUE})")
            values += [key, key, json.dumps(listed)]
        else:
            tests.append(f"{column} IN ({_HAS_VALUE})")
            values += [key, json.dumps(listed)]
    return " AND ".join(tests) or "1", values


def _utf8(text: str) -> bytes:
    """Half a surrogate pair is never stored, so it matches nothing, but SQLite would refuse it."""
    return text.encode(errors="surrogatepass")
