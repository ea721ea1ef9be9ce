"""The file behind `SqliteIndex`: opening it, reading beside a writer, and erasing removed text.

Searches and writes have a connection each. A writer turns on SQLite's write-ahead log, with which
neither waits for the other. The last index to close turns it off again, because a file in that
mode cannot be read from a read-only folder. A database in memory has one connection for both.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress

from pydantic import ValidationError

from ...compose.internal import Database, Locked, local_path, make_folder, retry_blocking, waiting
from ..errors import SearchError
from . import sqlite_format
from .setup import Setup
from .sqlite_format import APPLICATION_ID, OLD_VERSION, VERSION, pragma
from .stores import check_model, check_width

_READER_MILLISECONDS = 250  # that a writer waits for readers, before it raises `Locked`


class IndexFile:
    """Lends transactions on an index that matches `setup`. A locked file raises `Locked`."""

    def __init__(self, path: str | os.PathLike[str], setup: Setup) -> None:
        self._name, self._setup = os.fspath(path), setup
        self._path = (
            None if self._name == ":memory:" else local_path(path, "SqliteIndex", "PostgresIndex")
        )
        self._writer = Database(self._path, SearchError)
        self._reader = Database(self._path, SearchError, "rw") if self._path else self._writer
        self._closed = self._checked = self._needs_overlay = False
        self._rewritten = 0  # The last removal for which this index has rewritten the file.
        try:
            retry_blocking(self, self._open)
        finally:
            self._writer.disconnect()  # An index that was only made is safe in any kind of fork.
        self._leave_log()

    def _open(self) -> None:
        with self._explaining():
            if self._path:
                make_folder(self._path.parent)
        with self._using(self._writer) as db:
            # The size counts too, because SQLite takes a file of one byte for an empty database.
            if pragma(db, "page_count") == 0 and not (self._path and self._path.stat().st_size):
                with _transaction(db):
                    if pragma(db, "schema_version") == 0:  # or another process was quicker
                        sqlite_format.create(db)
            with _snapshot(db):
                self._check(db)
                is_old = pragma(db, "user_version") == OLD_VERSION
            if is_old:
                self._migrate(db)

    def _migrate(self, db: sqlite3.Connection) -> None:
        try:
            with self._changing(db):
                pass
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_READONLY"):
                raise
            self._needs_overlay = True
            # A query is embedded before the overlay is made, so the setup must follow already.
            for model in sqlite_format.old_models(db):
                self._setup.adopt(self._name, self._setup.migrated(model))

    def _check(self, db: sqlite3.Connection, vectors: Iterable[bytes] = ()) -> None:
        """The first passage binds the file to a setup. Another process may have added it."""
        if pragma(db, "application_id") != APPLICATION_ID:
            raise self._foreign()
        version = pragma(db, "user_version")
        if version == OLD_VERSION:
            for model in sqlite_format.old_models(db):
                check_model(self._name, model, self._setup.model)
        elif version == VERSION:
            for (stored,) in db.execute("SELECT json FROM setup, passages LIMIT 1").fetchall():
                self._setup.adopt(self._name, stored)
        else:
            raise SearchError(
                f"the index {self._name} has format {version}, and this edgewise reads formats "
                f"{OLD_VERSION} and {VERSION}: upgrade edgewise, or index into another file"
            )
        width = db.execute("SELECT length(vector) / 4 FROM vectors LIMIT 1").fetchone()
        check_width(self._name, self._setup.model, width[0] if width else 0, vectors)

    @contextmanager
    def reading(self, vectors: Iterable[bytes] = ()) -> Iterator[sqlite3.Connection]:
        """One state of the index, with whose vectors these can be compared."""
        with self._using(self._reader) as db, _snapshot(db):
            if self._needs_overlay:
                sqlite_format.overlay(db, self._name, self._setup)
            self._check(db, vectors)
            yield db

    @contextmanager
    def writing(self, vectors: Iterable[bytes] = ()) -> Iterator[sqlite3.Connection]:
        """A transaction on an index in which these vectors can be stored."""
        with self._using(self._writer) as db, self._changing(db, list(vectors)):
            yield db

    @contextmanager
    def _changing(self, db: sqlite3.Connection, vectors: Iterable[bytes] = ()) -> Iterator[None]:
        with _snapshot(db):  # Turning the log on is a write, so a refusal must come before it.
            self._check(db, vectors)
            self._check_integrity(db)
        with waiting(db, _READER_MILLISECONDS):
            pragma(db, "journal_mode = WAL")
        with _transaction(db):
            self._check(db, vectors)
            if pragma(db, "user_version") == OLD_VERSION:
                sqlite_format.migrate(db, self._name, self._setup)
            yield

    def _check_integrity(self, db: sqlite3.Connection) -> None:
        """The check reads the whole file, so only a writer pays for it, and only once."""
        if not self._checked:
            # A search first, or newer SQLites check FTS5 against what they read before
            # another connection wrote, and take that for damage.
            db.execute("SELECT 1 FROM words WHERE words MATCH 'a' LIMIT 1").fetchall()
            if pragma(db, "quick_check(1)") != "ok":
                raise self.damaged("it fails SQLite's integrity check")
            self._checked = True

    def note_removal(self, db: sqlite3.Connection) -> None:
        """The note is in the file, so the next write erases the text if this one is cut short."""
        if self._path:
            db.execute("INSERT INTO unerased VALUES (NULL)")

    def erase(self) -> None:
        """Rid the file and its log of the text that was removed."""
        if not self._path:
            return
        try:
            with self._using(self._writer) as db:
                [(last,)] = db.execute("SELECT max(number) FROM unerased")
                if last is not None:
                    self._erase(db, last)
                _empty_log(db)  # Unless a reader is in the way, the file alone now holds all.
        except Locked as locked:
            locked.error = _unerased(locked.error)
            raise
        except SearchError as error:
            if not self._closed:
                raise _unerased(error) from error

    def _erase(self, db: sqlite3.Connection, last: int) -> None:
        if last != self._rewritten:  # or this try has only the log left to empty
            with _transaction(db):
                # FTS5 only marks words as deleted, until it merges its segments.
                db.execute("INSERT INTO words (words) VALUES ('optimize')")
            # Pages keep copies of rows that SQLite moved, which `secure_delete` never overwrites.
            with waiting(db, _READER_MILLISECONDS):
                db.execute("VACUUM")
            self._rewritten = last
        with waiting(db, _READER_MILLISECONDS):
            if not _empty_log(db):
                hint = "End the other program's transaction on it"
                raise Locked(SearchError(f"{self._name} is still in use. {hint}"))
        with _transaction(db):
            db.execute("DELETE FROM unerased WHERE number <= ?", [last])

    def close(self) -> None:
        was_open, self._closed = not self._closed, True
        self._reader.close()
        self._writer.close()
        if was_open:
            self._leave_log()

    def _leave_log(self) -> None:
        """This fails while others use the file. The last of them to close does it then."""
        if self._path:
            with (
                suppress(Locked, SearchError, sqlite3.Error),
                closing(Database(self._path, SearchError, "rw")) as database,
                database.connection() as db,
            ):
                pragma(db, "journal_mode = DELETE")

    @contextmanager
    def _using(self, database: Database) -> Iterator[sqlite3.Connection]:
        if self._closed:
            raise SearchError(f"the index {self._name} is closed: open a new SqliteIndex")
        # Writers that queued for their connection could take every worker thread from searches.
        with self._explaining(), database.connection(queue=database is self._reader) as db:
            yield db

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (json.JSONDecodeError, ValidationError) as error:
            raise self.damaged("a passage cannot be read") from error
        except (sqlite3.Error, OSError) as error:
            code = getattr(error, "sqlite_errorname", "")
            if code == "SQLITE_NOTADB":
                raise self._foreign() from error
            if code.startswith("SQLITE_CORRUPT"):
                raise self.damaged(error) from error
            problem = f"cannot use the index {self._name}: {error}"
            if code in ("SQLITE_READONLY_DIRECTORY", "SQLITE_CANTOPEN"):
                problem += (
                    ". Check the path and its permissions. In a read-only folder an index can "
                    "only be read, and only if the program that wrote it closed it"
                )
            raise SearchError(problem) from error

    def _foreign(self) -> SearchError:
        return SearchError(
            f"{self._name} is not an edgewise index, and was left as it is: choose another path"
        )

    def damaged(self, cause: object) -> SearchError:
        return SearchError(
            f"the index {self._name} is damaged ({cause}), and was left as it is: "
            "restore a copy, or move it away and index again"
        )


@contextmanager
def _snapshot(db: sqlite3.Connection) -> Iterator[None]:
    with db:
        db.execute("BEGIN")
        yield


@contextmanager
def _transaction(db: sqlite3.Connection) -> Iterator[None]:
    with db:
        db.execute("BEGIN IMMEDIATE")
        yield
        with waiting(db, _READER_MILLISECONDS):
            db.commit()


def _empty_log(db: sqlite3.Connection) -> bool:
    """Move the log into the file. Gives whether that was done, which a reader can prevent."""
    return not pragma(db, "wal_checkpoint(TRUNCATE)")


def _unerased(cause: Exception) -> SearchError:
    return SearchError(
        f"the change was made, but removed text stays in the file until the next write: {cause}"
    )
