"""One call of a `Runnable`: checking its options, making its root `NodeRun`, and running it."""

from collections import deque
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import suppress
from dataclasses import replace
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, Never, Protocol, TypedDict

from ..control import Aimed, Resume, as_path
from ..errors import Path, RunError, show_path, suggest, with_article
from ..events import Event, Hook, NodeFinished
from ..plan.model import Each, Function, InputBinding, Plan, PlanNode
from ..plan.sources import END, START, Adapted
from ..settings import check_limit
from ..types import checker, explain
from ..usage_hints import RESUME, no_option
from .calls import pump
from .context import CURRENT, Breakpoints, NodeRun, Run, digest, widest_first
from .group import Stopped, is_only
from .inputs import pass_input
from .loops import Loop
from .node import run_node, run_node_once
from .output import Output, close_detached
from .pipe import Pipe, Producer, Stream, piped
from .recorder import CallSite
from .state import State
from .tasks import caller_in
from .workers import pump_in_thread

MAX_NESTED_CALLS = 200
_NO_BREAKPOINTS: Breakpoints = frozenset()


class CallOptions(TypedDict, total=False):
    """What every call of a `Runnable` takes."""

    options: Iterable[object]
    hooks: Iterable[Hook]
    state: object
    max_steps: int | None
    thread_id: str | None
    pause_before: Iterable[object] | bool
    metadata: Mapping[str, Any] | None
    on_start: Callable[[], object] | None


# Runs on a value, or if its second argument is true, on chunks.
RunFunction = Callable[[Any, bool, Pipe | None], Awaitable[Any]]


class RunStorage(Protocol):
    """Opens a call's thread, gives the run its recorder, and records how the run ends."""

    node: PlanNode  # the graph whose runs it keeps, which for a remote one is the served graph

    async def run(
        self, root: NodeRun, run: RunFunction, value: Any, chunks: bool, out: Pipe | None
    ) -> Any: ...


