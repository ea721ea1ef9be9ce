"""The rows of threads in a SQLite store, and the index that finds them.

A row is kept in two parts. Its head has what each run changes, and none of the user's text. Its
label has the rest. A label never grows where it is, which would leave copies of it in the file:
a changed one is blanked and added anew. Each function here runs within its caller's transaction.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import RunError
from .disk import ROW, checksum
from .rows import LIVE, ThreadQuery, ThreadRow, key_of, name_of
from .store import corrupt

if TYPE_CHECKING:
    from sqlite3 import Connection

TABLES = (
    "CREATE TABLE heads (key BLOB PRIMARY KEY, length INTEGER, status TEXT, created_at INTEGER,"
    " updated_at INTEGER, label INTEGER, checksum INTEGER) WITHOUT ROWID",
    "CREATE TABLE labels (id INTEGER PRIMARY KEY, key BLOB, name BLOB, text BLOB)",
    "CREATE TABLE terms (term BLOB, created_at INTEGER, key BLOB,"
    " PRIMARY KEY (term, created_at, key)) WITHOUT ROWID",
    "CREATE TABLE stops (key BLOB, request TEXT, PRIMARY KEY (key, request)) WITHOUT ROWID",
    # Empty, unless a clock was set back.
    "CREATE INDEX skews ON heads (created_at - updated_at) WHERE created_at > updated_at",
)
_LOAD = (
    "SELECT CAST(name AS BLOB), CAST(text AS BLOB), CAST(status AS BLOB), updated_at, checksum"
    " FROM heads LEFT JOIN labels ON id = label WHERE heads.key = ?"
)
_SEEK = (
    "SELECT created_at, key FROM terms WHERE term = ? AND (created_at, key) {} (?, ?)"
    " ORDER BY created_at DESC, key DESC LIMIT 1"
)
_SEEK_BEFORE, _SEEK_FROM = _SEEK.format("<"), _SEEK.format("<=")
_SKEW = "SELECT max(created_at - updated_at) FROM heads WHERE created_at > updated_at"
_BLANK = "UPDATE labels SET (key, name, text) = (NULL, NULL, NULL) WHERE key = ?1"
_BLANK_CURRENT = f"{_BLANK} AND id = (SELECT label FROM heads WHERE key = ?1)"
_END = 2**63 - 1, b""

Position = tuple[int, bytes]


def load(db: "Connection", path: Path, key: bytes) -> ThreadRow | None:
    if not (found := db.execute(_LOAD, (key,)).fetchone()):
        return None
    name, label, status, updated_at, stored = found
    is_named = name is not None and key_of(name) == key
    if not is_named or stored != _checksum(key, label, status, updated_at):
        thread = repr(name.decode("unicode_escape")) if is_named else key.hex()
        raise corrupt(path, f"the row of thread {thread} is changed or missing")
    row = ThreadRow.from_json(name.decode("unicode_escape"), label)
    return replace(row, status=status.decode(), updated_at=updated_at)


def save(db: "Connection", key: bytes, old: ThreadRow | None, row: ThreadRow) -> None:
    """Replace the row of a thread that has a head, writing only what differs from `old`."""
    label = _label(row)
    if old and label == _label(old):  # the terms of the metadata stay, and need no digests
        _index(db, key, replace(old, metadata={}), replace(row, metadata={}))
    else:
        _index(db, key, old, row)
        db.execute(_BLANK_CURRENT, (key,))
        added = db.execute(
            "INSERT INTO labels VALUES (NULL, ?, ?, ?)", (key, name_of(row.id), label)
        )
        db.execute(
            "UPDATE heads SET (label, created_at) = (?, ?) WHERE key = ?",
            (added.lastrowid, row.created_at, key),
        )
    stored = _checksum(key, label, row.status.encode(), row.updated_at)
    db.execute(
        "UPDATE heads SET (status, updated_at, checksum) = (?, ?, ?) WHERE key = ?",
        (row.status, row.updated_at, stored, key),
    )
    if row.status not in LIVE:
        db.execute("DELETE FROM stops WHERE key = ?", (key,))


def remove(db: "Connection", path: Path, key: bytes) -> None:
    try:
        _index(db, key, load(db, path, key), None)
        db.execute(_BLANK_CURRENT, (key,))
    except RunError:  # a damaged row does not say where its parts are, so look everywhere
        db.execute("DELETE FROM terms WHERE key = ?", (key,))
        db.execute(_BLANK, (key,))
    db.execute("DELETE FROM stops WHERE key = ?", (key,))
    db.execute("DELETE FROM heads WHERE key = ?", (key,))


def search(db: "Connection", path: Path, query: ThreadQuery) -> list[ThreadRow]:
    before, terms = query.before or _END, query.terms
    if query.updated_before is not None:  # a thread is not updated before it is created
        skew = db.execute(_SKEW).fetchone()[0] or 0
        before = min(before, (query.updated_before + skew, b""))
    found: list[ThreadRow] = []
    positions = _with_all(db, sorted(terms), before)
    while len(found) < query.limit and (position := next(positions, None)):
        row = load(db, path, position[1])
        if not row or row.created_at != position[0] or not terms <= row.terms:
            raise corrupt(path, "its index of threads does not match their rows")
        if query.updated_before is None or row.updated_at < query.updated_before:
            found.append(row)
    return found


def stop_requests(db: "Connection", path: Path) -> set[tuple[str, str]]:
    found = set()
    for key, request in db.execute("SELECT key, request FROM stops").fetchall():
        with suppress(RunError):  # one damaged row must not keep other runs from stopping
            if row := load(db, path, key):
                found.add((row.id, request))
    return found


def _with_all(db: "Connection", terms: list[bytes], before: Position) -> Iterator[Position]:
    """Give the positions that every term has, from the greatest down.

    The terms take turns to skip to the place that the one before reached, so the work follows the
    rarest of them. SQLite's planner would have to guess which that is.
    """
    position, agreed, turn = before, 0, 0
    while True:
        seek = _SEEK_FROM if agreed else _SEEK_BEFORE
        if not (reached := db.execute(seek, (terms[turn], *position)).fetchone()):
            return
        agreed = agreed + 1 if reached == position else 1
        position, turn = reached, (turn + 1) % len(terms)
        if agreed == len(terms):
            yield position
            agreed = 0


def _index(db: "Connection", key: bytes, old: ThreadRow | None, new: ThreadRow | None) -> None:
    had, has = (
        {(term, row.created_at, key) for term in row.terms} if row else set() for row in (old, new)
    )
    db.executemany("DELETE FROM terms WHERE (term, created_at, key) = (?, ?, ?)", had - has)
    db.executemany("INSERT OR IGNORE INTO terms VALUES (?, ?, ?)", has - had)


def _label(row: ThreadRow) -> bytes:
    return replace(row, status="", updated_at=0).to_json().encode()


def _checksum(key: bytes, label: bytes | None, status: bytes | None, updated_at: object) -> int:
    return checksum(key, ROW, b"%b %a %b" % (status or b"", updated_at, label or b""))
