"""`NodeRun`, which is one execution of one node, and `Context`, which is the user's view of it."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any, Generic, Literal, overload

from typing_extensions import TypeVar

from ..errors import EdgewiseError, Path, RunError, note, show_path
from ..events import Emitted, Event, Hook
from ..plan.model import InputBinding, PlanNode
from ..plan.sources import Outputs
from ..types import can_concat, copy_data, parse
from .loops import Loop
from .pipe import Clock, Pipe, suspended
from .recorder import CallMatcher, Recorder
from .state import State

if TYPE_CHECKING:
    from ..checkpoint.codec import Codec

S_co = TypeVar("S_co", covariant=True, default=object)
T = TypeVar("T")
D = TypeVar("D")
Check = Callable[[T], None] | None
Breakpoints = Literal[True] | frozenset[Path]  # every node, or paths from the root of a call
_REQUIRED: Any = object()

next_number = count(1).__next__  # numbers the node runs, for `Event.turn`


@dataclass(slots=True)
class Run:
    """The settings and services that a call hands down to every node run inside it."""

    options: tuple[tuple[Path, object], ...] = ()  # widest first
    hooks: tuple[Hook, ...] = ()
    check_values: bool = False
    eager: bool = False  # components stream, whoever reads them
    pace: Pipe | None = None  # of `app.events`, whose reader may hold the run back
    clocks: tuple[Clock, ...] = ()  # the timeouts of the enclosing nodes
    thread_id: str | None = None
    nesting: int = 0  # the depth of calls made inside nodes
    call: NodeRun | None = None  # the root of the innermost call of a `Runnable`
    pause_before: Breakpoints = frozenset()  # of that call alone
    callee_breakpoints: frozenset[Path] = frozenset()  # each starts at a callee not yet called
    metadata: object = None  # what that call adds to its thread's
    on_start: Callable[[], object] | None = None  # of that call, if it has a thread of its own
    recorder: Recorder[NodeRun] | None = None
    codec: Codec | None = None
    calls: CallMatcher[NodeRun] | None = None  # set with a recorder, or under a retry
    listeners: tuple[tuple[NodeRun, Hook], ...] = ()  # a stored run's inner `events` calls
    cached_calls: tuple[CachedCall, ...] = ()  # of the enclosing nodes that have a cache
    cached_ids: set[str] = field(default_factory=set)  # of the messages that such nodes gave
    seed: str = field(default_factory=lambda: os.urandom(12).hex())
    detached: dict[Pipe, Loop] = field(default_factory=dict)  # streams opened inside nodes

    async def wait_for_listener(self) -> None:
        if self.pace and self.pace.is_full():
            with suspended(self.clocks):
                await self.pace.wait_for_room()


class NodeRun:
    """One execution of a node, handler, router, task or inner call. The root has no parent."""

    # These defaults are on the class for speed, as most instances never change them.
    attempt = 1
    call_id: object = 0  # tells apart the items or calls of one parent
    attempt_id = 0  # tells apart the attempts of a retry
    role = ""  # "pre" or "post" in a handler
    number = 0  # for listeners; a retry or a handler has that of its node
    max_steps: int | None = None
    clock: Clock | None = None  # of its own timeout
    finished = False
    cached = False  # its result came from its cache
    abandoned = False  # its thread may still be running
    is_item = False  # of `each`; its `call_id` is then its index
    in_batch: tuple[str, int] | None = None  # which of its parent's batches, and its index there
    one_of_many = False  # an item or a `Send`, whose cost must not grow with the state
    is_read_only = False  # a router that is known to leave the state as it is
    commits_calls = False  # the result of its inner call waits for the commit of its own
    calls: dict[str, int] | None = None  # its calls by name, if there is no `CallBook`
    tallies: dict[str, Any] | None = None  # the `Tally` of its calls, by name
    known_call: Any = None  # its `KnownCall`, if it is a task or an inner call
    raised: set[int] | None = None  # the numbers of the interrupts that it has raised
    interrupts_in_order = 0  # all numbers up to this are among them
    _keyed: tuple[object, str] = (None, "")  # a call id, and the key that was cached for it
    origin: tuple[InputBinding, Outputs]  # where its body's input came from, for a fallback

    def __init__(
        self, run: Run, parent: NodeRun | None, name: str, visit: int, state: State | None
    ) -> None:
        self.run = run
        self.parent = parent
        self.name = name
        self.visit = visit
        self.state = state
        self.stack_depth: int = parent.stack_depth + 1 if parent else 0  # within its task

    def new_attempt(self, attempt: int, attempt_id: int = 0) -> NodeRun:
        """Return a new node run for the same visit, which can be abandoned on its own."""
        node_run = NodeRun(self.run, self.parent, self.name, self.visit, self.state)
        node_run.attempt, node_run.attempt_id = attempt, attempt_id
        node_run.call_id, node_run.number = self.call_id, self.number
        node_run.stack_depth = self.stack_depth
        return node_run

    @property
    def reported_number(self) -> int | None:
        """The number of this node run, or of the nearest enclosing one that listeners know of."""
        node_run: NodeRun | None = self
        while node_run and not node_run.number:
            node_run = node_run.parent
        return node_run.number if node_run else None

    def ancestry(self) -> list[NodeRun]:
        """Return this node run, and then all those around it, up to the root."""
        found = [self]
        while parent := found[-1].parent:
            found.append(parent)
        return found

    def lineage(self) -> list[NodeRun]:
        """Return the node runs from the outermost down to this one, without the root."""
        node_runs, node_run = [], self
        while node_run.parent:
            node_runs.append(node_run)
            node_run = node_run.parent
        return node_runs[::-1]

    @property
    def path(self) -> Path:
        names, node_run = [], self
        while node_run.parent:
            names.append(node_run.name)
            node_run = node_run.parent
        return tuple(names[::-1])

    @property
    def options(self) -> list[object]:
        """The options that are aimed at this node, widest first."""
        path = self.path
        return [option for aim, option in self.run.options if path[: len(aim)] == aim]

    @property
    def state_value(self) -> Any:
        return self.state.value if self.state else None

    @property
    def key(self) -> str:
        """Identifies this visit within its run. All attempts, at any depth, share the key."""
        if self.parent and self._keyed[0] != self.call_id:
            parts = [(each.name, each.visit, each.call_id) for each in self.lineage()]
            self._keyed = self.call_id, digest(parts)
        return self._keyed[1]

    @property
    def address(self) -> str:
        """Identifies this attempt, so that a retry does not replay what the failed one recorded."""
        node_run: NodeRun | None = self
        while node_run and not (node_run.attempt_id and node_run.parent):
            node_run = node_run.parent
        return digest((self.key, [t.attempt_id for t in self.lineage()])) if node_run else self.key

    def should_stream(self, node: PlanNode, has_reader: bool) -> bool:
        """Whether a node should give chunks if it can."""
        return has_reader or (self.run.eager and can_concat(node.output))

    def next_call(self, name: str) -> str:
        """Return an id for a call made in this node, where calls need only be counted."""
        self.calls = self.calls or {}
        number = self.calls[name] = self.calls.get(name, 0) + 1
        return f"{self.role}#{number}"

    def copied_with_state(self, value: Any) -> tuple[Any, Any]:
        """Copies of `value` and of the state, which an event does not share with the run."""
        if self.state is None:
            return copy_data(value), None
        return (self.state.base or self.state).copied_with(value, may_reuse=self.one_of_many)

    def emit(self, event: Event) -> None:
        """Send an event to the run's listeners."""
        if self.run.listeners and self.run.recorder:
            self.run.recorder.note(self, event)
        for hook in self.run.hooks:
            try:
                hook(event)
            except Exception:
                import logging

                # The event itself holds users' data, which does not belong in a log.
                text, kind = "hook %r raised on %s at %r", type(event).__name__
                logging.getLogger("edgewise").exception(text, hook, kind, event.path)

    def keep_from_caches(self, only: Callable[[CachedCall], bool] | None = None) -> None:
        """Note that this work depends on its run, so that no cache around it may keep a result."""
        for call in self.run.cached_calls:
            is_outside = self.role and call.is_at(self)  # A node's handlers run on a hit too.
            if not is_outside and (only is None or only(call)):
                call.keep_private()

    def note_use_of(self, state: State) -> None:
        """Note that this work reads or changes a graph's state."""
        self.keep_from_caches(lambda call: call.is_under(state))

    def check_alive(self) -> None:
        if self.abandoned:
            node = f"node {show_path(self.path)}" if self.path else "this node"
            problem = f"{node} was cancelled or timed out"
            raise EdgewiseError(f"{problem}, so its thread must stop")

    def annotate_error(self, error: BaseException, role: str = "node") -> None:
        """Note on `error` that it arose here, unless it arose further down."""
        path = self.path
        notes = getattr(error, "__notes__", ())
        if not path and role == "node":
            return
        if any(type(text) is _Place and text.path[: len(path)] == path for text in notes):
            return
        if isinstance(error, RunError):
            error.path = path
        place = _Place(f"in {role} {show_path(path)}" if path else f"in {role}")
        place.path = path
        note(error, place)


