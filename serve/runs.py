"""The run code that every route and protocol shares."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import Any

import anyio
from starlette.requests import Request
from starlette.responses import Response

from ..compose import Emitted, Event, NodeFinished
from ..compose.internal import Loop, chunks_made
from .access import user_of
from .answers import has_answers
from .errors import Refusal, known_refusal, log, refusal_for, shutting_down
from .events import Ending, Outcome, RunEvent, last_event
from .execution import Call, Execution
from .feed import Feed
from .following import Following
from .graphs import ServedGraph
from .kept import Kept, ThreadKey
from .options import Options, RunOptions
from .sse import EventStream, disconnection

Hooks = Iterable[Callable[[Event], object]]

_WATCH_AFTER_SECONDS = 0.02  # A quicker run is not worth a task that watches its client.
_ANSWER_SECONDS = 1.0  # for a node to come back to its question, and refuse the answer
_UNREAD_SECONDS = 30.0  # for a route to begin the reply of a run that it has started
_CLEAN_UP_SECONDS = 10.0
_POLL_SECONDS = 0.05


class Run:
    """A run in a task of its own. `thread_id` is the client's, or None if there is no thread."""

    def __init__(self, execution: Execution, kept: Kept) -> None:
        self.thread_id = execution.thread_id
        self._execution, self._kept = execution, kept
        self.feed = Feed(self._keep)
        self._reader = self.feed.open(is_owner=not execution.call.detach)
        self._ending: Ending | None = None
        self._has_started, self._has_news = asyncio.Event(), asyncio.Event()
        self._unread = asyncio.get_running_loop().call_later(_UNREAD_SECONDS, self.leave)

    async def events(self) -> AsyncIterator[RunEvent]:
        """Yield each `chunk`, `emitted` and `dropped`, and then the event that ends the run."""
        self._unread.cancel()
        try:
            async for event in self._reader.events():
                yield event
        finally:
            self.leave()

    def leave(self) -> None:
        """Note that the client has gone, which cancels the run unless it is detached."""
        self._unread.cancel()
        self.feed.close(self._reader)
        if not (self._execution.call.detach or self._ending):
            self._execution.cancel()

    async def _stream(self) -> Any:
        """Send the graph's chunks and emitted values, and return its whole output."""
        execution, output = self._execution, None

        def listen(event: Event) -> None:
            nonlocal output
            if type(event) is Emitted:
                self.feed.emit(event.value)
            elif type(event) is NodeFinished and not event.path:
                output = event.output  # A resumed stream leaves out the chunks of before the pause.

        arguments = dict[str, Any](
            execution.arguments, hooks=[*execution.arguments["hooks"], listen]
        )
        async with execution.graph.app.stream(execution.call.value, **arguments) as chunks:
            self.feed.chunks_made = partial(chunks_made, chunks)
            async for chunk in chunks:
                await self.feed.send_chunk(chunk)
        return output

    async def _stream_unread(self) -> None:
        execution = self._execution
        async with execution.graph.app.stream(
            execution.call.value, **execution.arguments
        ) as chunks:
            async for _ in chunks:
                self._has_news.set()

    def _start(self) -> None:
        if key := self._execution.key:
            self._kept.begin(key, self.feed.history)
        self._has_started.set()

    def _keep(self, event: RunEvent) -> None:
        self._has_news.set()
        if key := self._execution.key:
            self._kept.add(key, self.feed.history, event)

    def _end(self, ending: Ending) -> None:
        self.feed.flush()
        event_id = self.feed.history.next_id()
        try:
            event = last_event(event_id, ending)
        except Exception as error:  # The output has no JSON form.
            event = last_event(event_id, refusal_for(error, self.thread_id))
        if key := self._execution.key:
            self._kept.end(key, self.feed.history, event)
            if self._execution.has_started and _is_bad_input(ending):
                self._kept.drop(key)  # The thread's outcome is still its pause.
        self._ending = event.value
        self.feed.end(event)
        self._has_started.set()
        self._has_news.set()

    async def _accepted(self) -> None:
        """Wait until the run owns its thread, and raise its refusal if it does not get that far."""
        await self._has_started.wait()
        if has_answers(self._execution.call.value):
            with anyio.move_on_after(_ANSWER_SECONDS):
                await self._has_news.wait()
        ending = self._ending
        if isinstance(ending, Refusal) and (
            _is_bad_input(ending) or not self._execution.has_started
        ):
            raise ending


def _is_bad_input(ending: Ending) -> bool:
    return isinstance(ending, Refusal) and ending.status == 422


def event_stream(run: Run, lines: AsyncIterator[bytes]) -> Response:
    """Send `lines` as server-sent events. A client that leaves cancels an attached run."""
    return EventStream(lines, run.thread_id, run.leave)


