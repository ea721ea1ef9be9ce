"""A store in one SQLite database.

A deleted thread must leave no text in the file. `DELETE` moves neighbouring rows between pages, and
leaves copies of them that even `secure_delete` never overwrites. So rows are blanked where they
are, and deleted only once they are many, just before a `VACUUM` rewrites the file.
The user's text is in the tables `entries` and `labels` alone.
"""

import os
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ..errors import RunError
from ..files import local_path, make_folder
from ..forks import PerProcess
from ..sqlite import Database, identify, waiting
from ..waiting import Locked, retry_blocking
from . import sqlite_migration, sqlite_rows
from .commits import SharedCommits
from .disk import Claim, DiskStore, bare_row, checksum
from .rows import ThreadQuery, ThreadRow, key_of, name_of
from .store import corrupt, newer, not_owner

if TYPE_CHECKING:
    from sqlite3 import Connection

T = TypeVar("T")

_VERSION = 2
_APPLICATION = int.from_bytes(b"edgw")
_PAGE = 1024  # larger pages are left up to half empty by entries of a kilobyte or two
_LOG_PAGES = 200  # a short log is soon reused, and a file that does not grow is quicker to sync
_FOREIGN = "it is not an edgewise checkpoint database"
_fail = partial(RunError, "CHECKPOINT_FAILED")
_ENTRIES = (
    "CREATE TABLE entries (key BLOB, position INTEGER, checksum INTEGER, entry BLOB,"
    " PRIMARY KEY (key, position))"
)
_SINCE_FORMAT_1 = (
    *sqlite_rows.TABLES,
    "CREATE TABLE blanks (allowed INTEGER)",  # how many more, until the next VACUUM
    "INSERT INTO blanks VALUES (-1)",  # format 1 may hold copies of rows
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {_VERSION}",
)
_NAMES = "SELECT heads.key, CAST(name AS BLOB) FROM heads LEFT JOIN labels ON id = label"
_BLANK = (
    "UPDATE entries SET (key, position, checksum, entry) = (NULL, NULL, NULL, NULL) WHERE key = ?"
)
_ALLOW_BLANKS = "UPDATE blanks SET allowed = max(1000, (SELECT count(*) FROM entries))"
_READER_MILLISECONDS = 50


class _Write(NamedTuple):
    thread_id: str
    claim: Claim
    entry: bytes
    row: ThreadRow | None


