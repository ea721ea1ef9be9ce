"""Equal calls of a cached node that overlap: one leads, and the others wait for its entry.

The calls may be on different event loops and threads. They share no result and no error through
this module, only the news that the leader is done.
"""

import threading
from collections.abc import Callable, Hashable
from typing import Literal

import anyio

from ..forks import PerProcess
from .loops import Loop

# "private" means that the result is only for the leader's own run.
Ending = Literal["stored", "private", "failed", "cancelled"]

_LOCK = PerProcess(threading.RLock)
_FLIGHTS: PerProcess[dict[Hashable, "Flight"]] = PerProcess(dict)


class Flight:
    """One call. `hurry` frees it from its reader's pace, which must not hold up other runs."""

    def __init__(self, key: Hashable, hurry: Callable[[], None]) -> None:
        self._key, self._hurry, self._loop = key, hurry, Loop()
        self._waiters: dict[anyio.Event, Loop] = {}
        self.ending: Ending | None = None

    def leader(self) -> "Flight":
        """Return the equal call that is under way. If there is none, this one leads from now on."""
        with _LOCK.get():
            return _FLIGHTS.get().setdefault(self._key, self)

    async def wait(self) -> None:
        woken = anyio.Event()
        with _LOCK.get():
            if self.ending:
                return
            self._waiters[woken] = Loop()
        try:
            if not self._loop.call_soon(self._hurry):  # Its loop was closed under it.
                self.end("cancelled")
            await woken.wait()
        finally:
            with _LOCK.get():
                del self._waiters[woken]

    def end(self, ending: Ending) -> None:
        """Let the waiting calls go on, from any thread. Only the first ending counts."""
        with _LOCK.get():
            if self.ending:
                return
            self.ending = ending
            if _FLIGHTS.get().get(self._key) is self:
                del _FLIGHTS.get()[self._key]
            for woken, loop in list(self._waiters.items()):
                loop.call_soon(woken.set)
