"""The threads that were last used here, so that their next use reads only what is new.

Only records are kept. Each run decodes its own state, so that nothing which it changes in place
reaches the output of an earlier run.
"""

import threading
from collections import OrderedDict

from ..checkpoint.log import Log
from ..checkpoint.store import Checkpointer
from ..forks import PerProcess
from .thread_state import ThreadState

ANY_SIZE = 16  # This many threads are kept, however long they are.
MOST_BYTES = 2**24  # Others are kept while the stored entries of all have no more than this.
_LEAST_BYTES = 2**14  # A short thread counts as this, for the tables that it needs.


class Recent:
    """The recent threads of one `Runnable`. Each is checked against the store when it is taken."""

    def __init__(self) -> None:
        self._kept = OrderedDict[str, tuple[Log, ThreadState]]()
        self._bytes = 0
        self._lock = PerProcess(threading.Lock)

    def take(self, store: Checkpointer, thread_id: str) -> tuple[Log, ThreadState]:
        """Return the thread as it is stored now, for the caller alone to use. This blocks."""
        with self._lock.get():
            kept = self._remove(thread_id)
        last_id = kept[0].last_id if kept else None
        if kept and kept[0].catch_up(store, kept[1].add):
            log, stored = kept
        else:
            stored = ThreadState()
            log = Log.load(store, thread_id, stored.add)
        if stored.run and (not stored.row or log.last_id != last_id):  # A row comes with an entry.
            stored.row = store.row(thread_id)
        return log, stored

    def keep(self, log: Log, stored: ThreadState) -> None:
        """Take back a thread, all of whose records must be stored."""
        if log.last_id is None:
            return
        stored = stored.copy()  # The caller may still read its own.
        with self._lock.get():
            self._remove(log.thread_id)
            self._kept[log.thread_id] = log, stored
            self._bytes += _bytes_of(log)
            while self._bytes > MOST_BYTES and len(self._kept) > ANY_SIZE:
                self._remove(next(iter(self._kept)))

    def read(self, store: Checkpointer, thread_id: str) -> ThreadState:
        """Return the thread's latest run, without a claim on it. This blocks."""
        log, stored = self.take(store, thread_id)
        self.keep(log, stored)
        return stored

    def _remove(self, thread_id: str) -> tuple[Log, ThreadState] | None:
        if kept := self._kept.pop(thread_id, None):
            self._bytes -= _bytes_of(kept[0])
        return kept


def _bytes_of(log: Log) -> int:
    return max(log.size, _LEAST_BYTES)
