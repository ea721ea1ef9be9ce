"""The bridge from blocking code to the one async runtime."""

import asyncio
import os
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, wait
from contextvars import ContextVar, copy_context
from typing import Any, Self, TypeVar

import anyio

from ..errors import EdgewiseError
from .loops import Loop
from .output import Output
from .workers import AHEAD, WORKER, Worker

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

# Loops that outlive a call, so that async clients do. A node that blocks one of them by calling
# `sync` itself is served by the next.
_LOOPS: list[Loop] = []
_LEVEL: ContextVar[int] = ContextVar("edgewise.level", default=0)
_STARTING = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LOOPS.clear)


def _background(level: int) -> Loop:
    async def serve(started: Future[Loop]) -> None:
        try:
            started.set_result(Loop())
        except Exception as error:  # or the caller would wait for ever
            started.set_exception(error)
        else:
            await anyio.sleep_forever()

    with _STARTING:
        while len(_LOOPS) <= level:
            started: Future[Loop] = Future()
            main = serve(started)
            threading.Thread(target=asyncio.run, args=[main], name="edgewise", daemon=True).start()
            _LOOPS.append(started.result())
    return _LOOPS[level]


class Bridge:
    """Runs coroutines on a loop in another thread: the run's own inside a node, else a spare."""

    def __init__(self) -> None:
        self.context = copy_context()
        self.worker: Worker | None = WORKER.get()
        if self.worker and not self.worker.loop.is_here():
            self.loop = self.worker.loop
        else:
            self.worker = None
            self.loop = _background(_LEVEL.get())
            self.context.run(_LEVEL.set, _LEVEL.get() + 1)
        if sniffio := sys.modules.get("sniffio"):  # it would name the caller's kind of loop
            self.context.run(sniffio.current_async_library_cvar.set, None)

    def call(self, fn: Callable[[], Awaitable[T]]) -> T:
        """Block until `fn` is done. Ctrl-C cancels it, and waits for its clean-up."""
        future: Future[T] = Future()
        scopes: list[anyio.CancelScope] = []

        async def run() -> None:
            try:
                with anyio.CancelScope() as scope:
                    scopes.append(scope)
                    future.set_result(await self._tied(scope, fn))
                    return
                raise EdgewiseError("this call was cancelled along with the node that made it")
            except BaseException as error:
                future.set_exception(error)

        if not self.start(run):
            raise EdgewiseError("the run that this thread belonged to has ended")
        try:
            wait([future])
        except BaseException:
            self.start(lambda: _cancel(scopes))
            wait([future])
            raise
        return future.result()

    def start(self, fn: Callable[[], Any]) -> bool:
        return self.loop.call_soon(self.context.copy().run, self.loop.spawn, fn)

    async def _tied(self, scope: anyio.CancelScope, fn: Callable[[], Awaitable[T]]) -> T:
        if self.worker and self.worker.abandoned:
            raise EdgewiseError("the node that made this call was cancelled or timed out")
        calls = self.worker.calls if self.worker else {}
        calls[scope] = anyio.Event()
        try:
            return await fn()
        finally:
            calls.pop(scope).set()


async def _cancel(scopes: list[anyio.CancelScope]) -> None:
    for scope in scopes:
        scope.cancel()


class BlockingOutput(Iterator[T_co]):
    """The chunks of a run, for `for`, alone or inside `with`. Closing it cancels the run."""

    def __init__(self, output: Output[T_co]) -> None:
        self._output = output
        self._bridge = Bridge()
        self._chunks: deque[T_co] = deque()

    async def _fetch(self) -> list[T_co]:
        async for chunk in self._output:
            return [chunk, *self._output._at_hand(AHEAD - 1)]
        return []

    def __next__(self) -> T_co:
        if not self._chunks:
            try:
                self._chunks += self._bridge.call(self._fetch)
            except KeyboardInterrupt:
                self.close()
                raise
        if not self._chunks:
            raise StopIteration
        return self._chunks.popleft()

    def close(self) -> None:
        """Cancel the run, and wait until it has cleaned up."""
        self._chunks.clear()
        self._bridge.call(self._output.aclose)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
