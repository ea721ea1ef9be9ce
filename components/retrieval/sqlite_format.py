"""The tables of a `SqliteIndex`, and the way to them from format 2."""

import sqlite3
from typing import Any

from . import sqlite_words
from .setup import Setup
from .stores import document_of, searched_text

APPLICATION_ID = int.from_bytes(b"EWix")
VERSION, OLD_VERSION = 3, 2

_SINCE_FORMAT_2 = (
    """CREATE TABLE passages (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE,
        text TEXT NOT NULL, metadata TEXT NOT NULL)""",
    """CREATE TABLE facts (
        key TEXT, value TEXT, number INTEGER, PRIMARY KEY (key, value, number)) WITHOUT ROWID""",
    "CREATE INDEX facts_by_number ON facts (number)",
    # A digest names the embedded text, so a passage that only moved keeps its vector.
    "CREATE TABLE vectors (number INTEGER PRIMARY KEY, digest BLOB NOT NULL, vector BLOB NOT NULL)",
    "CREATE INDEX vectors_by_digest ON vectors (digest)",
    f"PRAGMA application_id = {APPLICATION_ID}",
)
_SINCE_FORMAT_3 = (
    *sqlite_words.SCHEMA,
    "CREATE TABLE setup (json TEXT)",
    "INSERT INTO setup VALUES (NULL)",
    # A row for each removal whose text may still be in the file. No number is used twice.
    "CREATE TABLE unerased (number INTEGER PRIMARY KEY AUTOINCREMENT)",
    f"PRAGMA user_version = {VERSION}",
)


def pragma(db: sqlite3.Connection, name: str) -> Any:
    return db.execute(f"PRAGMA {name}").fetchone()[0]


def create(db: sqlite3.Connection) -> None:
    for statement in (*_SINCE_FORMAT_2, *_SINCE_FORMAT_3):
        db.execute(statement)


def old_models(db: sqlite3.Connection) -> list[str | None]:
    """The one embedder that a file in format 2 is bound to, or none if it has no passages."""
    return [model for (model,) in db.execute("SELECT model FROM embedder, passages LIMIT 1")]


def migrate(db: sqlite3.Connection, title: str, setup: Setup) -> None:
    """Turn format 2 into format 3, within the caller's transaction. The vectors stay."""
    models = old_models(db)
    # Format 2 made this table at its first removal.
    db.execute("CREATE TABLE IF NOT EXISTS unerased (number)")
    [(unerased,)] = db.execute("SELECT count(*) FROM unerased")
    for table in ("words", "embedder", "unerased"):
        db.execute(f"DROP TABLE {table}")
    for statement in _SINCE_FORMAT_3:
        db.execute(statement)
    if unerased:
        db.execute("INSERT INTO unerased VALUES (NULL)")
    _fill(db, title, setup, models)


def overlay(db: sqlite3.Connection, title: str, setup: Setup) -> None:
    """Let a file in format 2 that cannot be written be read as format 3.

    The new tables are temporary ones, which hide those of the file. They are made again when
    another program has changed the file, and dropped when it has migrated it.
    """
    is_old = pragma(db, "user_version") == OLD_VERSION
    state = pragma(db, "data_version") if is_old else 0
    if pragma(db, "temp.user_version") == state:
        return
    for table in ("words", "setup"):
        db.execute(f"DROP TABLE IF EXISTS temp.{table}")
    if is_old:
        for statement in sqlite_words.SCHEMA:
            db.execute(statement.replace("TABLE ", "TABLE temp.", 1))
        db.execute("CREATE TABLE temp.setup AS SELECT NULL AS json")
        _fill(db, title, setup, old_models(db))
    db.execute(f"PRAGMA temp.user_version = {state}")


def _fill(db: sqlite3.Connection, title: str, setup: Setup, models: list[str | None]) -> None:
    for stored in map(setup.migrated, models):
        setup.adopt(title, stored)
        db.execute("UPDATE setup SET json = ?", [stored])
    for number, *row in db.execute("SELECT * FROM passages"):
        sqlite_words.put(db, setup.language, number, searched_text(document_of(*row)))
