"""A compiled graph, and the calls that run it, in their async and their blocking form."""

from __future__ import annotations

import builtins
import copy
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from functools import partial
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Literal,
    Never,
    TypeAlias,
    Unpack,
    overload,
)

from typing_extensions import TypeVar

from .compile.blueprint import NodeSpec, site_of
from .compile.lower.graphs import Compiled, default_name
from .compile.pipeline import compile_root
from .compile.replacing import Replacements
from .control import Resume
from .describe import GraphDescription, describe_root
from .errors import RunError, note
from .events import Event, Hook
from .plan.model import Plan, PlanNode
from .runtime.context import CURRENT
from .runtime.entry import CallOptions, Entry, as_hooks
from .runtime.group import map_limited
from .runtime.output import Output
from .runtime.progress import progress_bar
from .settings import check_limit
from .types import Field, annotation, parse, record
from .usage_hints import is_config, no_attribute, no_config, no_config_in_batch, no_option

if TYPE_CHECKING:
    from datetime import datetime

    from .checkpoint import Checkpointer
    from .durable.snapshot import Snapshot, Status, ThreadInfo
    from .durable.storage import Storage
    from .durable.threads import Threads
    from .runtime.blocking import BlockingOutput

I_contra = TypeVar("I_contra", contravariant=True, default=Any)
O_co = TypeVar("O_co", covariant=True, default=Any)
T = TypeVar("T")
_Step: TypeAlias = Callable[[dict[str, Any]], Mapping[str, Any]]
Migrate: TypeAlias = Mapping[Any, _Step | Sequence[_Step]]
_Chunks: TypeAlias = AsyncIterable[T] | Iterable[T] | Resume
COMPILE_OPTIONS = (
    "checkpointer",
    "hooks",
    "on_compile",
    "check_values",
    "types",
    "migrate",
    "replace",
)


