"""Chunks on their way from one producer to its readers.

A `Pipe` is the writing end, a linked list of `[chunk, next]` cells. A `Stream` is what the
scheduler delivers: the right to open a number of `Reader`s at the first cell. Cells that nobody
can reach any more are freed, so a lone reader takes constant memory. The producer keeps within
`WINDOW` chunks of its fastest reader, so a fan-out cannot deadlock, and it is cancelled when no
reader is left or can still come.

A pipe starts open. It is closing once `closed` is set, which cancels its producer. Once `ended` is
set it is finished, or broken if it has an `error`, and nothing leads out of those two states.

| State    | On                                 | Goes to  | Readers get its chunks, then |
|----------|------------------------------------|----------|------------------------------|
| open     | `put`                              | open     | wait                         |
| open     | its producer returns               | finished | the end                      |
| open     | its producer pauses                | broken   | `Paused`                     |
| open     | its producer fails or is cancelled | broken   | `StreamBroken`               |
| open     | `close`, or the last `release`     | closing  | wait                         |
| closing  | `put` or `close`                   | closing  | wait                         |
| closing  | its producer pauses                | broken   | `Paused`                     |
| closing  | its producer ends in any other way | broken   | `StreamBroken`               |
| finished | `close`                            | finished | the end                      |
| broken   | `close`                            | broken   | the same error               |

Each unspent `Stream` and each open `Reader` holds the pipe open, as does a call of `hold`.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from math import inf
from typing import Any, Self

import anyio
import anyio.lowlevel

from ..errors import RunError
from ..plan.sources import Adapter
from ..types import ANY, ConcatError, Type, concat, empty
from .group import Group, StreamBroken, stop_for
from .signals import Signal, forget, signal_maker, wake

WINDOW = 32
Cell = list[Any]
Producer = Callable[["Pipe"], Awaitable[object]]
Pace = Callable[[], Awaitable[None]]
Consumer = Callable[[Any], Awaitable[Any]]


@dataclass(slots=True)
class Clock:
    """The timeout of one attempt, which stands still while the node waits for its readers."""

    scope: anyio.CancelScope
    waits: int = 0  # how many waits have stopped it
    left: float = 0.0  # the seconds that remained when it stopped


@contextmanager
def suspended(clocks: Iterable[Clock | None]) -> Iterator[None]:
    """Stop these timeouts during the block. Such blocks may overlap."""
    held = [clock for clock in clocks if clock]
    for clock in held:
        clock.waits += 1
        if clock.waits == 1:
            clock.left, clock.scope.deadline = clock.scope.deadline - anyio.current_time(), inf
    try:
        yield
    finally:
        for clock in held:
            clock.waits -= 1
            if not clock.waits:
                clock.scope.deadline = anyio.current_time() + clock.left


class Pipe:
    """The writing end of a stream. The module's docstring lists its states."""

    __slots__ = (
        "as_written",
        "clock", "closed", "cut_off", "ended", "error", "forward", "holders", "is_dropped",
        "is_unbounded", "is_watched_only", "joined", "label", "make_signal", "on_end", "pace",
        "readers", "scope", "sink", "source", "tail", "taken", "taps", "type", "writers", "written",
    )  # fmt: skip

    def __init__(self, label: str, chunk_type: Type = ANY, is_watched_only: bool = False) -> None:
        self.label = label  # names the producer in error messages
        self.type = chunk_type
        self.tail: Cell = [None, None]
        self.written = 0
        self.taken = 0  # by the fastest reader
        self.holders = 0
        self.is_unbounded = is_watched_only  # there is no backpressure
        self.closed = False  # by its readers
        self.cut_off = False  # a reader failed or was cancelled, and did not just stop
        self.is_dropped = False  # its only reader was garbage-collected, so it is about to close
        self.is_watched_only = is_watched_only  # only listeners see its chunks before they join
        self.ended = False
        self.error: BaseException | None = None
        self.joined: list[Any] | None = None
        self.scope: anyio.CancelScope | None = None
        self.on_end: anyio.Event | None = None
        self.readers: list[Signal] = []  # of the tasks that wait for a chunk
        self.writers: list[Signal] = []  # of the tasks that wait for room or for demand
        self.make_signal: Callable[[], Signal] | None = None
        self.sink: Pipe | None = None  # an outer graph's pipe, which gets each chunk too
        self.source: tuple[Pipe, int] | None = None  # the last pipe forwarded here, and from where
        self.forward: Callable[[Any], bool]  # writes a chunk to the sink
        self.clock: Clock | None = None
        self.taps: tuple[Callable[[Any], None], ...] = ()  # each sees every chunk as it is written
        # A producer may have reused a chunk that waited. A stored run knows what it was.
        self.as_written: Callable[[int, Any], Any] = _as_it_is
        self.pace: Pace | None = None  # waits for the run's listener

    def put(self, chunk: Any) -> bool:
        """Write a chunk, and return whether the producer should now await `wait_for_room`."""
        cell = [chunk, None]
        self.tail[1] = cell
        self.tail = cell
        self.written = written = self.written + 1
        if self.taps:
            for tap in self.taps:
                tap(chunk)
        if readers := self.readers:
            if len(readers) > 1:
                wake(readers)
            elif not (signal := readers.pop()).done():  # The usual lone reader needs no loop.
                signal.set_result(None)
        if self.sink:
            return self.forward(chunk)
        if written % WINDOW == 1:  # Readers get the first chunk without delay.
            return True
        return written - self.taken >= WINDOW and not self.is_unbounded

    @staticmethod
    def since(cell: Cell) -> list[Any]:
        """Return the chunks that were written after `cell` was the tail."""
        chunks = []
        while cell := cell[1]:
            chunks.append(cell[0])
        return chunks

    def is_full(self, more: int = 0) -> bool:
        """Whether the producer has to wait, or would after `more` chunks."""
        if self.is_unbounded or self.written + more - self.taken < WINDOW:
            return False
        return self.sink is None or self.sink.is_full(more)

    async def wait_for_room(self) -> None:
        """Wait until a reader has caught up. Always lets other tasks run."""
        if self.pace:
            with suspended([self.clock]):
                await self.pace()
        if not self.is_full():
            await anyio.lowlevel.checkpoint()
        while self.is_full():
            signal, chain = self.new_signal(), self._onward()
            clocks = [pipe.clock for pipe in chain if pipe.clock]
            for pipe in chain:
                pipe.writers.append(signal)
            try:
                with suspended(clocks) if clocks else nullcontext():
                    await signal
            finally:
                for pipe in chain:
                    forget(pipe.writers, signal)

    async def wait_for_demand(self) -> None:
        """Wait until a reader wants a chunk that is not written yet."""
        while not self.readers and not self.is_unbounded:
            self.writers.append(signal := self.new_signal())
            await signal

    def new_signal(self) -> Signal:
        if self.make_signal is None:  # A pipe may be made in a thread that has no loop.
            self.make_signal = signal_maker()
        return self.make_signal()

    def _onward(self) -> list[Pipe]:
        chain = [self]
        while sink := chain[-1].sink:
            chain.append(sink)
        return chain

    async def send(self, chunk: Any) -> None:
        if self.put(chunk):
            await self.wait_for_room()

    async def fill(self, produce: Producer) -> None:
        """Run the producer, until it ends or the pipe is closed."""
        try:
            with anyio.CancelScope() as self.scope:
                if self.closed:
                    self.scope.cancel()
                await produce(self)
            if self.closed:
                self.error = StreamBroken()
        except BaseException as error:
            self.error = error
            raise
        finally:
            self.end()

    def end(self, error: BaseException | None = None) -> None:
        self.ended, self.error = True, error or self.error
        wake(self.readers)
        if self.on_end:
            self.on_end.set()

    async def wait_for_end(self) -> None:
        if not self.ended:
            self.on_end = self.on_end or anyio.Event()
            await self.on_end.wait()

    def wake_writers(self) -> None:
        wake(self.writers)

    def disable_backpressure(self) -> None:
        self.is_unbounded = True
        self.wake_writers()

    def tap(self, see: Callable[[Any], None], pace: Pace | None = None) -> None:
        """Show each chunk to `see` as it is written. `pace` may then hold the producer back."""
        self.taps, self.pace = (*self.taps, see), pace or self.pace

    def redirect(self, sink: Pipe, forward: Callable[[Any], bool]) -> None:
        """Hand each chunk to `forward`, and take backpressure from `sink`."""
        self.sink, self.forward = sink, forward
        self.wake_writers()

    def discard_written(self) -> bool:
        """Forget the chunks of a failed attempt. Return False if a reader may have seen one."""
        if self.is_watched_only:
            self.written = 0
        return not self.written

    def hold(self) -> None:
        self.holders += 1

    def release(self) -> None:
        self.holders -= 1
        if not self.holders:
            self.close()

    def close(self) -> None:
        if not self.ended:
            self.closed = True
            if self.scope:
                self.scope.cancel()

    def stream(self, claims: float = 1) -> Stream:
        return Stream(self, self.tail, claims)