class CachedCall:
    """A cache's miss. The work inside it says here if the result is only for this run."""

    def __init__(self, node_run: NodeRun, on_private: Callable[[], None]) -> None:
        self._node_run, self._on_private = node_run, on_private
        self.is_private = False

    def keep_private(self) -> None:
        self.is_private = True
        self._on_private()

    def is_at(self, node_run: NodeRun) -> bool:
        """Whether `node_run` is an attempt or a handler of the cached node itself."""
        return node_run.parent is self._node_run.parent

    def shares_visit_with(self, node_run: NodeRun) -> bool:
        while node_run.is_item and node_run.parent:
            node_run = node_run.parent
        return self.is_at(node_run)

    def is_inside(self, graph: NodeRun) -> bool:
        return graph in self._node_run.ancestry()[1:]

    def is_under(self, state: State) -> bool:
        """Whether `state` belongs to a graph around the node, and not to one inside it."""
        states = (each.state for each in self._node_run.ancestry() if each.state)
        return any((outer.base or outer) is (state.base or state) for outer in states)


def idempotency_key(seed: str, thread_id: str | None, key: str) -> str:
    """Return the `ctx.key` of the node run with `key`, in the run with `seed`."""
    return digest((seed, thread_id, key), 16)


def digest(parts: object, size: int = 8) -> str:
    from hashlib import blake2b

    return blake2b(ascii(parts).encode(), digest_size=size).hexdigest()


