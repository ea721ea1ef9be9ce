"""Requests to cancel or pause a run, which reach it through its store.

A request names one stretch of a run, from its start or a resume to its next stop. So a request that
comes late never stops the run that follows.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Literal, Self

import anyio

from ..checkpoint.store import Checkpointer
from ..errors import RunError
from ..forks import PerProcess
from ..runtime.loops import Loop
from .thread import off_loop

Stop = Literal["cancel", "pause"]

POLL_SECONDS = 0.5

_POLLERS = PerProcess[dict[int, "_Poller"]](dict)  # by the id of the store
_LOCK = PerProcess(threading.Lock)


def request_stop(store: Checkpointer, thread_id: str, stretch: str, stop: Stop) -> None:
    """Store a request, and hand it over at once if the run is in this process. This blocks."""
    store.request_stop(thread_id, request := f"{stop}-{stretch}")
    if poller := _POLLERS.get().get(id(store)):
        poller.deliver({(thread_id, request)})


class StopListener:
    """A `with` block that a request to cancel ends. A request to pause calls `on_pause`."""

    def __init__(
        self,
        store: Checkpointer,
        thread_id: str,
        stretch: str,
        on_pause: Callable[[], None] = lambda: None,
    ) -> None:
        self._store, self._on_pause = store, on_pause
        self._cancel, self._pause = (
            (thread_id, f"{stop}-{stretch}") for stop in ("cancel", "pause")
        )
        self._loop, self._scope = Loop(), anyio.CancelScope()

    @property
    def was_cancelled(self) -> bool:
        return self._scope.cancelled_caught

    def __enter__(self) -> Self:
        with _LOCK.get():
            pollers = _POLLERS.get()
            if id(self._store) not in pollers:
                pollers[id(self._store)] = _Poller(self._store)
            self._poller = pollers[id(self._store)]
            self._poller.listeners.add(self)
        self._scope.__enter__()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> bool:
        with _LOCK.get():
            self._poller.listeners.discard(self)
        return self._scope.__exit__(kind, error, trace)

    async def check(self) -> None:
        """Obey the requests that were made before this block began."""
        self.obey(await off_loop(self._store, self._store.stop_requests))
        await anyio.lowlevel.checkpoint()

    def obey(self, requests: set[tuple[str, str]]) -> None:
        """Act on those of `requests` that name this run. Any thread may call this."""
        if self._pause in requests:
            self._on_pause()
        if self._cancel in requests:
            if self._loop.is_here():
                self._scope.cancel()
            else:
                self._loop.call_soon(self._scope.cancel)


class _Poller:
    """Asks one store for its requests, for all runs in the process, while there are any."""

    def __init__(self, store: Checkpointer) -> None:
        self.listeners: set[StopListener] = set()
        self._store = store
        threading.Thread(target=self._poll, name="edgewise-stops", daemon=True).start()

    def deliver(self, requests: set[tuple[str, str]]) -> None:
        with _LOCK.get():
            listeners = list(self.listeners) if requests else []
        for listener in listeners:
            listener.obey(requests)

    def _poll(self) -> None:
        while self._is_needed():
            try:
                with suppress(RunError):  # The runs hear of a store's failure when they write.
                    self.deliver(self._store.stop_requests())
            except Exception:
                logging.getLogger("edgewise").exception("a store's stop_requests() failed")

    def _is_needed(self) -> bool:
        time.sleep(POLL_SECONDS)
        with _LOCK.get():
            if not self.listeners:
                del _POLLERS.get()[id(self._store)]
            return bool(self.listeners)