class Stream:
    """The right to read a pipe from its first chunk, `claims` times."""

    __slots__ = ("claims", "head", "pipe")

    def __init__(self, pipe: Pipe, head: Cell | None, claims: float) -> None:
        self.pipe = pipe
        self.claims = claims
        self.head = head if claims else None
        pipe.holders += bool(claims)

    @classmethod
    def of(cls, *chunks: Any) -> Stream:
        pipe = Pipe("the input")
        stream = pipe.stream()
        for chunk in chunks:
            pipe.put(chunk)
        pipe.end()
        return stream

    def open(self) -> Reader:
        assert self.head, "a stream was opened more often than the plan said"
        reader = Reader(self.pipe, self.head)
        self._spend()
        return reader

    def split(self, claims: float) -> Stream:
        """Trade one claim for a new stream with its own claims, which the caller must `release`."""
        stream = Stream(self.pipe, self.head, claims)
        self._spend()
        return stream

    def _spend(self) -> None:
        self.claims -= 1
        if not self.claims:
            self.release()

    def release(self) -> None:
        if self.head:
            self.head = None
            self.pipe.release()

    async def whole(self) -> Any:
        """Wait for all chunks and join them. Every reader gets the same object."""
        pipe = self.pipe
        with self.open() as reader:
            pipe.disable_backpressure()
            await reader.wait_for_end()
            if pipe.joined is None:
                pipe.joined = [join(reader.take_ready(), pipe.label, pipe.type)]
        return pipe.joined[0]

    async def drain(self) -> None:
        with self.open() as reader:
            async for _ in reader:
                pass

    async def forward_to(
        self, out: Pipe, change: Adapter | None = None, produce: Producer | None = None
    ) -> None:
        """Pass the chunks on. The producer writes straight through, so depth adds no buffer.

        With `produce`, the producer has no task of its own, and runs in this one.
        """
        pipe = self.pipe
        out.source = pipe, out.written
        with self.open() as reader:
            if pipe.sink:
                async for chunk in reader:
                    chunk = pipe.as_written(reader.count - 1, chunk)
                    await out.send(change(chunk) if change else chunk)
                return
            for chunk in starmap(pipe.as_written, enumerate(reader.take_ready(notify=False))):
                out.put(change(chunk) if change else chunk)
            reader.cell = [None, None]  # The reader keeps the pipe open, but frees its chunks.
            async with Group() if change else nullcontext() as group:
                forward = partial(_changed, change, out, group) if change and group else out.put
                pipe.redirect(out, forward)
                try:
                    if produce:
                        await produce(pipe)
                        pipe.end()
                    await reader.wait_for_end()
                finally:
                    pipe.sink = None


