"""The file behind `SqliteIndex`: its format, and blocking reads and writes."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import JsonValue, TypeAdapter, ValidationError

from .documents import Document
from .errors import SearchError
from .filters import Condition, facts
from .terms import index_terms, match_expression

_APPLICATION_ID = int.from_bytes(b"EWix")
_VERSION = 1
_SCHEMA = (
    """CREATE TABLE passages (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE,
        text TEXT NOT NULL, metadata TEXT NOT NULL)""",
    """CREATE TABLE facts (
        key TEXT, value TEXT, number INTEGER, PRIMARY KEY (key, value, number)) WITHOUT ROWID""",
    "CREATE INDEX facts_by_number ON facts (number)",
    """CREATE VIRTUAL TABLE words USING fts5(
        terms, tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'")""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_VERSION}",
)
_HOLDS = "SELECT number FROM facts WHERE key = ? AND value IN (SELECT value FROM json_each(?))"
_METADATA = TypeAdapter(dict[str, JsonValue])


class SqliteStore:
    """One connection that any thread may use. Each write is all or nothing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._name = os.fspath(path)
        self._lock = threading.Lock()
        self._closed = self._checked = False
        file = None if self._name == ":memory:" else Path(path).absolute()
        with self._access():
            if file:
                file.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(
                file or self._name, timeout=30, isolation_level=None, check_same_thread=False
            )
            try:
                self._open(file)
            except BaseException:
                self._db.close()
                raise

    def _pragma(self, name: str) -> object:
        return self._db.execute(f"PRAGMA {name}").fetchone()[0]

    def _open(self, file: Path | None) -> None:
        # The size counts too, because SQLite takes a file of one byte for an empty database.
        if self._pragma("page_count") == 0 and not (file and file.stat().st_size):
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                if self._pragma("schema_version") == 0:  # or another process was quicker
                    for statement in _SCHEMA:
                        self._db.execute(statement)
        if self._pragma("application_id") != _APPLICATION_ID:
            raise self._foreign()
        if (version := self._pragma("user_version")) != _VERSION:
            raise SearchError(
                f"the index {self._name} has format {version}, and this edgewise reads format "
                f"{_VERSION}: upgrade edgewise, or index into another file"
            )

    def _foreign(self) -> SearchError:
        return SearchError(
            f"{self._name} is not an edgewise index, and was left as it is: choose another path"
        )

    def _damaged(self, cause: object) -> SearchError:
        return SearchError(
            f"the index {self._name} is damaged ({cause}), and was left as it is: "
            "restore a copy, or move it away and index again"
        )

    @contextmanager
    def _access(self) -> Iterator[None]:
        with self._lock:
            if self._closed:
                raise SearchError(f"the index {self._name} is closed: open a new SqliteIndex")
            try:
                yield
            except (json.JSONDecodeError, ValidationError) as error:
                raise self._damaged("a passage cannot be read") from error
            except (sqlite3.Error, OSError) as error:
                code = getattr(error, "sqlite_errorname", "")
                if code == "SQLITE_NOTADB":
                    raise self._foreign() from error
                if code.startswith("SQLITE_CORRUPT"):
                    raise self._damaged(error) from error
                raise SearchError(f"cannot use the index {self._name}: {error}") from error

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._access(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            # The check reads the whole file, so only a writer pays for it, and only once.
            if not self._checked and self._pragma("quick_check(1)") != "ok":
                raise self._damaged("it fails SQLite's integrity check")
            self._checked = True
            yield

    def add(self, documents: Iterable[Document]) -> int:
        # Read the iterable first: it may be slow, fail, or search this very index.
        rows = [(document, _stored_metadata(document)) for document in documents]
        with self._writing():
            return sum(self._put(document, metadata) for document, metadata in rows)

    def _put(self, document: Document, metadata: str) -> bool:
        old = self._db.execute(
            "SELECT number, text, metadata FROM passages WHERE id = ?", (document.id,)
        ).fetchone()
        if old and old[1:] == (document.text, metadata):
            return False
        if old:
            self._remove([old[:1]])
        number = self._db.execute(
            "INSERT INTO passages VALUES (?, ?, ?, ?)",
            (old[0] if old else None, document.id, document.text, metadata),
        ).lastrowid
        terms = index_terms(f"{document.metadata.get('title') or ''} {document.text}")
        self._db.execute("INSERT INTO words (rowid, terms) VALUES (?, ?)", (number, terms))
        self._db.executemany(
            "INSERT OR IGNORE INTO facts VALUES (?, ?, ?)",
            [(key, value, number) for key, value in facts(document.metadata)],
        )
        return True

    def _remove(self, numbers: list[tuple[int]]) -> None:
        self._db.executemany("DELETE FROM passages WHERE number = ?", numbers)
        self._db.executemany("DELETE FROM facts WHERE number = ?", numbers)
        self._db.executemany("DELETE FROM words WHERE rowid = ?", numbers)

    def delete(self, ids: list[str] | None, conditions: list[Condition]) -> int:
        where, values = _where("number", conditions)
        select = f"SELECT number FROM passages WHERE {where}"
        with self._writing():
            if ids is None:
                numbers = self._db.execute(select, values).fetchall()
            else:
                numbers = [
                    row
                    for id in set(ids)
                    for row in self._db.execute(f"{select} AND id = ?", [*values, id])
                ]
            self._remove(numbers)
        return len(numbers)

    def search(self, query: str, top_k: int, conditions: list[Condition]) -> list[Document]:
        expression = match_expression(query)
        # The plus keeps SQLite from running the whole text search again for each allowed row.
        where, values = _where("+rowid", conditions)
        select = f"""
            SELECT id, text, metadata, score FROM (
                SELECT rowid AS number, -bm25(words) AS score FROM words
                WHERE words MATCH ? AND {where} ORDER BY score DESC, number LIMIT ?
            ) JOIN passages USING (number) ORDER BY score DESC, number"""
        with self._access():
            if not expression:
                return []
            rows = self._db.execute(select, [expression, *values, top_k]).fetchall()
            return [
                Document(id=id, text=text, metadata=json.loads(metadata), score=score)
                for id, text, metadata, score in rows
            ]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._db.close()


def _where(column: str, conditions: list[Condition]) -> tuple[str, list[str]]:
    tests = " AND ".join([f"{column} IN ({_HOLDS})"] * len(conditions))
    return tests or "1", [text for key, values in conditions for text in (key, json.dumps(values))]


def _stored_metadata(document: object) -> str:
    if not isinstance(document, Document):
        raise TypeError(f"add takes a list of Documents, but one item is {type(document).__name__}")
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
