"""A thread's records, to and from the entries of a store.

An entry is `{"v": 2, "n": index, "from": index, "id": random, "records": [...]}`, and depends on no
entry before the one that "from" names. A record holds its "value", or else `"diff": [back, patch]`
against the value of the record that many places before it. `repeats.py` shortens both.

A reader of the latest run need not replay every turn of a long conversation. An entry with
`"back": index` is written as if it came in place of that earlier entry, which has `"mark": true`.
Of the entries from there up to it, only the "texts" are needed, and they come first in an entry.

Version 2 only adds to version 1, so one reader serves both. Release 0.1 wrote no "id".
"""

import json
import os
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

from ..errors import RunError
from .delta import Json, apply, diff, weight
from .repeats import Repeats

Record = dict[str, Any]
Hear = Callable[[Record], None]

VERSION = 2
_SMALL = 32  # a difference would be no shorter
# Start afresh once the entries to be read outweigh the state this many times, and this many bytes.
_RESTART_RATIO, _RESTART_BYTES = 8, 8192
# Go back once the entries since the mark are this share of those before it, and this many bytes.
_BACK_SHARE, _BACK_BYTES = 0.25, 65536
_TEXTS = '{"texts":'

_dump = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode
_parse_part = json.JSONDecoder().raw_decode

# The place and value of the last record: by kind and path, by kind, and of all.
_Latest = dict[tuple[object, ...], tuple[int, Json]]


class _Mark(NamedTuple):
    """What a log knew just before the entry at `position`, its texts aside."""

    position: int
    records: int
    needed: int
    templates: tuple[int, int]
    latest: _Latest


class Source(Protocol):
    def read(self, thread_id: str, start: int = 0, /) -> list[str]: ...


