"""The timeline of one thread, folded from its events, whether they are live or stored.

A turn is one visit of a node. It stays one turn when a resume runs that visit again.
"""

import secrets
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from threading import Lock
from time import perf_counter
from typing import Any

from ..compose import (
    Chunk,
    Emitted,
    Event,
    NodeFailed,
    NodeFinished,
    NodeStarted,
    NodeStopped,
    Routed,
    StateChanged,
)
from ..compose.errors import Path
from .trace_tokens import count_tokens, is_model
from .trace_turn import Status, Turn

MAX_TURNS = 100_000
_PAGE = 2_000


class Trace:
    """The turns of every run of a thread. Any thread of the process may add an event."""

    def __init__(self) -> None:
        self.epoch = secrets.token_hex(8)  # A reader that has another must start again.
        self.revision = 0
        self.turns: list[Turn] = []
        self.run: Turn | None = None  # the root of the latest run
        self._is_cut_short = False
        self._by_key: dict[str | None, Turn] = {}  # of the latest run
        self._by_number: dict[int | None, Turn] = {}  # by `Event.turn`, since the last resume
        self._running: set[Turn] = set()
        self._alone: set[Turn] = set()  # those of them beside which nothing has run
        self._laps = Counter[tuple[int, int, Path]]()  # by parent, its attempt, and path
        self._changed: dict[Turn, int] = {}  # the revision of its last change, oldest first
        self._lock = Lock()

    def add(self, event: Event, *, is_live: bool) -> None:
        """Take an event. Only a live one has the time at which it happened."""
        with self._lock:
            now = perf_counter() if is_live else None
            if isinstance(event, NodeStarted):
                self._start(event, now)
            elif turn := self._by_number.get(event.turn):
                self._update(turn, event, now)
                self._touch(turn, has_new_values=not isinstance(event, Chunk))

    def close(self, status: Status) -> None:
        """End what a run left open when its process died, or when it was abandoned."""
        with self._lock:
            self._close(status)

    def page(self, after: int) -> dict[str, Any]:
        """The turns that changed after that revision, without their values."""
        with self._lock:
            changed = self._changed
            newer = list(takewhile(lambda turn: changed[turn] > after, reversed(changed)))
            turns = newer[: -_PAGE - 1 : -1]
            return {
                "epoch": self.epoch,
                "after": changed[turns[-1]] if turns else after,
                "more": len(newer) > _PAGE,
                "cut_short": self._is_cut_short,
                "turns": [turn.summary() for turn in turns],
            }

    def _start(self, event: NodeStarted, now: float | None) -> None:
        parent = self._by_number.get(event.parent)
        if event.parent is None:
            self._by_number.clear()
            if event.key not in self._by_key:
                self._close("cancelled")
                self._by_key.clear()
        turn = self._by_key.get(event.key) or self._new_turn(event, parent)
        if turn is None:
            return
        turn.begin(event, now)
        turn.is_model = turn.is_model or is_model(event)
        self._by_number[event.turn] = turn
        self._note_company(turn)
        self._touch(turn, has_new_values=True)

    def _new_turn(self, event: NodeStarted, parent: Turn | None) -> Turn | None:
        # A root is always listed, as it tells whether the thread is running.
        if event.parent is not None and (parent is None or len(self.turns) >= MAX_TURNS):
            self._is_cut_short = True
            return None
        turn = Turn(len(self.turns), parent, event)
        if parent is None:
            self.run = turn
        elif event.item is None:
            place = parent.id, parent.retries, event.path
            self._laps[place] += 1
            turn.lap = self._laps[place]
        self.turns.append(turn)
        self._by_key[event.key] = turn
        return turn

    def _note_company(self, turn: Turn) -> None:
        """Mark the turns that run side by side, as each sees what the other does to a state."""
        around = set(turn.lineage())
        self._running.add(turn)
        self._alone.add(turn)
        for other in self._alone - around:
            other.has_company = True
        self._alone &= around
        if not self._running <= around:
            turn.has_company = True

    def _update(self, turn: Turn, event: Event, now: float | None) -> None:
        match event:
            case Chunk():
                turn.add_chunk(event.value)
            case Emitted():
                turn.emitted.append(event.value)
            case Routed() if self.run:
                self.run.routed.setdefault(event.path, set()).update(event.targets)
                self._touch(self.run)
            case StateChanged():
                turn.own_state = event.state
                for writer, changes in self._writers(event):
                    writer.step = changes, event.state
                    self._touch(writer, has_new_values=True)
            case NodeFinished():
                turn.finish(event)
                for counted in count_tokens(turn):
                    self._touch(counted)
            case NodeFailed():
                turn.fail(event, now)
            case NodeStopped():
                turn.stop(event.reason, now)
        if turn.status != "running":
            self._running.discard(turn)
            self._alone.discard(turn)

    def _writers(self, event: StateChanged) -> Iterator[tuple[Turn, Any]]:
        for key, changes in event.by_key.items():
            if writer := self._by_key.get(key):
                yield writer, changes

    def _close(self, status: Status) -> None:
        for turn in self._by_key.values():
            if turn.status in ("running", "paused"):
                turn.stop(status if turn is self.run else "cancelled", None)
                self._touch(turn)
        self._running.clear()
        self._alone.clear()

    def _touch(self, turn: Turn, *, has_new_values: bool = False) -> None:
        self.revision += 1
        if has_new_values:
            turn.revision = self.revision
        self._changed.pop(turn, None)
        self._changed[turn] = self.revision