class Entry:
    """One call. `from_value` or `from_chunks` runs it, and `output` turns either into a stream."""

    __slots__ = ("caller", "node", "node_run", "on_start", "options", "state", "storage")

    def __init__(
        self,
        node: PlanNode,
        storage: RunStorage | None,
        *,
        options: Iterable[object] = (),
        hooks: Iterable[Hook] = (),
        state: object = None,
        max_steps: int | None = None,
        thread_id: str | None = None,
        pause_before: Iterable[object] | bool = False,
        metadata: Mapping[str, Any] | None = None,
        on_start: Callable[[], object] | None = None,
        **unknown: Never,
    ) -> None:
        if unknown:
            no_option(min(unknown), sorted(CallOptions.__optional_keys__))
        self.node = node
        max_steps = None if max_steps is None else _step_limit(node, max_steps)
        breakpoints = _NO_BREAKPOINTS
        if pause_before:
            breakpoints = _breakpoints(storage.node if storage else node, pause_before)
        around = CURRENT.get()
        parent = around if thread_id is None else None
        if parent:
            parent.check_alive()
        # The call is part of the enclosing run, unless its node has already finished, or the call
        # has a checkpointer and that run has none in which to keep its pauses.
        if parent and not parent.finished and (parent.run.recorder or not storage):
            storage = None
            if parent.run.nesting >= MAX_NESTED_CALLS:
                problem = f"calls inside nodes may nest {MAX_NESTED_CALLS} deep; use a loop"
                raise RunError("MAX_STEPS", problem)
            run = replace(parent.run, nesting=parent.run.nesting + 1)
            if parent.run.pause_before or parent.run.callee_breakpoints:
                inside, run.callee_breakpoints = _breakpoints_from(parent, node)
                breakpoints = breakpoints is True or breakpoints | inside
            self.node_run = NodeRun(run, parent, node.name, 1, None)
            if run.calls and run.calls.matches_runnables:
                self.caller = caller_in(parent)
            else:
                self.node_run.call_id = parent.next_call(node.name)
        else:
            if thread_id is not None and not storage:
                problem = f"thread_id is given, but {node.name!r} has nowhere to keep a thread"
                hint = 'compile it with checkpointer=SqliteCheckpointer("runs.db")'
                raise RunError("INTERRUPT_REQUIRES_CHECKPOINTER", f"{problem}; {hint}")
            # A run of its own still obeys the options of the node that made it, such as a filter.
            inherited = tuple(((), option) for option in around.options) if around else ()
            run = Run(thread_id=thread_id, options=inherited)
            self.node_run = NodeRun(run, None, node.name, 1, None)
        if (breakpoints or metadata) and not (storage or run.recorder):
            given = "pause_before" if breakpoints else "metadata"
            problem = f"{given} is given, but {node.name!r} has nowhere to keep a thread"
            hint = "compile the root graph with a checkpointer="
            raise RunError("INTERRUPT_REQUIRES_CHECKPOINTER", f"{problem}; {hint}")
        self.node_run.max_steps, run.pause_before, run.metadata = max_steps, breakpoints, metadata
        if on_start is not None and (not callable(on_start) or iscoroutinefunction(on_start)):
            problem = f"on_start is {on_start!r:.80}; give a plain function of no arguments"
            raise RunError("BAD_OPTION", problem)
        # Only a storage knows when the run has its thread. Any other run starts at once.
        run.on_start = on_start if storage else None
        self.on_start = None if storage else on_start
        self.storage, run.call = storage, self.node_run
        self.node_run.state, self.state = _state(node, state), state
        self.options: list[tuple[Path, object]] = []
        if options:
            self.options = list(self._aimed(options))
            run.options = widest_first([*run.options, *self.options])
        if hooks:
            run.hooks += as_hooks(hooks)

    def _aimed(self, options: Iterable[object]) -> Iterator[tuple[Path, object]]:
        """Check the call's options, and yield each with the path that it is aimed at."""
        if not isinstance(options, list | tuple | Iterator):
            _option(options)
            raise RunError("BAD_OPTION", f"options takes a list: options=[{options!r:.60}]")
        here = self.node_run.path
        for option in options:
            if isinstance(option, Aimed):
                _find(self.node, option.path)
                yield from (((*here, *option.path), _option(each)) for each in option.options)
            else:
                yield here, _option(option)

    def from_value(self, value: Any, out: Pipe | None) -> Awaitable[Any]:
        if value is Resume:
            raise _resume_is_a_class()
        if self.storage or self.node_run.run.calls or type(value) is Resume:
            return self._recorded(value, False, out)
        return self._run(value, out)

    async def from_chunks(self, chunks: Any, out: Pipe | None) -> Any:
        if isinstance(chunks, list | tuple) and [type(chunk) for chunk in chunks[:2]] == [Resume]:
            chunks = chunks[0]
        if chunks is Resume:
            raise _resume_is_a_class()
        if not isinstance(chunks, AsyncIterable | Iterable | Resume):
            problem = f"the chunks are {with_article(type(chunks))}, which cannot be iterated"
            raise RunError("TYPE_MISMATCH", f"{problem}; for one value, use invoke or stream")
        return await self._recorded(chunks, True, out)

    async def _recorded(self, value: Any, chunks: bool, out: Pipe | None) -> Any:
        """Run in a thread of the call's own storage, or as part of the caller's stored run."""

        async def run(value: Any, chunks: bool, out: Pipe | None) -> Any:
            return await (self._run_on_chunks if chunks else self._run)(value, out)

        node_run = self.node_run
        recorder, calls = node_run.run.recorder, node_run.run.calls
        if self.storage:
            return await self.storage.run(node_run, run, value, chunks, out)
        if type(value) is Resume:
            problem = "Resume needs a graph compiled with a checkpointer=, and the run's thread_id="
            raise RunError("INTERRUPT_REQUIRES_CHECKPOINTER", problem)
        if recorder:
            recorder.enter_call(node_run, self.node, self._site(value, chunks, out), self.state)
        elif calls and calls.matches_runnables:
            calls.identify(node_run, self._site(value, chunks, out))
        return await run(value, chunks, out)

    def _site(self, value: Any, chunks: bool, out: Pipe | None) -> CallSite:
        """Return what distinguishes this inner call from the others that its node makes."""
        node, settings = self.node, dict[str, object]()
        if self.options:
            settings["options"] = self.options
        if self.state is not None:
            settings["state"] = self.state
        if chunks:
            settings["chunks"] = value
        nodes = list(node.body.nodes) if isinstance(node.body, Plan) else None
        name = getattr(node.user_object, "__qualname__", None) or repr(node.user_object)
        label = digest((name, nodes), 4)
        label += "s" if out else "e" if self.node_run.run.eager else ""
        arguments = (None if chunks else value,)
        return CallSite(False, arguments, settings, node.user_object, label, self.caller)

    async def _run(self, value: Any, out: Pipe | None) -> Any:
        """Run the node on a value or a `Stream`, with or without a recorder."""
        node, node_run, run = self.node, self.node_run, self.node_run.run
        assert node.input_binding
        if self.on_start:
            self.on_start()
        stream_out = node_run.should_stream(node, out is not None)
        start = partial(run_node_once if node_run.parent else run_node, node_run, node, stream_out)
        try:
            is_stream = type(value) is Stream
            if not is_stream and type(value) is not Resume:  # Only a remote graph gets a `Resume`.
                if value is None and self.storage:
                    _check_takes_none(node, node.input_binding)
                value = node.input_binding.get({START: value})
            if run.recorder and not isinstance(node.body, Plan):
                await run.recorder.flush()  # A graph flushes once it has taken its input.
            if is_stream and not (node.takes_chunks(stream_out) and node.input_spec.how == "whole"):
                whole = partial(start, out=out)
                return await pass_input(node.input_binding, {START: value}, False, whole, out)
            return await start(value, out)
        except Exception as error:
            node_run.annotate_error(error)
            if run.calls and node_run.parent:
                run.calls.failed(node_run)
            raise
        finally:
            node_run.finished = True  # This also holds if its result was replayed.
            if run.detached and not node_run.parent and not run.recorder:
                await close_detached(run)

    async def _run_on_chunks(self, chunks: Any, out: Pipe | None) -> Any:
        """Run the node on the caller's chunks. A stored run records them, for a resume."""
        assert self.node.input_binding
        source = self.node.input_binding.source
        check = source.adapt_chunk if isinstance(source, Adapted) else None
        pipe = Pipe("the input", self.node.input_spec.type)
        recorder = self.node_run.run.recorder if self.storage else None
        records = recorder is not None and not isinstance(chunks, list | tuple)

        async def read(_: object) -> None:
            if isinstance(chunks, AsyncIterable | Collection):
                await pump(lambda: chunks, pipe, check)
            else:  # A plain iterator may block.
                await pump_in_thread(None, lambda: chunks, pipe, check)

        async def consume(stream: Stream) -> Any:
            if records:
                pipe.hold()
            try:
                return await self._run(stream, out)
            except BaseException as error:
                if records and is_only(error, Stopped):  # A resumed run needs the whole input.
                    pipe.disable_backpressure()
                    await pipe.wait_for_end()
                raise

        if recorder and records:
            produce = partial(recorder.once, self.node_run, "input", read, of=pipe.type)
            return await piped(produce, pipe, consume, out)
        return await piped(read, pipe, consume, out)

    def output(self, produce: Producer) -> Output[Any]:
        make_pipe = partial(Pipe, repr(self.node.name), self.node.output)
        return Output(produce, make_pipe, self.node_run.run if self.node_run.parent else None)

    def events(self, value: Any, only: Iterable[object]) -> Output[Event]:
        """Run on `value`, and stream the events of the nodes in `only`, or of all nodes."""
        many = isinstance(only, Iterable) and not isinstance(only, str)
        kept = [as_path(where) for where in (only if many else [only])]
        for path in kept:
            _find(self.node, path)
        depth = len(self.node_run.path)

        async def produce(events: Pipe) -> None:
            loop, queue = Loop(), deque[Event]()

            def pass_on() -> None:  # One queue keeps the events of all threads in order.
                while queue:
                    events.put(queue.popleft())

            def listen(event: Event) -> None:
                if depth:
                    event = replace(event, path=event.path[depth:])
                last = not event.path and type(event) is NodeFinished
                if not kept or last or any(event.path[: len(path)] == path for path in kept):
                    queue.append(event)
                    pass_on() if loop.is_here() else loop.call_soon(pass_on)

            run = self.node_run.run
            run.hooks, run.eager, run.pace = (*run.hooks, listen), True, events
            if run.recorder:
                run.listeners += ((self.node_run, listen),)
            if not self.node.gives_chunks(False, True):
                await self.from_value(value, None)
                return
            unread = Pipe(repr(self.node.name), self.node.output)
            unread.disable_backpressure()
            await unread.fill(partial(self.from_value, value))

        return self.output(produce)