class Log:
    """Writes and reads one thread's records. It alone reads "value", "diff" and "like".

    It keeps few of them, as each may hold a whole copy of a growing list.
    """

    def __init__(self, thread_id: str) -> None:
        self.thread_id = thread_id
        self._pending: list[Record] = []
        self._index = 0  # of the next entry
        self._flags: dict[str, object] = {}  # of the next entry
        self.last_id: str | None = None  # of the last entry that was read or taken
        self._restart()

    def _restart(self) -> None:
        self._from = self._index
        self._bytes = 0
        self._needed = 0  # those of the bytes that a reader of the latest run must parse
        self._mark: _Mark | None = None
        self._count = 0
        self._repeats = Repeats()
        self._latest: _Latest = {}

    @property
    def size(self) -> int:
        """The bytes of the entries that what this log holds may have come from."""
        return self._bytes

    def _set_mark(self) -> None:
        templates, latest = self._repeats.template_counts, self._latest.copy()
        self._mark = _Mark(self._index, self._count, self._needed, templates, latest)

    def _go_back(self, mark: _Mark) -> None:
        _, self._count, self._needed, templates, self._latest = mark
        self._repeats.keep_templates(*templates)
        self._mark = None

    @classmethod
    def load(cls, store: Source, thread_id: str, hear: Hear, *, whole: bool = False) -> Self:
        """Tell `hear` a thread's records: all of them, or at least those of the latest run."""
        log = cls(thread_id)
        if whole:
            for text in store.read(thread_id, 0):
                log._replay(text, hear)
        elif last := store.read(thread_id, -1):
            log._index = log._from = log._parse(last[0], "its last entry")["from"]
            if not (entries := store.read(thread_id, log._index)):
                raise log._corrupt("its last entry", "follows entries that are missing")
            log._replay_needed(entries, hear)
        return log

    def _replay_needed(self, entries: list[str], hear: Hear) -> None:
        """Replay the entries that the last one depends on, and tell those since the last "back"."""
        needed: dict[int, dict[str, Any]] = {}
        first = self._index
        index, heard = first + len(entries) - 1, first
        while index >= first:
            entry = needed[index] = self._parse(entries[index - first], f"entry {index}")
            if "back" in entry:
                heard, index = max(heard, index), min(index, entry["back"])
            index -= 1
        for index, text in enumerate(entries, first):
            if index in needed:
                self._replay(text, hear if index >= heard else _ignore, needed.pop(index))
            else:
                self._skip(text)

    def _skip(self, text: str) -> None:
        if not self._mark:
            self._set_mark()
        if text.startswith(_TEXTS):
            try:
                self._repeats.add_texts(_parse_part(text, len(_TEXTS))[0])
            except (RecursionError, TypeError, ValueError) as error:
                raise self._corrupt(f"entry {self._index}", f"is damaged ({error})") from error
        self._advance(text)

    def _advance(self, text: str) -> None:
        self._index += 1
        self._bytes += len(text)
        self._needed += len(text)

    def catch_up(self, store: Source, hear: Hear) -> bool:
        """Tell `hear` the records that others have written since this log's last entry.

        Return False, and tell it nothing, if the stored thread may no longer be this one. Only
        the random id can show that: a thread that was deleted and made again, such as by
        `threads.fork`, can have the same records at the same place after a different past.
        """
        if self.last_id is None:
            return False
        entries = store.read(self.thread_id, self._index - 1)
        which = f"entry {self._index - 1}"
        if not entries or self._parse(entries[0], which).get("id") != self.last_id:
            return False
        for text in entries[1:]:
            self._replay(text, hear)
        return True

    def add(self, record: Record) -> None:
        """Append a record, whose value must not change afterwards."""
        head = record.copy()
        head.pop("value", None)
        stored = self._repeats.pack_head(head)
        if "value" in record and weight(record["value"], _SMALL) <= _SMALL:
            stored["value"] = self._repeats.pack(record["value"])
        elif "value" in record:
            value, keys = record["value"], _keys(record)
            known = [self._latest[key] for key in keys if key in self._latest]
            twins = [latest for latest in known if latest[1] is value]
            bases = dict(twins[:1] or (known[:1] if keys[0] in self._latest else known))
            diffs = [[self._count - place, diff(old, value)] for place, old in bases.items()]
            if diffs := [pair for pair in diffs if type(pair[1]) is dict]:
                stored["diff"] = self._repeats.pack(
                    min(diffs, key=weight) if diffs[1:] else diffs[0]
                )
            else:
                stored["value"] = self._repeats.pack(value)
        self._pending.append(stored)
        self._keep(record)

    def take(self) -> str | None:
        """The records added since the last call, as the store's next entry."""
        if not self._pending:
            return None
        self.last_id = os.urandom(8).hex()
        head: Json = {"v": VERSION, "n": self._index, "from": self._from, "id": self.last_id}
        if texts := self._repeats.take_texts():
            head = {"texts": texts} | head
        text = _dump(head | self._flags | {"records": self._pending})
        self._pending, self._flags = [], {}
        self._advance(text)
        return text

    def may_restart(self) -> bool:
        """Note that a run begins. Return True if readers will be told no earlier record."""
        if self._pending or self._flags or not self._bytes:
            return False
        _, state = self._latest.get(("state",), (0, None))
        limit = self._bytes / _RESTART_RATIO
        if self._bytes > _RESTART_BYTES and weight(state, limit) < limit:
            self._restart()
            return True
        if not (mark := self._mark):
            # The run that went back stays before the mark, so the next has its values to build on.
            self._set_mark()
            self._flags = {"mark": True}
        elif self._needed - mark.needed > max(_BACK_BYTES, _BACK_SHARE * mark.needed):
            self._go_back(mark)
            self._flags = {"back": mark.position}
        return "back" in self._flags

    def _keep(self, record: Record) -> None:
        if "value" in record:
            latest = (self._count, record["value"])
            for key in _keys(record):
                self._latest[key] = latest
        self._count += 1

    def _parse(self, text: str, which: str) -> dict[str, Any]:
        try:
            entry = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise self._corrupt(which, f"is not JSON ({error})") from None
        match entry:
            case {"v": int(version)} if version > VERSION:
                why = f"has format {version}, and this edgewise reads {VERSION}; upgrade edgewise"
                raise self._corrupt(which, why)
            case {"v": 1 | 2, "n": int(index), "from": int(start), "records": list()}:
                if 0 <= start <= index and type(entry.get("back", 0)) is int:
                    return dict(entry)
        raise self._corrupt(which, "is not an entry of an edgewise checkpoint")

    def _replay(self, text: str, hear: Hear, parsed: dict[str, Any] | None = None) -> None:
        which = f"entry {self._index}"
        entry = parsed or self._parse(text, which)
        if entry["n"] != self._index or entry["from"] not in (self._from, self._index):
            raise self._corrupt(which, f"is numbered {entry['n']}: entries were lost or repeated")
        if entry["from"] == self._index:
            self._restart()
        if "back" in entry:
            if not self._mark or self._mark.position != entry["back"]:
                raise self._corrupt(which, "goes back to an entry that has no mark")
            self._go_back(self._mark)
        elif "mark" in entry:
            self._set_mark()
        try:
            self._repeats.add_texts(entry.get("texts", ()))
            for stored in entry["records"]:
                body = {key: stored.pop(key) for key in ("diff", "value") if key in stored}
                record = self._repeats.unpack_head(stored)
                if "diff" in body:
                    back, patch = self._repeats.unpack(body["diff"])
                    record["value"] = apply(self._base(record, self._count - back), patch)
                elif body:
                    record["value"] = self._repeats.unpack(body["value"])
                if type(record["kind"]) is not str:
                    raise ValueError("a record has no kind")
                self._keep(record)
                hear(record)
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise self._corrupt(which, f"is damaged ({type(error).__name__}: {error})") from error
        self.last_id = entry.get("id")
        self._advance(text)

    def _base(self, record: Record, place: int) -> Json:
        for key in _keys(record):
            if key in self._latest and self._latest[key][0] == place:
                return self._latest[key][1]
        raise ValueError("a difference has no value before it")

    def _corrupt(self, which: str, why: str) -> RunError:
        return RunError("CORRUPT_CHECKPOINT", f"thread {self.thread_id!r}: {which} {why}")


def _ignore(record: Record) -> None:
    pass


def _keys(record: Record) -> tuple[tuple[object, ...], ...]:
    kind = record["kind"]
    return (kind, tuple(record.get("path") or ())), (kind,), ()
