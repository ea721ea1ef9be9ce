"""The table of threads: what a store knows of each without reading its log."""

import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

from ..errors import RunError
from .log import Log, Record, Source

LIVE = "running", "submitted"  # the statuses of a run that has not ended

_canonical = json.JSONEncoder(separators=(",", ":"), sort_keys=True, allow_nan=False).encode


def name_of(thread_id: str) -> bytes:
    """A thread id as one line of ASCII. Unlike JSON, this keeps every two strings apart."""
    return thread_id.encode("unicode_escape")


def key_of(name: bytes) -> bytes:
    from hashlib import sha256

    return sha256(name).digest()[:16]


def now() -> int:
    """Return the time in microseconds since 1970."""
    return time.time_ns() // 1000


def status_of(end: Record) -> str | None:
    """Return the status in an `end` record. Release 0.1 stored a cancellation as a failure."""
    status: str | None = end["status"]
    return "cancelled" if end.get("error") in ("CancelledError", "Cancelled") else status


@dataclass(frozen=True)
class ThreadRow:
    """What a `Checkpointer` keeps beside a thread's log, so that a search reads no log.

    Times are in microseconds since 1970. `status` is that of a `Snapshot`, or `"submitted"` while
    the run is on the fleet. `file` and `nodes` tell apart graphs that have the same name.
    """

    id: str
    graph: str
    status: str
    created_at: int
    updated_at: int
    metadata: Mapping[str, Any] = field(default_factory=dict)
    file: str = ""
    nodes: tuple[str, ...] = ()

    @property
    def position(self) -> tuple[int, bytes]:
        """The row's place in a search, which gives the greatest first."""
        return self.created_at, key_of(name_of(self.id))

    @property
    def terms(self) -> frozenset[bytes]:
        """Digests of the graph, the status and each item of the metadata, for an index."""
        own = _own_terms(self.graph, self.status)
        return own | _terms(self.graph, None, self.metadata) if self.metadata else own

    def to_json(self) -> str:
        """Return the row, without its id, as one line of ASCII text."""
        parts = self.graph, self.status, self.created_at, self.updated_at, self.metadata
        return json.dumps([*parts, self.file, self.nodes], separators=(",", ":"))

    @classmethod
    def from_json(cls, thread_id: str, text: str | bytes) -> Self:
        """Read what `to_json` gave. Anything else raises `CORRUPT_CHECKPOINT`."""
        try:
            parts = json.loads(text)
        except ValueError:
            parts = None
        match parts:
            case [str(), str(), int(), int(), dict(), str(), list()]:
                graph, status, made, changed, metadata, file, nodes = parts
                return cls(thread_id, graph, status, made, changed, metadata, file, tuple(nodes))
        raise RunError("CORRUPT_CHECKPOINT", f"the row of thread {thread_id!r:.80} is damaged")

    @classmethod
    def from_log(cls, store: Source, thread_id: str, at: int) -> Self:
        """Make the row of a thread that release 0.1 stored. That kept no times, so both are `at`.

        A thread whose log is damaged gets a row that belongs to no graph.
        """
        graph, status, nodes = "", "failed", set[str]()

        def hear(record: Record) -> None:
            nonlocal graph, status
            if (kind := record["kind"]) == "run":
                graph, status = record["graph"], "running"
                nodes.clear()
            elif kind in ("resume", "ticket"):
                status = "running" if kind == "resume" else "submitted"
            elif kind == "end":
                status = status_of(record) or "running"
            elif kind == "shape" and not record["at"]:
                nodes.update(record["path"][-1:])

        try:
            Log.load(store, thread_id, hear)
        except RunError as error:
            if error.code != "CORRUPT_CHECKPOINT":
                raise
            graph, status = "", "failed"
        return cls(thread_id, graph, status, at, at, nodes=tuple(sorted(nodes)))


@dataclass(frozen=True)
class ThreadQuery:
    """What `Checkpointer.search` looks for: the first `limit` rows that meet every condition.

    A row has the `graph`, the `status`, each item of `metadata`, an `updated_at` that is less than
    `updated_before`, and a `position` that is less than `before`. None is no condition.
    """

    graph: str
    status: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    updated_before: int | None = None
    before: tuple[int, bytes] | None = None
    limit: int = 100

    @property
    def terms(self) -> frozenset[bytes]:
        """The digests that a row with this graph, status and metadata has among its `terms`."""
        return _terms(self.graph, self.status, self.metadata)

    def select(self, rows: Iterable[ThreadRow]) -> list[ThreadRow]:
        """Answer the query from all of a store's rows, for a store that has no index."""
        terms = self.terms
        found = [
            row
            for row in rows
            if row.graph == self.graph
            and (self.updated_before is None or row.updated_at < self.updated_before)
            and (self.before is None or row.position < self.before)
            and terms <= row.terms
        ]
        return sorted(found, key=lambda row: row.position, reverse=True)[: self.limit]


@lru_cache(1024)
def _own_terms(graph: str, status: str) -> frozenset[bytes]:
    """The terms that a row has beside those of its metadata. Each run changes them twice."""
    return _terms(graph, status, {}) | _terms(graph, None, {})


def _terms(graph: str, status: str | None, metadata: Mapping[str, Any]) -> frozenset[bytes]:
    facts: list[list[object]] = [[graph, key, _whole(value)] for key, value in metadata.items()]
    facts += [[graph, status]] if status else []
    return frozenset(key_of(_canonical(fact).encode()) for fact in facts or [[graph]])


def _whole(value: Any) -> Any:
    """Write 1.0 as 1 at any depth, since JSON has one kind of number."""
    if isinstance(value, dict):
        return {key: _whole(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
