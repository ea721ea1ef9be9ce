"""The file behind `SqliteIndex`: its format, and blocking reads and writes."""

import hashlib
import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import JsonValue, TypeAdapter, ValidationError

from .documents import Document
from .errors import SearchError
from .filters import Condition, facts
from .terms import index_terms, match_expression

if TYPE_CHECKING:
    from .vectors import Matrix

_APPLICATION_ID = int.from_bytes(b"EWix")
_VERSION = 2
_SCHEMA = (
    """CREATE TABLE passages (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE,
        text TEXT NOT NULL, metadata TEXT NOT NULL)""",
    """CREATE TABLE facts (
        key TEXT, value TEXT, number INTEGER, PRIMARY KEY (key, value, number)) WITHOUT ROWID""",
    "CREATE INDEX facts_by_number ON facts (number)",
    """CREATE VIRTUAL TABLE words USING fts5(
        terms, tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'")""",
    # A digest names the embedded text, so a passage that only moved keeps its vector.
    "CREATE TABLE vectors (number INTEGER PRIMARY KEY, digest BLOB NOT NULL, vector BLOB NOT NULL)",
    "CREATE INDEX vectors_by_digest ON vectors (digest)",
    "CREATE TABLE embedder (model TEXT)",
    "INSERT INTO embedder VALUES (NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_VERSION}",
)
_HOLDS = "SELECT number FROM facts WHERE key = ? AND value IN (SELECT value FROM json_each(?))"
_METADATA = TypeAdapter(dict[str, JsonValue])
_Ranking = list[tuple[int, float]]