class Runnable(Compiled, Generic[I_contra, O_co]):
    """Something that runs from `I` to `O`, any number of times at once, and is a node as well.

    `compile()` and `runnable()` make one. A component that should also work alone subclasses
    this, and hands the constructor any node.

    Every call takes `options=`, `hooks=`, `state=`, and `max_steps=`, and all but `batch` take
    `thread_id=`. One made inside a node is a child of that node, unless it has its own `thread_id`.
    """

    # Left out of a cache's key, in which `_node` says the same.
    _unkeyed: ClassVar[tuple[str, ...]] = ("_spec", "_compiled_with", "_warnings")

    def __init__(
        self,
        node: object,
        *,
        name: str | None = None,
        inline: bool = False,
        hooks: Iterable[Hook] = (),
        check_values: bool = False,
        checkpointer: Checkpointer | None = None,
        types: Iterable[object] = (),
        migrate: Migrate | None = None,
        replace: Mapping[Any, object] | None = None,
        **unknown: Never,
    ) -> None:
        if unknown:
            no_option(min(unknown), COMPILE_OPTIONS, "compile()")
        site, is_component = site_of(node), type(self) is not Runnable
        self._name = name or (type(self).__name__ if is_component else default_name(node))
        self._compiled_with: dict[str, Any] = {
            "is_component": is_component,
            "hooks": as_hooks(hooks),
            "types": [parse(each, site.scope) for each in types],
            "migrate": () if migrate is None else _migrations(migrate),
            "inline": inline,
            "check_values": check_values,
            "checkpointer": checkpointer,
        }
        replacements = None if replace is None else Replacements.read(replace)
        self._compile_root(NodeSpec(self._name, node, {}, site), replacements)

    def _compile_root(self, spec: NodeSpec, replacements: Replacements | None = None) -> None:
        options = self._compiled_with
        self._node, self._spec, self._warnings = compile_root(spec, self, replacements, **options)
        store = options["checkpointer"]
        self._storage = None if store is None else _storage(store, self._node)

    def _around(self, node: object) -> Runnable[Any, Any]:
        made = copy.copy(self)
        made._compile_root(NodeSpec(self._name, node, {}, self._spec.site))
        return made

    @property
    def name(self) -> str:
        """The graph's name, or that of the function or component."""
        body = self._node.body
        return body.name if isinstance(body, Plan) else self._node.name

    @property
    def mode(self) -> Literal["pregel", "dag"]:
        """Whether its nodes run in steps, or each once its sources are settled."""
        return self._node.body.mode if isinstance(self._node.body, Plan) else "dag"

    @property
    def input_type(self) -> Any:
        """What it takes, as an annotation: a `TypedDict` for fields, or for changes to a dict."""
        schema = self._node.input_spec.schema
        if schema and schema.is_dict:
            return annotation(record({k: Field(f.change, False) for k, f in schema.fields.items()}))
        return annotation(self._node.input_spec.type)

    @property
    def output_type(self) -> Any:
        """What it gives, as an annotation."""
        return annotation(self._node.output)

    @property
    def sync(self) -> Sync[I_contra, O_co]:
        """The same calls, blocking. They also work while an event loop is running."""
        return Sync(self)

    @property
    def threads(self) -> Threads:
        """The runs in this graph's checkpointer."""
        from .durable.threads import Threads

        if not self._storage:
            problem = f"{self.name!r} keeps no threads; compile it with a checkpointer="
            raise RunError("INTERRUPT_REQUIRES_CHECKPOINTER", problem)
        return Threads(self._storage)

    def describe(self) -> GraphDescription:
        """Its nodes, edges, types and warnings, as frozen data that converts to JSON."""
        return describe_root(self._node, self._warnings)

    if not TYPE_CHECKING:  # or type checkers would allow any name

        def __getattr__(self, name):
            no_attribute(self, name, is_builder=False)

    def __repr__(self) -> str:
        body = self._node.body
        return f"<{type(self).__name__} {self.name!r}: {body.input_spec.type} -> {body.output}>"

    async def invoke(
        self, value: I_contra | Resume, *misplaced: Never, **call: Unpack[CallOptions]
    ) -> O_co:
        """Run on one value, and return one."""
        if misplaced:
            no_config(misplaced[0])
        result: O_co = await Entry(self._node, self._storage, **call).from_value(value, None)
        return result

    def stream(
        self, value: I_contra | Resume, *misplaced: Never, **call: Unpack[CallOptions]
    ) -> Output[O_co]:
        """Run on one value, and yield chunks as they are made."""
        if misplaced:
            no_config(misplaced[0])
        entry = Entry(self._node, self._storage, **call)
        return entry.output(partial(entry.from_value, value))

    async def collect(
        self, chunks: _Chunks[I_contra], *misplaced: Never, **call: Unpack[CallOptions]
    ) -> O_co:
        """Run on chunks, and return one value."""
        if misplaced:
            no_config(misplaced[0])
        result: O_co = await Entry(self._node, self._storage, **call).from_chunks(chunks, None)
        return result

    def transform(
        self, chunks: _Chunks[I_contra], *misplaced: Never, **call: Unpack[CallOptions]
    ) -> Output[O_co]:
        """Run on chunks, and yield chunks as they are made."""
        if misplaced:
            no_config(misplaced[0])
        entry = Entry(self._node, self._storage, **call)
        return entry.output(partial(entry.from_chunks, chunks))

    def events(
        self, value: I_contra | Resume, only: Iterable[object] = (), **call: Unpack[CallOptions]
    ) -> Output[Event]:
        """Run on one value, and yield the events of every depth, ending with the root's.

        `only` takes names, handles or paths. It keeps what is nested in them, and that last event.
        """
        if is_config(only):
            no_config(only)
        return Entry(self._node, self._storage, **call).events(value, only)

    @overload
    async def batch(
        self,
        values: Iterable[I_contra],
        limit: int = 16,
        return_exceptions: Literal[False] = False,
        progress: bool = False,
        **call: Unpack[CallOptions],
    ) -> list[O_co]: ...
    @overload
    async def batch(
        self,
        values: Iterable[I_contra],
        limit: int = 16,
        return_exceptions: bool = False,
        progress: bool = False,
        **call: Unpack[CallOptions],
    ) -> list[O_co | Exception]: ...
    async def batch(
        self,
        values: Iterable[I_contra],
        limit: int = 16,
        return_exceptions: bool = False,
        progress: bool = False,
        **call: Unpack[CallOptions],
    ) -> Sequence[Any]:
        """Run on each value, `limit` at a time, and return the results in order.

        The first failure cancels the rest, unless `return_exceptions` puts it in the list.
        `progress` shows a bar on standard error.
        """
        if is_config(limit):
            no_config_in_batch()
        limit = check_limit("limit", limit)
        if isinstance(values, str | bytes):
            raise RunError("TYPE_MISMATCH", "batch takes a list of inputs; for one, use invoke")
        if call.get("thread_id") is not None:
            raise RunError("BAD_OPTION", "a thread holds one run at a time; call invoke for each")
        items, shared = list(values), dict[str, Any](call)
        for key, option in call.items():
            if isinstance(option, Iterator) and key != "state":
                shared[key] = list(option)  # The first item would use an iterator up.

        batch_id = caller.next_call(" batch") if (caller := CURRENT.get()) else ""

        async def run(index: int) -> Any:
            try:
                entry = Entry(self._node, self._storage, **shared)
                entry.node_run.in_batch = batch_id, index
                return await entry.from_value(items[index], None)
            except Exception as error:
                if return_exceptions:
                    return error
                note(error, f"in item {index} of the batch")
                raise
            finally:
                advance()

        with progress_bar(self.name, len(items), progress) as advance:
            if len(items) == 1:  # Nothing runs beside it, so like `invoke` it needs no task.
                return [await run(0)]
            return await map_limited(run, len(items), limit)


def _migrations(migrate: Migrate) -> Iterable[tuple[type, object]]:
    from .checkpoint.migrations import steps_in

    return steps_in(migrate).items()


