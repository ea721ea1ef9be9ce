"""Lets the writes that arrive during one commit share the next."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(slots=True)
class _Group(Generic[T]):
    writes: list[T] = field(default_factory=list)
    is_over: threading.Event = field(default_factory=threading.Event)
    is_stored: bool = False


class SharedCommits(Generic[T]):
    """The first writer of a group waits for its turn, and commits for all who came meanwhile.

    If that fails, each writer commits alone. So it hears of its own failure, and of no other.
    """

    def __init__(self) -> None:
        self._open: _Group[T] | None = None
        self._joining = threading.Lock()
        self._turn = threading.Lock()

    def store(self, write: T, commit: Callable[[list[T]], None]) -> None:
        """Return once `write` is durable. `commit` must store all of a list, or else raise."""
        # A signal could interrupt the main thread just after a commit, and hide that it was made.
        if threading.current_thread() is threading.main_thread():
            return commit([write])
        with self._joining:
            group = self._open = self._open or _Group()
            group.writes.append(write)
            is_first = len(group.writes) == 1
        if is_first:
            with self._turn:
                with self._joining:
                    self._open = None
                if len(group.writes) == 1:
                    return commit([write])
                self._commit_group(group, commit)
        group.is_over.wait()
        return None if group.is_stored else commit([write])

    def _commit_group(self, group: _Group[T], commit: Callable[[list[T]], None]) -> None:
        try:
            with suppress(Exception):
                commit(group.writes)
                group.is_stored = True
        finally:
            group.is_over.set()
