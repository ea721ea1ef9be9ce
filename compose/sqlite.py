"""A connection to SQLite that is never carried across a fork, and never waits long for a lock.

A child inherits SQLite's record of its locks, but not the locks. Another process may then delete
the log that the child writes to. SQLite's "How To Corrupt An SQLite Database File" forbids a child
even to close such a connection, so all are closed before a fork and opened again on use.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakSet

from .files import open_private
from .forks import process_id
from .waiting import PATIENCE_SECONDS, Locked

if TYPE_CHECKING:
    from sqlite3 import Connection

_databases: WeakSet["Database"] = WeakSet()
_databases_lock = threading.Lock()
_held_for_fork = ExitStack()
_creating = threading.Lock()
_TURN_SECONDS = 0.02


class _InUse(Locked):
    """Another thread has the connection. Its call will end, so the caller never gives up."""

    def pause(self, since: float) -> float:
        return _TURN_SECONDS


class Database:
    """One connection to the file at `path`, or else to memory, which threads use in turn.

    `mode` is that of SQLite's URIs, and `fail` makes an error from a message.
    """

    def __init__(
        self, path: Path | None, fail: Callable[[str], Exception], mode: str = "rwc"
    ) -> None:
        self._path, self._fail, self._mode = path, fail, mode
        self._uri = f"{path.as_uri()}?mode={mode}" if path else ":memory:"
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._opened_by = process_id()
        self._closed = False
        with _databases_lock:
            _databases.add(self)

    @contextmanager
    def connection(
        self, prepare: Callable[["Connection"], object] = bool, *, queue: bool = True
    ) -> Iterator["Connection"]:
        """Lend the connection; a new one goes to `prepare` first. A locked file raises `Locked`.

        Without `queue`, so does a connection that another thread keeps for long. Callers that
        wait for it then leave the worker threads to others.
        """
        if self._connection is None or self._is_inherited():
            self._refuse_inherited()
        if not self._lock.acquire(timeout=-1 if queue else _TURN_SECONDS):
            raise _InUse(self._fail(f"{self._path or 'the database'} is in use"))
        try:
            yield self._connection or self._connect(prepare)
        except Exception as error:
            if not getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                raise
            problem = f"{self._path} has been locked for {PATIENCE_SECONDS} seconds"
            hint = "End the other program's transaction on it, then try again"
            raise Locked(self._fail(f"{problem}. {hint}")) from error
        finally:
            self._lock.release()

    def disconnect(self) -> None:
        """Let go of the file until the next use."""
        with self._lock:
            self._disconnect()

    def close(self) -> None:
        """Wait for the call in progress, and refuse all later ones."""
        with self._lock:
            self._closed = True
            self._disconnect()

    def _connect(self, prepare: Callable[["Connection"], object]) -> "Connection":
        import sqlite3

        if self._closed:
            raise self._fail(f"the store in {self._path or 'memory'} is closed; open a new one")
        if self._path and self._mode == "rwc":
            # SQLite would let everyone read a new file. Its logs take the file's permissions.
            # Closing a file drops the process's locks on it, so no other thread may connect yet.
            with _creating, suppress(FileExistsError):
                os.close(open_private(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
        connection = sqlite3.connect(
            self._uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False
        )
        try:
            connection.execute("PRAGMA secure_delete = ON")  # overwrites what is deleted
            prepare(connection)
        except BaseException:
            connection.close()
            raise
        self._opened_by, self._connection = process_id(), connection
        return connection

    def _disconnect(self) -> None:
        # A database in memory has no locks, and would be lost. A child gets its own copy of it.
        if self._connection and (self._path or self._closed) and not self._is_inherited():
            self._connection.close()
            self._connection = None

    def _is_inherited(self) -> bool:
        return bool(self._path and self._connection) and self._opened_by != process_id()

    def _refuse_inherited(self) -> None:
        """A server written in C may fork without telling Python, which leaves files open.

        SQLite shares one record of locks among all connections to a file, so a new connection
        is as unsafe as the inherited one.
        """
        with _databases_lock:
            inherited = any(db._path == self._path and db._is_inherited() for db in _databases)
        if inherited:
            raise self._fail(
                f"{self._path} was open when this process was forked without Python's fork hooks, "
                "so writes to it could be lost. Use it only after the fork (in uWSGI, set "
                "lazy-apps)"
            )


def identify(db: "Connection") -> tuple[int, int, int]:
    """The file's application id, its format and its number of tables. A new file has zeros."""
    found: tuple[int, int, int] = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    return found


@contextmanager
def waiting(db: "Connection", milliseconds: int) -> Iterator[None]:
    """Let a statement wait briefly for readers, of which a steady flow would keep it out."""
    db.execute(f"PRAGMA busy_timeout = {milliseconds}")
    try:
        yield
    finally:
        db.execute("PRAGMA busy_timeout = 0")


def _before_fork() -> None:
    _databases_lock.acquire()
    for database in list(_databases):
        _held_for_fork.enter_context(database._lock)
        database._disconnect()


def _after_fork() -> None:
    _held_for_fork.close()
    _databases_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