class _Place(str):
    """A note on an exception that also carries the path of the node that raised it."""

    path: Path


def widest_first(aimed: list[tuple[Path, object]]) -> tuple[tuple[Path, object], ...]:
    """Put options, each with the path that it is aimed at, in the order of `Run.options`."""
    return tuple(sorted(aimed, key=lambda pair: len(pair[0])))


def error_path(error: BaseException) -> Path:
    """The node in which `error` arose."""
    if isinstance(error, RunError):
        return error.path
    places = [text.path for text in getattr(error, "__notes__", ()) if type(text) is _Place]
    return places[-1] if places else ()


CURRENT: ContextVar[NodeRun | None] = ContextVar("edgewise.node_run", default=None)


class Context(Generic[S_co]):
    """What a node can know of its run. A parameter annotated `Context` or `Context[S]` gets it.

    It works from worker threads too. Once a thread's node is cancelled, every use of it raises.
    """

    __slots__ = ("_held",)

    def __init__(self, node_run: NodeRun) -> None:
        self._held = node_run

    @property
    def _node_run(self) -> NodeRun:
        self._held.check_alive()
        return self._held

    @property
    def path(self) -> tuple[str, ...]:
        """The names from the root graph down to this node."""
        return self._node_run.path

    @property
    def state(self) -> S_co:
        """The graph's state, to read. Handlers are the place to write it."""
        state = self._node_run.state
        if state is None:
            problem = "ctx.state is read in a graph without state; declare it as Graph[I, O, S]"
            raise RunError("STATE_MISMATCH", problem)
        state.expose_to(self._held)
        self._held.note_use_of(state)
        value: S_co = state.value
        return value

    @property
    def thread_id(self) -> str | None:
        """The id under which this run is known, if it has one."""
        self._node_run.keep_from_caches()
        return self._held.run.thread_id

    @property
    def visit(self) -> int:
        """1 the first time that the node runs in this run of its graph, then 2, and so on."""
        node_run = self._node_run
        # The visits inside a cached subgraph follow from its input.
        node_run.keep_from_caches(lambda call: call.shares_visit_with(node_run))
        return node_run.visit

    @property
    def attempt(self) -> int:
        """1 on the first try of this visit, 2 on the first retry, and 1 again after a resume."""
        if self._node_run.attempt > 1:  # Every run begins with the first.
            self._held.keep_from_caches()
        return self._held.attempt

    @property
    def key(self) -> str:
        """An idempotency key: unique to this visit, and the same whenever it is run again."""
        node_run = self._node_run
        node_run.keep_from_caches()
        return idempotency_key(node_run.run.seed, node_run.run.thread_id, node_run.key)

    @overload
    def interrupt(
        self, payload: object = None, *, expect: type[T], check: Check[T] = None
    ) -> T: ...
    @overload
    def interrupt(
        self, payload: object = None, *, expect: object = None, check: Check[Any] = None
    ) -> Any: ...
    def interrupt(
        self, payload: object = None, *, expect: object = None, check: Check[Any] = None
    ) -> Any:
        """Pause the run to show `payload`, and return the answer, which must be an `expect`.

        The node runs again from its top when it is answered, so put side effects in a `@task`.
        If `check` raises `ValueError` for the answer, the resume fails with `BAD_ANSWER` and that
        text, and the interrupt stays open.
        """
        node_run = self._node_run
        node_run.keep_from_caches()
        if not node_run.run.recorder:
            problem = "ctx.interrupt pauses the run, and there is nowhere to keep it"
            hint = "compile the root graph with a checkpointer="
            raise RunError("INTERRUPT_REQUIRES_CHECKPOINTER", f"{problem}; {hint}")
        # An interrupt inside a task belongs to the task, which does not run again once it is done.
        inner = CURRENT.get()
        interrupted = inner if inner and inner.run.recorder is node_run.run.recorder else node_run
        expected = None if expect is None else parse(expect)
        return node_run.run.recorder.interrupt(interrupted, payload, expected, check)

    def emit(self, value: object) -> None:
        """Send `value` to the run's listeners as an `Emitted` event."""
        node_run = self._node_run
        if node_run.run.hooks:
            number = node_run.reported_number or 0
            node_run.emit(Emitted(node_run.path, copy_data(value), turn=number))

    def options(self, cls: Callable[..., T]) -> list[T]:
        """Every option of class `cls` that is aimed at this node, widest first."""
        kind: Any = cls  # typed as a callable, so that an abstract class is welcome
        return [option for option in self._node_run.options if isinstance(option, kind)]

    @overload
    def option(self, cls: Callable[..., T]) -> T: ...
    @overload
    def option(self, cls: Callable[..., T], default: D) -> T | D: ...
    def option(self, cls: Callable[..., T], default: Any = _REQUIRED) -> Any:
        """The most closely aimed option of class `cls`. Raises if there is none and no default."""
        if found := self.options(cls):
            return found[-1]
        if default is _REQUIRED:
            hint = "pass one in options=[...], or give a default="
            raise RunError("BAD_OPTION", f"this run has no {cls.__name__}; {hint}")
        return default
