"""Waking a task that waits for another, which a stream does once or twice for each chunk."""

from collections.abc import Callable, Generator
from functools import partial
from typing import Any, Protocol, cast

import anyio
import anyio.lowlevel


class Signal(Protocol):
    """What one task awaits once. It is the part of `asyncio.Future` that trio can have too."""

    def __await__(self) -> Generator[Any, None, None]: ...

    def done(self) -> bool: ...

    def set_result(self, result: None, /) -> None: ...


class _EventSignal:
    __slots__ = ("event",)

    def __init__(self) -> None:
        self.event = anyio.Event()

    def __await__(self) -> Generator[Any, None, None]:
        return self.event.wait().__await__()

    def done(self) -> bool:
        return self.event.is_set()

    def set_result(self, result: None, /) -> None:
        self.event.set()


def signal_maker() -> Callable[[], Signal]:
    """Return what makes signals for the running loop.

    On asyncio, an `anyio.Event` is two layers around a future, and they cost more than it does.
    """
    loop = anyio.lowlevel.current_token().native_token
    if not hasattr(loop, "create_future"):
        return _EventSignal
    import asyncio  # It is slow to import, and here the program has done so.

    return partial(asyncio.Future, loop=cast(asyncio.AbstractEventLoop, loop))


def wake(signals: list[Signal]) -> None:
    """Wake the tasks that wait for these signals, in their order, and empty the list."""
    for signal in signals:
        if not signal.done():  # Its task was cancelled, or woken through another list.
            signal.set_result(None)
    signals.clear()


def forget(signals: list[Signal], signal: Signal) -> None:
    """Take out a signal that nobody awaits any more, unless `wake` has."""
    if signal in signals:
        signals.remove(signal)
