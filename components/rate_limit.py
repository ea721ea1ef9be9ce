"""Making model calls wait their turn, across the runs, event loops and threads of a process."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from math import inf
from typing import Any, Literal

import anyio
from anyio.lowlevel import RunVar

from ..compose import Context
from ..compose.internal import (
    Intercepted,
    Interceptor,
    Loop,
    PerProcess,
    Proceed,
    check_count,
    timeout_stopped,
)
from .model_calls import chat_model_name

_MINUTE = 60
_CLOCK_OFFSET = RunVar[float]("edgewise.clock_offset")
Kind = Literal["chat", "embeddings"]


class RateLimit(Interceptor):
    """An option that makes the calls of chat models and embedders wait their turn, in order.

    At most `per_minute` begin in any 60 seconds, and at most `concurrent` are under way at once.
    One object limits together all the runs that are given it, on any thread of one process.
    """

    def __init__(self, per_minute: int | None = None, concurrent: int | None = None) -> None:
        if per_minute is not None:
            per_minute = check_count("per_minute", per_minute, 1)
        if concurrent is not None:
            concurrent = check_count("concurrent", concurrent, 1)
        self._per_minute, self._concurrent = per_minute, concurrent
        self._gate = PerProcess(lambda: _Gate(per_minute or inf, concurrent or inf))

    def __repr__(self) -> str:
        return f"RateLimit(per_minute={self._per_minute}, concurrent={self._concurrent})"

    @staticmethod
    async def _intercept(call: Intercepted, proceed: Proceed) -> Any:
        if chat_model_name(call.component) is None:
            return await proceed()
        # A call that has its turn must wait for neither its source nor its reader, since either
        # may be waiting for a turn too.
        await call.input()
        if any(limit._concurrent for limit in call.ctx.options(RateLimit)):
            call.run_ahead()
        async with turn(call.ctx, "chat"):
            return await proceed()


def _now() -> float:
    """The event loop's time, shifted so that all loops agree on it."""
    if (offset := _CLOCK_OFFSET.get(None)) is None:
        _CLOCK_OFFSET.set(offset := time.monotonic() - anyio.current_time())
    return anyio.current_time() + offset


class _Waiter:
    def __init__(self) -> None:
        self.loop, self.woken = Loop(), anyio.Event()


class _Gate:
    """The state of one limit. anyio's own limiters serve only one event loop."""

    def __init__(self, per_minute: float, concurrent: float) -> None:
        self._per_minute, self._concurrent = per_minute, concurrent
        self._lock = threading.Lock()
        self._queue = OrderedDict[_Waiter, None]()
        self._starts = deque[float]()  # of the last minute's calls
        self._inside = 0  # calls that have entered and not left
        self._unstarted = 0  # those of them that still wait for another limit

    async def enter(self, goes_first: bool) -> None:
        waiter = _Waiter()
        with self._lock:
            self._queue[waiter] = None
            self._queue.move_to_end(waiter, last=not goes_first)
        try:
            while True:
                with self._lock:
                    delay = self._delay() if next(iter(self._queue)) is waiter else inf
                    if not delay:
                        self._inside += 1
                        self._unstarted += 1
                        return
                    waiter.woken = anyio.Event()
                with anyio.move_on_after(delay):
                    await waiter.woken.wait()
        finally:
            with self._lock:
                self._queue.pop(waiter, None)
                self._wake_first()

    def _delay(self) -> float:
        """The seconds until a call may enter, or infinity if that depends on other calls."""
        now = _now()
        while self._starts and self._starts[0] + _MINUTE <= now:
            self._starts.popleft()
        if self._inside >= self._concurrent:
            return inf
        if len(self._starts) + self._unstarted < self._per_minute:
            return 0
        # With a floor, rounding cannot make a wait too short for the clock to advance.
        return max(self._starts[0] + _MINUTE - now, 1e-6) if self._starts else inf

    def start(self, now: float) -> None:
        with self._lock:
            self._unstarted -= 1
            if self._per_minute < inf:
                self._starts.append(now)
            self._wake_first()

    def leave(self, started: float | None, was_made: bool) -> None:
        with self._lock:
            self._inside -= 1
            if started is None:
                self._unstarted -= 1
            elif not was_made:
                with suppress(ValueError):  # It may be over a minute old.
                    self._starts.remove(started)
            self._wake_first()

    def _wake_first(self) -> None:
        while first := next(iter(self._queue), None):
            if first.loop.call_soon(first.woken.set):
                return
            del self._queue[first]  # Its event loop was closed under it.


class _Turn:
    """One call's place in each of its limits."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.gates = deque[_Gate]()
        self.started: float | None = None

    def end(self, was_made: bool = True) -> None:
        with suppress(IndexError):  # Popping lets two threads end it at once.
            while True:
                self.gates.pop().leave(self.started, was_made)


_ENCLOSING: ContextVar[_Turn | None] = ContextVar("edgewise.turn", default=None)


@asynccontextmanager
async def turn(ctx: Context | None, kind: Kind) -> AsyncIterator[None]:
    """Wait until the limits that are aimed at this node allow a call, which the block makes."""
    gates = {limit._gate.get() for limit in ctx.options(RateLimit)} if ctx else set()
    outer = _ENCLOSING.get()
    held = set(outer.gates.copy()) if outer else set()
    if outer and outer.kind == kind:  # A model that calls others gives its turn to the first.
        outer.end(was_made=False)
    else:  # An embedder that a chat model calls is part of that call.
        gates -= held
    if not (ctx and gates):
        yield
        return
    own = _Turn(kind)
    token = _ENCLOSING.set(own)
    try:
        with timeout_stopped(ctx):
            for gate in sorted(gates, key=id):  # In one order, so that two calls cannot deadlock.
                await gate.enter(goes_first=gate in held)
                own.gates.append(gate)
        own.started = _now()
        for gate in own.gates:
            gate.start(own.started)
        yield
    finally:
        own.end()
        _ENCLOSING.reset(token)