def _resume_is_a_class() -> RunError:
    hint = "write Resume() to go on, or Resume(answer) to answer a question"
    return RunError("TYPE_MISMATCH", f"the input is the class Resume, and not an instance; {hint}")


def _check_takes_none(node: PlanNode, binding: InputBinding) -> None:
    """LangGraph resumes on None. Tell whoever gives it to a graph that takes something else."""
    with suppress(RunError):
        if node.input_spec.how != "changes":
            binding.get({START: None})
            return
    problem = f"the input is None, but {node.name!r} takes {node.input_spec.type}"
    raise RunError("TYPE_MISMATCH", f"{problem}; {RESUME}")


def _option(option: object) -> object:
    """Refuse a class or a dict. Nodes look options up by class, and would never find these."""
    if isinstance(option, type):
        raise RunError("BAD_OPTION", f"an option is an instance; write {option.__name__}(...)")
    if type(option) is dict:
        hint = "pass options=[RetrieverOptions(...)] or an object of your own class, or thread_id="
        raise RunError("BAD_OPTION", f"a plain dict is no option; {hint}")
    return option


def as_hooks(hooks: Iterable[Hook]) -> tuple[Hook, ...]:
    listed = (hooks,) if callable(hooks) else tuple(hooks)
    for hook in listed:
        if not callable(hook) or iscoroutinefunction(hook):
            problem = f"the hook {hook!r:.80} must be a plain function of one event"
            raise RunError("BAD_OPTION", f"{problem}; to await, iterate over app.events()")
    return listed


