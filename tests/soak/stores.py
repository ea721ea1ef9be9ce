"""The stores of a soak: as a worker opens them, and as a trial reads them after a kill."""

import time
from dataclasses import dataclass
from hashlib import sha256
from types import SimpleNamespace

import psycopg

from edgewise.compose import RunError
from edgewise.compose.checkpoint import (
    FileCheckpointer,
    MemoryCheckpointer,
    PostgresCheckpointer,
    SqliteCheckpointer,
)
from edgewise.compose.checkpoint.log import Log

CLASSES = {
    "sqlite": SqliteCheckpointer,
    "folder": FileCheckpointer,
    "postgres": PostgresCheckpointer,
    "memory": lambda _: MemoryCheckpointer(),
}
PATIENCE = 120  # seconds


@dataclass(frozen=True)
class Place:
    """Where all the trials of one kind of store keep their threads."""

    kind: str
    address: str = ""

    def open(self):
        return self._despite_restarts(lambda: CLASSES[self.kind](self.address))

    def records(self, thread_ids):
        """Each thread's records, once the claims of a dead worker have ended."""
        if self.kind == "postgres":
            entries = self._despite_restarts(lambda: self._select(thread_ids))
        else:
            with self.open() as store:
                entries = {thread_id: store.read(thread_id) for thread_id in thread_ids}
        source = SimpleNamespace(read=lambda thread_id, start: entries[thread_id][start:])
        found = {thread_id: [] for thread_id in thread_ids}
        for thread_id, records in found.items():
            Log.load(source, thread_id, records.append, whole=True)
        return found

    def _select(self, thread_ids):
        """A store would start threads, which a process that forks should not have."""
        keys = {thread_id: sha256(thread_id.encode()).digest()[:16] for thread_id in thread_ids}
        lease = "SELECT max(lease) - now() FROM edgewise_threads WHERE key = ANY (%s)"
        entries = "SELECT entry FROM edgewise_entries WHERE key = %s ORDER BY position"
        with psycopg.connect(self.address, autocommit=True) as db:
            [(left,)] = db.execute(lease, [list(keys.values())])
            time.sleep(max(0, left.total_seconds()) if left else 0)
            return {
                thread_id: [entry.decode() for (entry,) in db.execute(entries, [key])]
                for thread_id, key in keys.items()
            }

    def _despite_restarts(self, connect):
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return connect()
            except (RunError, psycopg.OperationalError):
                if self.kind != "postgres" or time.monotonic() > deadline:
                    raise
                time.sleep(0.2)