def _storage(checkpointer: Checkpointer, node: PlanNode) -> Storage:
    from .durable.storage import Storage

    if isinstance(checkpointer, type):
        raise RunError("BAD_OPTION", f"checkpointer is a class; write {checkpointer.__name__}(...)")
    if not hasattr(checkpointer, "claim"):
        problem = f"checkpointer is {checkpointer!r:.60}; give one such as"
        raise RunError("BAD_OPTION", f'{problem} SqliteCheckpointer("runs.db")')
    return Storage(checkpointer, node)


class Sync(Generic[I_contra, O_co]):
    """Each call blocks while it runs on one lasting event loop, so async clients survive."""

    def __init__(self, app: Runnable[I_contra, O_co]) -> None:
        self._app = app

    if not TYPE_CHECKING:  # or type checkers would allow any name

        def __getattr__(self, name):
            no_attribute(self, name, is_builder=False)

    @property
    def threads(self) -> SyncThreads:
        """The runs in this graph's checkpointer."""
        return SyncThreads(self._app.threads)

    def invoke(
        self, value: I_contra | Resume, *misplaced: Never, **call: Unpack[CallOptions]
    ) -> O_co:
        """Run on one value, and return one."""
        return _block(lambda: self._app.invoke(value, *misplaced, **call))

    def stream(
        self, value: I_contra | Resume, *misplaced: Never, **call: Unpack[CallOptions]
    ) -> BlockingOutput[O_co]:
        """Run on one value, and yield chunks as they are made."""
        return _blocking_output(lambda: self._app.stream(value, *misplaced, **call))

    def collect(
        self, chunks: _Chunks[I_contra], *misplaced: Never, **call: Unpack[CallOptions]
    ) -> O_co:
        """Run on chunks, and return one value."""
        return _block(lambda: self._app.collect(chunks, *misplaced, **call))

    def transform(
        self, chunks: _Chunks[I_contra], *misplaced: Never, **call: Unpack[CallOptions]
    ) -> BlockingOutput[O_co]:
        """Run on chunks, and yield chunks as they are made."""
        return _blocking_output(lambda: self._app.transform(chunks, *misplaced, **call))

    def events(
        self, value: I_contra | Resume, only: Iterable[object] = (), **call: Unpack[CallOptions]
    ) -> BlockingOutput[Event]:
        """Run on one value, and yield the events of every depth."""
        return _blocking_output(lambda: self._app.events(value, only, **call))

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
        return _block(lambda: self._app.batch(items, limit, return_exceptions, progress, **call))


class SyncThreads:
    """The calls of `app.threads`, blocking."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads

    def list(self) -> builtins.list[str]:
        """The ids of all threads, sorted."""
        return _block(self._threads.list)

    def search(
        self,
        metadata: Mapping[str, Any] | None = None,
        status: Status | None = None,
        updated_before: datetime | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> builtins.list[ThreadInfo]:
        """A page of this graph's threads that meet every condition, newest created first."""
        return _block(lambda: self._threads.search(metadata, status, updated_before, limit, after))

    def get(self, thread_id: str) -> Snapshot:
        """The thread as it is now."""
        return _block(lambda: self._threads.get(thread_id))

    def cancel(self, thread_id: str) -> bool:
        """Ask the run on this thread to stop at once. False if none is running."""
        return _block(lambda: self._threads.cancel(thread_id))

    def pause(self, thread_id: str) -> bool:
        """Ask the run on this thread to start no more nodes. False if none is running."""
        return _block(lambda: self._threads.pause(thread_id))

    def history(self, thread_id: str) -> builtins.list[Snapshot]:
        """The thread before each step of the root graph and at each stop, oldest first."""
        return _block(lambda: self._threads.history(thread_id))

    def events(self, thread_id: str) -> builtins.list[Event]:
        """The events of the thread's recorded runs, at every depth."""
        return _block(lambda: self._threads.events(thread_id))

    def update(self, thread_id: str, changes: Mapping[str, Any]) -> None:
        """Change fields of the state."""
        _block(lambda: self._threads.update(thread_id, changes))

    def fork(
        self, thread_id: str, *, at: Snapshot | int | None = None, to: str | None = None
    ) -> str:
        """Copy a thread, up to an item of its history, and return the new id."""
        return _block(lambda: self._threads.fork(thread_id, at=at, to=to))

    def abandon(self, thread_id: str) -> None:
        """Drop a paused or failed run, and keep the state."""
        _block(lambda: self._threads.abandon(thread_id))

    def adopt(self, thread_id: str) -> None:
        """Make a thread that was begun under another name this graph's."""
        _block(lambda: self._threads.adopt(thread_id))

    def delete(self, thread_id: str) -> None:
        """Remove a thread with all its history."""
        _block(lambda: self._threads.delete(thread_id))


def _block(call: Callable[[], Awaitable[T]]) -> T:
    from .runtime.blocking import Bridge  # It imports asyncio, which is slow to import.

    return Bridge().call(call)


def _blocking_output(start: Callable[[], Output[T]]) -> BlockingOutput[T]:
    from .runtime.blocking import BlockingOutput

    return BlockingOutput(start)