def _as_it_is(index: int, chunk: Any) -> Any:
    return chunk


def _changed(change: Adapter, out: Pipe, reader: Group, chunk: Any) -> bool:
    """Forward a chunk in the producer's task. If `change` refuses it, the reader is what fails."""
    if reader.error is None:
        try:
            return out.put(change(chunk))
        except Exception as error:
            reader.fail(error)
    return True


class Reader:
    """An async iterator over a pipe's chunks, which holds the pipe open until it is closed."""

    __slots__ = ("cell", "count", "is_open", "pipe")

    def __init__(self, pipe: Pipe, cell: Cell) -> None:
        self.pipe = pipe
        self.cell = cell
        self.count = 0
        self.is_open = True
        pipe.holders += 1

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        pipe = self.pipe
        while (cell := self.cell[1]) is None:
            if pipe.ended:
                raise stop_for(pipe.error) if pipe.error else StopAsyncIteration
            signal = (pipe.make_signal or pipe.new_signal)()  # This saves a call for each chunk.
            pipe.readers.append(signal)
            if pipe.writers:
                pipe.wake_writers()
            try:
                await signal
            except BaseException:
                forget(pipe.readers, signal)
                raise
        self.cell = cell
        self.count = count = self.count + 1
        if count > pipe.taken:
            pipe.taken = count
            if pipe.writers and pipe.written - count <= WINDOW // 2:
                pipe.wake_writers()
        return cell[0]

    def take_ready(self, limit: float = inf, *, notify: bool = True) -> list[Any]:
        """Take the chunks that are already written. With `notify`, the producer may then go on."""
        chunks: list[Any] = []
        while self.cell[1] and len(chunks) < limit:
            self.cell = self.cell[1]
            chunks.append(self.cell[0])
        self.count += len(chunks)
        if notify and self.count > self.pipe.taken:
            self.pipe.taken = self.count
            self.pipe.wake_writers()
        return chunks

    async def wait_for_end(self) -> None:
        await self.pipe.wait_for_end()
        if self.pipe.error:
            raise stop_for(self.pipe.error)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.pipe.release()

    def drop(self) -> None:
        """Note, from any thread, that this reader was garbage-collected and is about to close."""
        self.pipe.is_dropped = self.is_open

    async def aclose(self) -> None:
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        self.pipe.cut_off |= failure is not None
        self.close()


