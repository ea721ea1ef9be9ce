"""Where entries are kept. Each node has its own `size`, and loses the least recently used first."""

import os
import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from contextlib import closing
from functools import partial
from math import inf
from typing import TYPE_CHECKING, TypeVar

import anyio

from ..errors import RunError
from ..files import local_path, make_folder
from ..forks import PerProcess
from ..sqlite import Database, identify, waiting
from ..waiting import retry
from .keys import Key

if TYPE_CHECKING:
    from sqlite3 import Connection

T = TypeVar("T")

_VERSION = 1
_APPLICATION = int.from_bytes(b"edgc")
_SMALLEST_DATABASE = 512
_MILLISECONDS = 50  # for which a commit waits for readers
_SCHEMA = (
    "CREATE TABLE entries (node TEXT, call TEXT, made REAL, expires REAL, used INTEGER, entry TEXT,"
    " PRIMARY KEY (node, call))",
    "CREATE INDEX by_use ON entries (node, used)",
    "CREATE INDEX by_expiry ON entries (expires)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {_VERSION}",
)
_LAST_USE = "(SELECT coalesce(max(used), 0) FROM entries WHERE node = :node)"
_GET = (
    "SELECT CAST(entry AS BLOB) FROM entries WHERE node = :node AND call = :call"
    " AND expires > :now AND made + :ttl > :now"
)
_USE = (
    f"UPDATE entries SET used = {_LAST_USE} + 1"
    f" WHERE node = :node AND call = :call AND used < {_LAST_USE}"
)
_PUT = f"REPLACE INTO entries VALUES (:node, :call, :now, :now + :ttl, {_LAST_USE} + 1, :entry)"
_EVICT = (
    "DELETE FROM entries WHERE node = :node AND used <="
    " (SELECT used FROM entries WHERE node = :node ORDER BY used DESC LIMIT 1 OFFSET :size)"
)
_fail = partial(RunError, "CACHE_FAILED")


class MemoryStore:
    """Entries in this process, which its threads and event loops may share."""

    def __init__(self, ttl: float | None, size: int) -> None:
        self._ttl, self._size = inf if ttl is None else ttl, size
        self._nodes = defaultdict[str, OrderedDict[str, tuple[float, str]]](OrderedDict)
        self._lock = PerProcess(threading.Lock)

    async def get(self, key: Key) -> str | None:
        with self._lock.get():
            entries = self._nodes[key.node]
            expires, entry = entries.pop(key.call, (-inf, ""))
            if expires <= time.time():
                return None
            entries[key.call] = expires, entry
            return entry

    async def put(self, key: Key, entry: str) -> None:
        with self._lock.get():
            entries = self._nodes[key.node]
            entries[key.call] = time.time() + self._ttl, entry
            entries.move_to_end(key.call)
            if len(entries) > self._size:
                entries.popitem(last=False)


class FileStore:
    """Entries in a SQLite file, which is made on first use and which processes may share.

    The file is open only during a call. So there is nothing to close, and deleting it clears it.
    """

    def __init__(self, path: str | os.PathLike[str], ttl: float | None, size: int) -> None:
        self._path = local_path(path, "Cache", None)
        self._limits = {"ttl": inf if ttl is None else ttl, "size": size}

    async def get(self, key: Key) -> str | None:
        def read(db: "Connection") -> str | None:
            values = {**key._asdict(), **self._limits, "now": time.time()}
            if not (row := db.execute(_GET, values).fetchone()):
                return None
            db.execute(_USE, values)
            return bytes(row[0] or b"").decode(errors="replace")

        return await retry(self, partial(self._transact, read), anyio.to_thread.run_sync)

    async def put(self, key: Key, entry: str) -> None:
        def write(db: "Connection") -> None:
            values = {**key._asdict(), **self._limits, "now": time.time(), "entry": entry}
            for statement in "DELETE FROM entries WHERE expires <= :now", _PUT, _EVICT:
                db.execute(statement, values)

        await retry(self, partial(self._transact, write), anyio.to_thread.run_sync)

    def _transact(self, use: Callable[["Connection"], T]) -> T:
        import sqlite3

        try:
            make_folder(self._path.parent)
            self._inspect()
            database = Database(self._path, _fail)
            with closing(database), database.connection() as db, waiting(db, _MILLISECONDS), db:
                db.execute("BEGIN IMMEDIATE")
                for statement in _SCHEMA if self._is_empty(db) else ():
                    db.execute(statement)
                return use(db)
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorname", "") == "SQLITE_NOTADB":
                raise self._foreign() from error
            hint = "Give Cache another path=, or delete the file if it is a damaged cache"
            raise _fail(f"the cache in {self._path} cannot be used ({error}). {hint}") from error

    def _inspect(self) -> None:
        """Refuse the files that a connection would change before it could tell what they are."""
        if not self._path.is_file():
            return
        if 0 < self._path.stat().st_size < _SMALLEST_DATABASE:  # SQLite takes one byte for none.
            raise self._foreign()
        if os.path.exists(f"{self._path}-wal"):  # On closing, a writer would fold this log in.
            with closing(Database(self._path, _fail, "ro")) as reader, reader.connection() as db:
                self._is_empty(db)

    def _is_empty(self, db: "Connection") -> bool:
        """Whether the file is new. Any other but a cache of this format is refused."""
        application, version, tables = identify(db)
        if application == _APPLICATION and version > _VERSION:
            problem = f"the cache in {self._path} has format {version}, from a newer edgewise"
            raise _fail(f"{problem}; upgrade edgewise, or give Cache another path=")
        if (application, version) != (_APPLICATION, _VERSION) and (
            application or version or tables
        ):
            raise self._foreign()
        return not application

    def _foreign(self) -> RunError:
        problem = f"{self._path} is not an edgewise cache, and was left as it is"
        return _fail(f"{problem}; give Cache a path= of its own")


Store = MemoryStore | FileStore
