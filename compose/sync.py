"""`app.sync`: the calls of a `Runnable`, for blocking code."""

from collections.abc import AsyncIterable, Iterable
from typing import Any, Generic, Literal, Unpack, overload

from .app import I_contra, O_co, Runnable
from .events import Event
from .runtime.blocking import BlockingOutput, Bridge
from .runtime.entry import CallOptions


class Sync(Generic[I_contra, O_co]):
    """Each call blocks while it runs on one lasting event loop, so async clients survive."""

    def __init__(self, app: Runnable[I_contra, O_co]) -> None:
        self._app = app

    def invoke(self, value: I_contra, **call: Unpack[CallOptions]) -> O_co:
        """Run on one value, and return one."""
        return Bridge().call(lambda: self._app.invoke(value, **call))

    def stream(self, value: I_contra, **call: Unpack[CallOptions]) -> BlockingOutput[O_co]:
        """Run on one value, and yield chunks as they are made."""
        return BlockingOutput(self._app.stream(value, **call))

    def collect(
        self, chunks: AsyncIterable[I_contra] | Iterable[I_contra], **call: Unpack[CallOptions]
    ) -> O_co:
        """Run on chunks, and return one value."""
        return Bridge().call(lambda: self._app.collect(chunks, **call))

    def transform(
        self, chunks: AsyncIterable[I_contra] | Iterable[I_contra], **call: Unpack[CallOptions]
    ) -> BlockingOutput[O_co]:
        """Run on chunks, and yield chunks as they are made."""
        return BlockingOutput(self._app.transform(chunks, **call))

    def events(
        self, value: I_contra, only: Iterable[object] = (), **call: Unpack[CallOptions]
    ) -> BlockingOutput[Event]:
        """Run on one value, and yield the events of every depth."""
        return BlockingOutput(self._app.events(value, only, **call))

    @overload
    def batch(
        self,
        values: Iterable[I_contra],
        limit: int = 16,
        return_exceptions: Literal[False] = False,
        progress: bool = False,
        **call: Unpack[CallOptions],
    ) -> list[O_co]: ...
    @overload
    def batch(
        self,
        values: Iterable[I_contra],
        limit: int = 16,
        return_exceptions: bool = False,
        progress: bool = False,
        **call: Unpack[CallOptions],
    ) -> list[O_co | Exception]: ...
    def batch(
        self,
        values: Iterable[I_contra],
        limit: int = 16,
        return_exceptions: bool = False,
        progress: bool = False,
        **call: Unpack[CallOptions],
    ) -> list[Any]:
        """Run on each value, `limit` at a time, and return the results in order."""
        items: Any = values if isinstance(values, str | bytes) else list(values)  # in this thread
        return Bridge().call(
            lambda: self._app.batch(items, limit, return_exceptions, progress, **call)
        )