def join(chunks: list[Any], label: str, chunk_type: Type) -> Any:
    try:
        return concat(chunks) if chunks else empty(chunk_type)
    except ConcatError as error:
        raise RunError("NO_CONCAT", f"the chunks of {label} are needed whole: {error}") from None


def join_or_list(chunks: list[Any], chunk_type: Type) -> Any:
    """Join the chunks, or return their list if they cannot be joined."""
    try:
        return concat(chunks) if chunks else empty(chunk_type)
    except ConcatError:
        return chunks


async def hand_out(out: Pipe | None, value: Any) -> Any:
    """Return a node's result, after writing it to `out` if there is one."""
    if out:
        await (value.forward_to(out) if type(value) is Stream else out.send(value))
    return value


async def gathered(produce: Producer, pipe: Pipe) -> Any:
    """Run a producer in this task, and join its chunks."""
    stream = pipe.stream()
    pipe.disable_backpressure()
    await pipe.fill(produce)
    return await stream.whole()


async def piped(
    produce: Producer, pipe: Pipe, consume: Consumer, out: Pipe | None, claims: float = 1
) -> Any:
    """Run a producer in a task of its own, while this one consumes its stream and fills `out`."""

    async def fill() -> None:
        try:
            await pipe.fill(produce)
        except BaseException as error:
            group.let_cancel_through(error)
            if out:
                out.disable_backpressure()
            group.fail(error, with_grace=out is not None)

    stream = pipe.stream(claims)
    async with Group() as group:
        group.start(fill)
        result = await consume(stream)
        pipe.close()
    return result