class SqliteCheckpointer(DiskStore):
    """Keeps checkpoints in the SQLite database at `path`, which it makes if need be.

    Any number of processes on one machine may share it. Claims are locks on an empty file
    beside it, `<path>-lock`. New folders and files are private to their owner.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise ValueError("SqliteCheckpointer needs a file's path; or use MemoryCheckpointer()")
        path = local_path(path, "SqliteCheckpointer", "PostgresCheckpointer")
        super().__init__(path, Path(f"{path}-lock"), lanes=256)
        self._commits = PerProcess(SharedCommits[_Write])
        self._db = Database(path, _fail)
        retry_blocking(self, self._open)
        while self._call(partial(sqlite_migration.move_batch, read=self._read_old)):
            pass
        self._db.disconnect()  # a store that was only made is then safe in any kind of fork

    def append(self, thread_id: str, owner: str, entry: str, row: ThreadRow | None) -> None:
        retry_blocking(self, partial(super().append, thread_id, owner, entry, row))

    def delete(self, thread_id: str, owner: str) -> None:
        retry_blocking(self, partial(super().delete, thread_id, owner))

    def read(self, thread_id: str, start: int = 0) -> list[str]:
        return self._look(lambda db: self._read(db, thread_id, _length(db, thread_id), start))

    def threads(self) -> list[str]:
        return self._look(self._threads)

    def row(self, thread_id: str) -> ThreadRow | None:
        def load(db: "Connection") -> ThreadRow | None:
            if not (row := sqlite_rows.load(db, self._path, key_of(name_of(thread_id)))):
                self._read(db, thread_id, 0, -1)  # entries without a row are damage
            return row

        return self._look(load)

    def search(self, query: ThreadQuery) -> list[ThreadRow]:
        return self._look(lambda db: sqlite_rows.search(db, self._path, query))

    def request_stop(self, thread_id: str, request: str) -> None:
        add = "INSERT OR IGNORE INTO stops SELECT key, ? FROM heads WHERE key = ?"
        self._call(lambda db: db.execute(add, (request, key_of(name_of(thread_id)))).rowcount)

    def stop_requests(self) -> set[tuple[str, str]]:
        return self._look(lambda db: sqlite_rows.stop_requests(db, self._path))

    def close(self) -> None:
        super().close()
        self._db.close()

    def _call(self, use: Callable[["Connection"], T]) -> T:
        def attempt() -> T:
            with self._using(), self._db.connection(self._prepare) as db, db:
                return use(db)

        return retry_blocking(self, attempt)

    def _look(self, use: Callable[["Connection"], T]) -> T:
        """Call `use` with a view of the database that no writer changes."""
        return self._call(lambda db: use(db.execute("BEGIN").connection))

    def _threads(self, db: "Connection") -> list[str]:
        names = dict(db.execute(_NAMES))
        keys = {key for (key,) in db.execute("SELECT DISTINCT key FROM entries")} - {None}
        if keys != names.keys() or any(key_of(names[key] or b"") != key for key in keys):
            raise corrupt(self._path, "its list of threads does not match its entries")
        return sorted(name.decode("unicode_escape") for name in names.values())

    def _read(self, db: "Connection", thread_id: str, length: object, start: int) -> list[str]:
        """The checked entries from `start` of a log that should have this `length`."""
        key = key_of(name_of(thread_id))
        if not isinstance(length, int):
            raise corrupt(self._path, f"the length of thread {thread_id!r} was changed")
        first = max(length - 1, 0) if start < 0 else min(start, length)
        rows = db.execute(
            "SELECT checksum, CAST(entry AS BLOB) FROM entries"
            " WHERE key = ? AND position >= ? ORDER BY position",
            (key, first),
        ).fetchall()
        for position, (stored, entry) in enumerate(rows, first):
            if entry is None or stored != checksum(key, position, entry):
                cause = f"entry {position} of thread {thread_id!r} is changed, moved or missing"
                raise corrupt(self._path, cause)
        if (found := first + len(rows)) != length:
            raise corrupt(self._path, f"thread {thread_id!r} has {found} entries, not {length}")
        return [entry.decode() for _, entry in rows]

    def _read_old(self, db: "Connection", thread_id: str, length: object, start: int) -> list[str]:
        """Name damage at once, so that it costs the migration one thread's row and no more."""
        try:
            return self._read(db, thread_id, length, start)
        except db.DatabaseError as error:
            if error.sqlite_errorname.startswith("SQLITE_CORRUPT"):
                raise corrupt(self._path, str(error)) from error
            raise

    def _append(self, thread_id: str, claim: Claim, entry: bytes, row: ThreadRow | None) -> None:
        self._commits.get().store(_Write(thread_id, claim, entry, row), self._commit)
        claim.length = (claim.length or 0) + 1

    def _commit(self, writes: list[_Write]) -> None:
        with self._db.connection(self._prepare) as db, db:
            db.execute("BEGIN IMMEDIATE")
            for write in writes:
                self._insert(db, write)

    def _insert(self, db: "Connection", write: _Write) -> None:
        thread_id, claim, entry, row = write
        key, execute = claim.key, db.execute
        if claim.length is None:
            self._read(db, thread_id, length := _length(db, thread_id), -1)
            claim.length = length
        if position := claim.length:
            grow = "UPDATE heads SET length = ?1 + 1 WHERE key = ?2 AND length = ?1"
            written = execute(grow, (position, key))
        else:
            written = execute("INSERT OR IGNORE INTO heads (key, length) VALUES (?, 1)", (key,))
        if not written.rowcount:  # another has written since
            raise not_owner(thread_id)
        values = (key, position, checksum(key, position, entry), entry)
        execute("INSERT INTO entries VALUES (?, ?, ?, ?)", values)
        if not position:
            sqlite_rows.save(db, key, None, row or bare_row(thread_id))
        elif row:
            sqlite_rows.save(db, key, sqlite_rows.load(db, self._path, key), row)

    def _delete(self, claim: Claim) -> None:
        import sqlite3

        with self._db.connection(self._prepare) as db, db:
            db.execute("BEGIN IMMEDIATE")
            blanked = db.execute(_BLANK, (claim.key,)).rowcount
            db.execute("UPDATE blanks SET allowed = allowed - ?", (blanked,))
            sqlite_rows.remove(db, self._path, claim.key)
        if claim.length is None:
            self._erase()
        else:
            # A run is dropping the thread that was made for it, and must not lose its output to
            # another program's reading. The next deletion does what this one could not.
            with suppress(Locked, sqlite3.OperationalError):
                self._erase()

    def _erase(self) -> None:
        """Rewrite the file if that is due, and empty the log, which holds its earlier pages."""
        with self._db.connection(self._prepare) as db:
            if db.execute("SELECT 1 FROM blanks WHERE allowed < 0").fetchone():
                db.execute("DELETE FROM entries WHERE key IS NULL")
                db.execute("DELETE FROM labels WHERE key IS NULL")
                db.execute("VACUUM")
                db.execute(_ALLOW_BLANKS)
            with waiting(db, _READER_MILLISECONDS):
                is_busy = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        if is_busy:
            problem = f"the thread is deleted, but its text is still in {self._path} or its log"
            hint = "End the other program's transaction on it, then delete the thread again"
            raise Locked(_fail(f"{problem}. {hint}"))

    def _open(self) -> None:
        with self._using():
            make_folder(self._path.parent)
            self._inspect()
            with self._db.connection(self._prepare):
                pass

    def _inspect(self) -> None:
        """Refuse a file that is not ours, before anything can write to it."""
        if not self._path.is_file():
            return
        # On closing, a writer would fold in a log that it found, and a reader would leave one.
        logged = os.path.exists(f"{self._path}-wal")
        database = Database(self._path, _fail, "ro" if logged else "rw")
        with closing(database), database.connection() as db:
            self._version(db)
        if not logged and self._path.stat().st_size % _PAGE:  # SQLite would pad it with zeros
            raise corrupt(self._path, "the file is truncated")

    def _version(self, db: "Connection") -> int:
        """The file's format, or 0 if it is empty."""
        application, version, tables = identify(db)
        if application == _APPLICATION and version > _VERSION:
            raise newer(self._path, version)
        is_ours = application == _APPLICATION and version >= 1
        if not is_ours and any((application, version, tables)):
            raise corrupt(self._path, _FOREIGN)
        return int(version)

    def _prepare(self, db: "Connection") -> None:
        db.execute(f"PRAGMA page_size = {_PAGE}")
        db.execute("PRAGMA synchronous = FULL")
        db.execute(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")
        if self._version(db) < _VERSION:
            with db:
                db.execute("BEGIN IMMEDIATE")
                if (version := self._version(db)) < _VERSION:  # another process may have come first
                    for statement in _SINCE_FORMAT_1:
                        db.execute(statement)
                    if version:
                        sqlite_migration.begin(db)
                    else:
                        db.execute(_ENTRIES)
                        db.execute(_ALLOW_BLANKS)
        db.execute("PRAGMA journal_mode = WAL")

    def _explain(self, error: Exception) -> RunError | None:
        import sqlite3

        if isinstance(error, UnicodeDecodeError):  # SQLite's message quoted the damaged bytes
            return corrupt(self._path, "the database is damaged")
        if not isinstance(error, sqlite3.Error):
            return super()._explain(error)
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            return corrupt(self._path, _FOREIGN)
        # Our statements are fixed, so one that is wrong has met a changed schema or row.
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT):
            return corrupt(self._path, f"the database is damaged or truncated ({error})")
        return self._failed(error)


def _length(db: "Connection", thread_id: str) -> int:
    key = key_of(name_of(thread_id))
    found = db.execute("SELECT length FROM heads WHERE key = ?", (key,)).fetchone()
    return found[0] if found else 0