def _step_limit(node: PlanNode, max_steps: int) -> int:
    if not isinstance(node.body, Plan) or node.body.mode == "dag":
        raise RunError("BAD_OPTION", "max_steps is for graphs in Pregel mode; this has no steps")
    return check_limit("max_steps", max_steps)


def _breakpoints(node: PlanNode, pause_before: object) -> Breakpoints:
    if pause_before is True:
        return True
    if isinstance(pause_before, str) or not isinstance(pause_before, Iterable):
        hint = f"write pause_before=[{pause_before!r:.60}]"
        raise RunError("BAD_OPTION", f"pause_before takes True or a list of nodes; {hint}")
    paths = [as_path(where) for where in pause_before]
    for path in paths:
        if not path:
            raise RunError(
                "BAD_OPTION", "pause_before has an empty path; for every node, give True"
            )
        _find(node, path, callees=True)
    return frozenset(paths)


def _breakpoints_from(caller: NodeRun, node: PlanNode) -> tuple[frozenset[Path], frozenset[Path]]:
    """Return the breakpoints in a call of `node`, and those of callees that it may call in turn.

    A path can lead through a node to what it may call, such as an agent's tool. Functions may lie
    between the two, and between a tool and its graph. An empty path is the call itself.
    """
    run = caller.run
    paths = frozenset[Path]() if run.pause_before is True else run.pause_before
    if caller is run.call:
        inside, sought = paths - {()}, run.callee_breakpoints
    else:
        here = caller.path[len(run.call.path) :] if run.call else caller.path
        below = (path[len(here) :] for path in paths if path[: len(here)] == here)
        inside, sought = frozenset[Path](), frozenset(filter(None, below))
    if not isinstance(node.body, Function):
        return inside, frozenset()
    found = {path for path in sought if path[0] == node.name}
    return inside | {path[1:] for path in found}, sought - found


def _state(node: PlanNode, state: object) -> State | None:
    plan = node.body
    if not isinstance(plan, Plan):
        return None if state is None else State(state)
    if state is None:
        return State.fresh(plan)
    if plan.state is None:
        raise RunError("STATE_MISMATCH", f"state= is given, but graph {plan.name!r} has no state")
    if not checker(plan.state)(state):
        problem = f"state= is {explain(state, plan.state)}, but graph {plan.name!r} has"
        raise RunError("STATE_MISMATCH", f"{problem} the state {plan.state}")
    return State(state)


def _find(node: PlanNode, path: Path, *, callees: bool = False) -> None:
    """Raise `UNKNOWN_NODE` unless `path` leads to a node inside `node`."""
    for depth, name in enumerate(path):
        body = node.body
        nodes = body.nodes if isinstance(body, Plan) else {}
        if isinstance(body, Each):
            nodes = {body.inner.name: body.inner}
        elif callees and node.callees:
            nodes = {callee.name: callee for callee in node.callees}
        known = [other for other in nodes if other not in (START, END)]
        if name not in known:
            where = show_path(path[:depth])
            problem = f"{where} has no node {name!r}; {suggest(name, known)}"
            raise RunError("UNKNOWN_NODE", problem, path)
        node = nodes[name]
