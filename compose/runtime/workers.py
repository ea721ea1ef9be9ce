"""Blocking code, run in worker threads."""

import threading
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

import anyio
import anyio.to_thread

from ..plan.sources import Adapter
from .context import NodeRun
from .group import call_uncancellable, is_cancel
from .loops import Loop
from .pipe import Pipe, Stream, piped

T = TypeVar("T")

AHEAD = 14  # chunks that a thread may hold beside those in its pipe
CLEAN_UP_SECONDS = 0.1


class Worker:
    """Lets blocking calls made inside a thread find its run's loop, and be cancelled with it."""

    __slots__ = ("abandoned", "calls", "loop", "node_run")

    def __init__(self, node_run: NodeRun | None) -> None:
        self.loop = Loop()
        self.node_run = node_run  # what the thread is working on
        self.abandoned = False
        self.calls: dict[anyio.CancelScope, anyio.Event] = {}  # each with the event of its end

    async def abandon(self) -> None:
        self.abandoned = True
        if self.node_run:
            self.node_run.abandoned = True
        for scope in self.calls:
            scope.cancel()
        with anyio.CancelScope(shield=True):
            for ended in list(self.calls.values()):
                await ended.wait()


WORKER: ContextVar[Worker | None] = ContextVar("edgewise.worker", default=None)


async def in_thread(node_run: NodeRun | None, fn: Callable[[], T], *, pooled: bool = True) -> T:
    """Run `fn` in a thread, which is abandoned if this task is cancelled."""
    # A thread that waits for other threads must not share their limit, or they could starve.
    shared = pooled and WORKER.get() is None
    pool = anyio.to_thread.current_default_thread_limiter() if shared else nullcontext()
    worker = Worker(node_run)

    def work() -> tuple[T, ...]:
        WORKER.set(worker)
        try:
            return (call_uncancellable(fn),)  # trio would refuse a bare result that is a coroutine.
        except Exception:
            if worker.abandoned:  # Nobody waits, and a closing loop would log it as never read.
                return ()
            raise

    try:
        async with pool:  # If trio held this, an abandoned thread would keep its place.
            own = anyio.CapacityLimiter(1)
            return (await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=own))[0]
    except BaseException as error:
        if is_cancel(error):
            await worker.abandon()
        raise


async def pump_in_thread(
    node_run: NodeRun | None, make: Callable[[], Iterable[Any]], out: Pipe, check: Adapter | None
) -> None:
    """Write the chunks of a blocking iterator, which lives and is closed in one thread."""
    loop = Loop()
    credit = threading.Semaphore(AHEAD - 1)
    stop = threading.Event()
    stopped = anyio.Event()
    handover = Pipe(out.label)

    def iterate() -> None:
        try:
            chunks = iter(() if stop.is_set() else make())
            for chunk in chunks:
                loop.call_soon(handover.put, chunk)
                credit.acquire()
                if stop.is_set():
                    getattr(chunks, "close", bool)()
                    return
        finally:
            loop.call_soon(stopped.set)

    async def relay(stream: Stream) -> None:
        async for chunk in stream.open():
            await out.send(check(chunk) if check else chunk)
            credit.release()

    try:
        await piped(lambda _: in_thread(node_run, iterate, pooled=False), handover, relay, out)
    finally:
        stop.set()
        credit.release()
        if not stopped.is_set():
            with anyio.move_on_after(CLEAN_UP_SECONDS, shield=True):
                await stopped.wait()