class Runs:
    """The runs of one application, of which there are at most `max_runs` at a time."""

    def __init__(self, options: Options | None, max_runs: int) -> None:
        self._options = None if options is None else RunOptions(options)
        self._max_runs = max_runs
        self._running: set[Execution] = set()
        self._feeds: dict[ThreadKey, Feed] = {}  # of the runs that can be followed as they go
        self._kept = Kept()
        self._is_closing = False
        self.after_shut_down: list[Callable[[], Awaitable[None]]] = []  # an adapter's clean-up

    async def invoke(
        self,
        request: Request,
        graph: ServedGraph,
        call: Call,
        *,
        hooks: Hooks = (),
        watch: bool = True,
    ) -> Outcome:
        """Run to the end or to a pause, or raise a `Refusal`.

        With `watch`, a client that leaves cancels the run, unless it is detached.
        """
        if call.detach:
            run = await self._spawn(request, graph, call, hooks, streams=False)
            [ending] = [event.value async for event in run.events()]
        else:
            execution = self._admit(request, graph, call)
            watcher = _Watcher(request, execution) if watch else None
            try:
                await self._prepare(request, execution, hooks, None)
                ending = await execution.run(execution.invoke)
            finally:
                self._running.discard(execution)
                if watcher:
                    watcher.stop()
        if isinstance(ending, Refusal):
            raise ending
        outcome: Outcome = ending
        return outcome

    async def start(
        self, request: Request, graph: ServedGraph, call: Call, *, hooks: Hooks = ()
    ) -> Run:
        """Start a streamed run, and return once it owns its thread. Else raise a `Refusal`."""
        return await self._spawn(request, graph, call, hooks, streams=True)

    async def follow(
        self, request: Request, graph: ServedGraph, thread_id: str, last_event_id: str | int | None
    ) -> Response:
        """Reply with the events of a thread's latest run after that id, or with its outcome."""
        following = Following(graph, user_of(request), thread_id, last_event_id)
        return await following.response(self._kept, self._feeds, lambda: self._is_closing)

    def forget(self, request: Request, graph: ServedGraph, thread_id: str) -> None:
        """Drop the kept events of a thread that was deleted."""
        self._kept.drop((graph.name, user_of(request), thread_id))

    async def shut_down(self, grace: float) -> None:
        """Refuse new runs, pause the stored ones, and cancel what runs after `grace` seconds."""
        self._is_closing = True
        for execution in self._running:
            execution.is_shutting_down = True
        with anyio.move_on_after(grace):
            async with anyio.create_task_group() as group:
                for execution in self._running:
                    group.start_soon(self._pause, execution)
                await self._idle()
                group.cancel_scope.cancel()
        for execution in self._running:
            execution.cancel(shutting_down(execution.thread_id))
        with anyio.move_on_after(_CLEAN_UP_SECONDS):
            await self._idle()
        for close in self.after_shut_down:
            await close()

    def _admit(self, request: Request, graph: ServedGraph, call: Call) -> Execution:
        """Take a slot, which the caller must give back."""
        if self._is_closing:
            raise shutting_down()
        if len(self._running) >= self._max_runs:
            problem = f"the server is at its limit of {self._max_runs} runs; try again soon"
            raise Refusal(429, "TOO_MANY_RUNS", problem)
        execution = Execution(graph, user_of(request), call)
        self._running.add(execution)
        return execution

    async def _prepare(
        self, request: Request, execution: Execution, hooks: Hooks, run: Run | None
    ) -> None:
        """Complete the arguments of the graph's call."""
        key = execution.key

        def on_start() -> None:
            execution.has_started = True
            if run:
                run._start()
            elif key:  # The events of the thread's earlier run no longer tell how it stands.
                self._kept.drop(key)

        execution.arguments.update(hooks=hooks, on_start=on_start)
        if self._options:
            execution.arguments["options"] = await self._options.of(request, execution.user)
        if key in self._feeds:  # No store would refuse this for a graph without threads.
            raise known_refusal("THREAD_BUSY", execution.thread_id)

    async def _spawn(
        self, request: Request, graph: ServedGraph, call: Call, hooks: Hooks, *, streams: bool
    ) -> Run:
        execution = self._admit(request, graph, call)
        run, key = Run(execution, self._kept), execution.key
        try:
            await self._prepare(request, execution, hooks, run)
        except BaseException:
            self._running.discard(execution)
            run.leave()
            raise

        stream = run._stream_unread if call.unread else run._stream

        async def drive() -> None:
            ending: Ending = shutting_down(run.thread_id)  # if the event loop cancels this task
            try:
                ending = await execution.run(stream if streams else execution.invoke)
            finally:
                self._running.discard(execution)
                if key:
                    del self._feeds[key]
                run._end(ending)

        if key:
            self._feeds[key] = run.feed
        Loop().spawn(drive)
        try:
            await run._accepted()
        except BaseException:
            run.leave()
            raise
        return run

    async def _pause(self, execution: Execution) -> None:
        if not execution.stored_id:
            return
        while not execution.has_started:  # Until then, the thread may be another run's.
            await anyio.sleep(_POLL_SECONDS)
        try:
            if execution in self._running:
                await execution.graph.app.threads.pause(execution.stored_id)
        except Exception:
            log.exception("a run could not be paused, so it is cancelled if it outlasts the grace")

    async def _idle(self) -> None:
        while self._running:
            await anyio.sleep(_POLL_SECONDS)


class _Watcher:
    """Cancels a run when its client leaves, which a server does not do for a plain route."""

    def __init__(self, request: Request, execution: Execution) -> None:
        self._request, self._execution = request, execution
        self._pending: asyncio.TimerHandle | asyncio.Task[None]
        self._pending = asyncio.get_running_loop().call_later(_WATCH_AFTER_SECONDS, self._begin)

    def stop(self) -> None:
        self._pending.cancel()

    def _begin(self) -> None:
        self._pending = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        await disconnection(self._request.receive)
        self._execution.cancel()