class SqliteStore:
    """One connection that any thread may use. Each write is all or nothing."""

    def __init__(self, path: str | os.PathLike[str], model: str | None) -> None:
        self._name, self._model = os.fspath(path), model
        self._matrix: tuple[object, Matrix] | None = None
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
        self._check_embedder()

    def _check_embedder(self, vectors: Iterable[bytes] = ()) -> None:
        """The first passage binds the file to an embedder. Another process may have added it."""
        stored = self._db.execute("SELECT model FROM embedder, passages LIMIT 1").fetchone()
        if stored and stored[0] != self._model:
            made, given = (
                "no embedder" if model is None else f"the embedder {model!r}"
                for model in (stored[0], self._model)
            )
            raise SearchError(
                f"the index {self._name} was made with {made}, and opened with {given}: "
                f"open it with {made}, or index into another file"
            )
        sizes = [size for (size,) in self._db.execute("SELECT length(vector) FROM vectors LIMIT 1")]
        usual, *others = dict.fromkeys([*sizes, *map(len, vectors)]) or [0]
        if others:
            raise SearchError(
                f"the index {self._name} has vectors of {usual // 4} numbers, and the embedder "
                f"{self._model!r} gave {others[0] // 4}: use the model and settings that it was "
                "made with, or index into another file"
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
            self._checked, self._matrix = True, None
            yield

    def vectors_for(self, documents: list[Document]) -> dict[str, bytes | None]:
        """Each distinct text to embed, with its vector if the index already has one."""
        select = "SELECT vector FROM vectors WHERE digest = ? LIMIT 1"
        for document in documents:
            _stored_metadata(document)  # a refusal should come before any embedding is paid for
        with self._access():
            return {
                text: (self._db.execute(select, [_digest(text)]).fetchone() or [None])[0]
                for text in map(_searched_text, documents)
            }

    def add(
        self,
        documents: list[Document],
        vectors: Mapping[str, bytes],
        prune: list[Condition] | None,
    ) -> int:
        rows = [(document, _stored_metadata(document)) for document in documents]
        with self._writing():
            self._check_embedder(vectors.values())
            self._db.execute("UPDATE embedder SET model = ?1 WHERE model IS NOT ?1", [self._model])
            changed = sum(self._put(document, metadata, vectors) for document, metadata in rows)
            stale = [row for document in documents for row in self._beyond(document)]
            stale += [] if prune is None else self._passing(prune)
            kept = {document.id for document in documents}
            self._remove([(number,) for number, id in stale if id not in kept])
            return changed

    def _passing(self, conditions: list[Condition]) -> list[tuple[int, str]]:
        where, values = _where("number", conditions)
        return self._db.execute(f"SELECT number, id FROM passages WHERE {where}", values).fetchall()

    def _beyond(self, passage: Document) -> list[tuple[int, str]]:
        """If a `Splitter` ended a document with this passage, those that a longer version left."""
        parent, _, place = passage.id.rpartition("#")
        about = passage.metadata
        if not (about.get("last") is True and about.get("parent") == parent and place.isdecimal()):
            return []
        return [
            (number, id)
            for number, id in self._passing([Condition("parent", [json.dumps(parent)])])
            if (other := id.removeprefix(f"{parent}#")).isdecimal() and int(other) > int(place)
        ]

    def _put(self, document: Document, metadata: str, vectors: Mapping[str, bytes]) -> bool:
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
        text = _searched_text(document)
        self._db.execute(
            "INSERT INTO words (rowid, terms) VALUES (?, ?)", (number, index_terms(text))
        )
        if vectors:
            self._db.execute(
                "INSERT INTO vectors VALUES (?, ?, ?)", (number, _digest(text), vectors[text])
            )
        self._db.executemany(
            "INSERT OR IGNORE INTO facts VALUES (?, ?, ?)",
            [(key, value, number) for key, value in facts(document.metadata)],
        )
        return True

    def _remove(self, numbers: list[tuple[int]]) -> None:
        self._db.executemany("DELETE FROM passages WHERE number = ?", numbers)
        self._db.executemany("DELETE FROM facts WHERE number = ?", numbers)
        self._db.executemany("DELETE FROM vectors WHERE number = ?", numbers)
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

    def search(
        self, query: str, vector: bytes | None, count: int, conditions: list[Condition]
    ) -> list[list[Document]]:
        """The best passages by words and, given the query's vector, the best by meaning."""
        expression = match_expression(query)
        with self._access(), self._db:
            self._db.execute("BEGIN")  # both rankings see one state of the file
            rankings = [self._by_words(expression, count, conditions) if expression else []]
            if vector is not None:
                rankings.append(self._by_meaning(vector, count, conditions))
            return [[self._passage(*hit) for hit in ranking] for ranking in rankings]

    def _by_words(self, expression: str, count: int, conditions: list[Condition]) -> _Ranking:
        # The plus keeps SQLite from running the whole text search again for each allowed row.
        where, values = _where("+rowid", conditions)
        select = f"""
            SELECT rowid, -bm25(words) AS score FROM words
            WHERE words MATCH ? AND {where} ORDER BY score DESC, rowid LIMIT ?"""
        return self._db.execute(select, [expression, *values, count]).fetchall()

    def _by_meaning(self, vector: bytes, count: int, conditions: list[Condition]) -> _Ranking:
        from .vectors import Matrix

        self._check_embedder([vector])
        version = self._pragma("data_version")  # it moves when another connection writes
        if self._matrix is None or self._matrix[0] != version:
            self._matrix = None  # free the old one first
            self._matrix = version, Matrix(self._db.execute("SELECT number, vector FROM vectors"))
        among = [number for number, _ in self._passing(conditions)] if conditions else None
        return self._matrix[1].nearest(vector, count, among)

    def _passage(self, number: int, score: float) -> Document:
        select = "SELECT id, text, metadata FROM passages WHERE number = ?"
        if not (row := self._db.execute(select, [number]).fetchone()):
            raise self._damaged("a passage is missing")
        return Document(id=row[0], text=row[1], metadata=json.loads(row[2]), score=score)

    def close(self) -> None:
        with self._lock:
            self._closed, self._matrix = True, None
            self._db.close()


def _searched_text(document: Document) -> str:
    title = document.metadata.get("title")
    return (
        (f"{title}\n{document.text}" if title else document.text).encode(errors="replace").decode()
    )


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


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
