"""Task groups that raise their first real failure, and the exceptions that stop a node."""

import sys
from collections.abc import Awaitable, Callable, Sequence
from itertools import islice
from math import inf
from types import TracebackType
from typing import Any, Self, TypeVar

import anyio
import anyio.lowlevel

from ..errors import EdgewiseError

T = TypeVar("T")

# How long chunks that were made before a failure have to reach the caller.
GRACE_SECONDS = 0.5


class Stopped(BaseException):
    """A node cannot go on, through no failure of its own.

    This is no `Exception`, so that it passes through users' handlers, retries and fallbacks.
    """


class Paused(Stopped):
    """The node, or the producer of a stream that it reads, waits for the answer to an interrupt."""


class PausedUnread(Paused):
    """The producer of a stream waits for an answer, although nobody reads the stream any more."""


class StreamBroken(Stopped):
    """The stream that the node reads has failed or was closed."""


def is_pause(error: BaseException) -> bool:
    """Whether `error` is a pause, or a group that holds a pause and no failure."""
    return is_only(error, Stopped) and not is_only(error, StreamBroken)


def stop_for(cause: BaseException | None) -> Stopped:
    """Return the exception to raise in the reader of a stream that `cause` has ended."""
    return Paused() if cause and is_pause(cause) else StreamBroken()


def is_only(error: BaseException, kind: type[BaseException]) -> bool:
    """Whether `error` is a `kind`, or a group of them out of a node's own task group."""
    if isinstance(error, BaseExceptionGroup):
        return error.split(kind)[1] is None
    return isinstance(error, kind)


def is_cancel(error: BaseException) -> bool:
    return is_only(error, anyio.get_cancelled_exc_class())


def is_asyncio_cancel(error: BaseException) -> bool:
    """Whether `error` is asyncio's cancellation, the only kind that users can raise."""
    asyncio = sys.modules.get("asyncio")
    return asyncio is not None and is_only(error, asyncio.CancelledError)


def is_being_cancelled() -> bool:
    """Whether asyncio or a cancel scope has been asked to cancel the current task."""
    import asyncio

    if anyio.get_cancelled_exc_class() is not asyncio.CancelledError:
        return False  # trio cancels with an exception of its own
    task = asyncio.current_task()
    return bool(task and task.cancelling()) or anyio.current_effective_deadline() == -inf


def stray_cancel() -> EdgewiseError:
    """The error for a `CancelledError` that must not pass for a cancellation of the caller."""
    return EdgewiseError(
        "a CancelledError was raised, though nobody cancelled the run; if the code awaits a task "
        "or future that may be cancelled, catch asyncio.CancelledError there"
    )


def call_uncancellable(fn: Callable[..., T], *args: Any) -> T:
    """Call a function that does not await, so that any `CancelledError` from it is its own."""
    try:
        return fn(*args)
    except BaseException as error:
        refuse_own_cancel(error)
        raise


def refuse_own_cancel(error: BaseException) -> None:
    """Raise an ordinary error in place of a `CancelledError` from code that cannot be cancelled."""
    if is_asyncio_cancel(error):
        raise stray_cancel() from error


class Group:
    """A task group that raises the first failure of its tasks, and never an `ExceptionGroup`."""

    __slots__ = ("cancelled", "error", "tasks")

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self.cancelled: BaseException | None = None

    async def __aenter__(self) -> Self:
        self.tasks = anyio.create_task_group()
        await self.tasks.__aenter__()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is not None and not is_cancel(error):
            self.fail(error)
            kind = error = traceback = None
        try:
            if not await self.tasks.__aexit__(kind, error, traceback) and error:
                raise error
        except BaseException:  # A cancellation from outside must not hide a real failure.
            if self.error is None or is_only(self.error, Stopped):
                raise
        if self.error is None and self.cancelled:
            await anyio.lowlevel.checkpoint_if_cancelled()
            raise stray_cancel() from self.cancelled
        if self.error is not None:
            cause = self.error.__context__
            try:
                raise self.error
            finally:
                self.error.__context__ = cause  # Raising it here has replaced its context.

    def start(self, fn: Callable[..., Awaitable[object]], *args: Any) -> None:
        self.tasks.start_soon(self._guarded, fn, args, name="edgewise")

    async def _guarded(self, fn: Callable[..., Awaitable[object]], args: tuple[Any, ...]) -> None:
        try:
            await fn(*args)
        except BaseException as error:
            self.let_cancel_through(error)
            self.fail(error)

    def let_cancel_through(self, error: BaseException) -> None:
        if is_cancel(error):
            self.cancelled = error
            raise error

    def fail(self, error: BaseException, *, with_grace: bool = False) -> None:
        """Record a failure and cancel all tasks, `with_grace` after chunks in flight arrive."""
        first = self.error is None
        if self.error is None or is_only(self.error, Stopped):
            self.error = error
        if not with_grace:
            self.tasks.cancel_scope.cancel()
        elif first:
            self.tasks.cancel_scope.deadline = anyio.current_time() + GRACE_SECONDS


async def in_own_task(work: Callable[[], Awaitable[T]]) -> T:
    """Await `work` in a new task, which has its own stack and context variables."""
    return (await map_limited(lambda _: work(), 1, 1))[0]


async def map_limited(fn: Callable[[int], Awaitable[T]], count: int, limit: int) -> Sequence[T]:
    """Return the results of `fn(0)` to `fn(count - 1)`, computed on at most `limit` tasks.

    Each task starts two more, so calls that wait soon overlap, and those that do not share a few.
    """
    results: list[Any] = [None] * count
    stopped: list[BaseException] = []
    indexes, workers_left = iter(range(count)), iter(range(min(limit, count) - 1))

    async def work() -> None:
        more = 2
        for index in indexes:
            if group.error is not None:
                return
            for _ in islice(workers_left, more):
                group.start(work)
            more = 0
            try:
                results[index] = await fn(index)
            except BaseException as error:
                if not is_only(error, Stopped):
                    raise
                stopped.append(error)  # The other calls finish before this is raised.
            if index % 32 == 31:
                await anyio.lowlevel.checkpoint()

    async with Group() as group:
        group.start(work)
    if stopped:
        raise Paused if any(map(is_pause, stopped)) else StreamBroken
    return results
