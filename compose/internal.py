"""What the other edgewise packages may use beyond the public names. It is not for users.

`__all__` lists the shared plumbing, and the functions below are operations on compose's objects.
They import `durable` and the stores on use, so that importing this module stays quick.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from .app import Runnable
from .builders.base import Compilable, runnable
from .builders.wired import Wired
from .compile.lower.functions import only
from .compile.lower.graphs import Builder
from .compile.replacing import Replacements
from .control import NO_ANSWER, ParsedJson
from .describe import written_by_user
from .errors import RunError
from .events import Emitted, Hook
from .files import local_path, make_folder, open_private
from .forks import PerProcess
from .plan.keepers import KEEPERS, Keeper, Leftovers
from .plan.model import Call, NodeOptions, Plan, PlanNode, declared_types, every_node
from .plan.read_only import read_only
from .runtime.context import CURRENT, Context
from .runtime.enclosing import PRIVATE_STATES, EnclosingContext
from .runtime.entry import Entry
from .runtime.group import map_limited
from .runtime.intercepting import Intercepted, Interceptor, Proceed, timeout_stopped
from .runtime.loops import Loop
from .runtime.progress import progress_bar
from .settings import MAX_NATIVE, check_count, check_limit, check_number, check_seconds
from .sqlite import Database, waiting
from .types import annotation, fields, parse
from .types.copying import copy_data
from .types.deferred import lenient_signature
from .types.json_values import validate_json
from .types.mocks import as_function, is_mock
from .waiting import Locked, retry, retry_blocking
from .wrapping import Caller, Wrapped, Wrapper

if TYPE_CHECKING:
    from .checkpoint import Checkpointer
    from .durable.bookings import Bookings
    from .durable.journal import Journal
    from .durable.remote import CallerStorage, Queue, WorkerStorage
    from .durable.snapshot import Snapshot
    from .durable.storage import Storage
    from .durable.work import Work as Work
    from .runtime.output import Output

__all__ = [
    "MAX_NATIVE",
    "NO_ANSWER",
    "Caller",
    "Compilable",
    "Database",
    "EnclosingContext",
    "Intercepted",
    "Interceptor",
    "Leftovers",
    "Locked",
    "Loop",
    "ParsedJson",
    "PerProcess",
    "Proceed",
    "Replacements",
    "Wrapped",
    "Wrapper",
    "as_function",
    "check_count",
    "check_limit",
    "check_number",
    "check_seconds",
    "copy_data",
    "is_mock",
    "lenient_signature",
    "local_path",
    "make_folder",
    "map_limited",
    "open_private",
    "progress_bar",
    "read_only",
    "retry",
    "retry_blocking",
    "timeout_stopped",
    "validate_json",
    "waiting",
    "written_by_user",
]


def set_source(builder: Wired[Any, Any], file: str, location: str) -> None:
    """Say that a graph was read from `location`, in the graph file whose stem is `file`."""
    builder._file = file
    builder._record.location = builder._site.location = location


def narrow_input(builder: Wired[Any, Any], annotation: object) -> None:
    """Have a `StateGraph` with `into` take only some of the changes that its field does."""
    builder._record.into_type = parse(annotation)


def remake_with(builder: Wired[Any, Any], remake: Callable[[Replacements], Builder]) -> None:
    """Have `compile(replace=)` build this graph anew, as its nodes share the user's parts."""
    builder._record.remake = remake


@contextmanager
def added_at(builder: Wired[Any, Any], location: str) -> Iterator[None]:
    """Give `location` to the nodes and links that the block adds, in place of a Python line."""
    record = builder._record
    nodes, links = len(record.nodes), len(record.links)
    yield
    for node in record.nodes[nodes:]:
        node.site.location = location
    for link in record.links[links:]:
        link.site.location = location


def emit_to(ctx: Context, kind: type[Hook], value: object) -> None:
    """Like `ctx.emit`, but only hooks of the class `kind` hear of it, and nothing stores it."""
    node_run = ctx._node_run
    for hook in dict.fromkeys(hook for hook in node_run.run.hooks if isinstance(hook, kind)):
        hook(Emitted(node_run.path, value, turn=node_run.reported_number or 0))


def chunks_made(stream: Output[Any]) -> int:
    """Return how many chunks a stream has been given so far, whether or not they were read."""
    return stream._reader.pipe.written if stream._reader else 0


def error_texts(error: BaseException) -> tuple[str, str]:
    """Return an error's class and message, and its traceback from the user's first frame on."""
    from .durable.timeline import text_of, traceback_of

    return text_of(error), traceback_of(error)


def current_context() -> Context | None:
    """Return the context of the node in which this code runs, if any."""
    return Context(node_run) if (node_run := CURRENT.get()) else None


def enclosing(ctx: Context, who: str) -> EnclosingContext:
    """Return `ctx` with the state of the nearest graph around it. `who` names it in errors."""
    return EnclosingContext(ctx._node_run, who)


def update_state(ctx: Context, changes: Mapping[str, Any]) -> None:
    """Change the state of this node's own `StateGraph`, beside what the node returns."""
    node_run = ctx._node_run
    EnclosingContext(node_run, repr(node_run.name), private=True).update(changes)


def keep_private(state: type) -> None:
    """Have `enclosing` look past the graphs whose state is of this class."""
    PRIVATE_STATES.add(state)


def is_private(state: type | None) -> bool:
    """Whether this class was given to `keep_private`."""
    return state in PRIVATE_STATES


def keep_unfinished(item: type, keeper: Keeper) -> None:
    """Have `keeper` say what a reduced list of `item`s keeps of a run that did not finish."""
    KEEPERS[item] = keeper


def withhold_parts(ctx: Context) -> None:
    """Tell keepers that this node may change what its inner calls give, before it passes it on."""
    if recorder := ctx._node_run.run.recorder:
        recorder.record(ctx._node_run, "withheld", None)


def commit_with_node(ctx: Context) -> None:
    """Let this node's next inner call be stored with the node's own result, which saves a commit.

    After that call, the node must return without waiting and without running a user's code.
    """
    node_run = ctx._node_run
    node_run.commits_calls = not node_run.run.hooks  # A listener could keep the result waiting.


def questions_of(ctx: Context) -> list[object]:
    """Return the payloads with which this node run has paused, before it ran again."""
    node_run, found = ctx._node_run, list[object]()
    journal, codec = cast("Journal | None", node_run.run.recorder), node_run.run.codec
    asked = journal.thread.state.interrupts if journal else {}
    while codec and (record := asked.get(f"{node_run.key}:#{len(found) + 1}")):
        found.append(codec.decode(record["value"], lenient=True))
    return found


def bookings_of(ctx: Context, kind: str, depth: int) -> Bookings:
    """Return what the nodes of the `depth` graphs around this one have booked as `kind`."""
    from .durable.bookings import Bookings

    return Bookings(ctx._node_run, kind, depth)


def change_types(app: Runnable[Any, Any]) -> dict[str, Any]:
    """Return what `Resume(update=...)` takes for each field of the state, as annotations."""
    plan = _root_body(app)
    if isinstance(plan, Plan) and plan.schema:
        return {name: annotation(field.change) for name, field in plan.schema.fields.items()}
    return state_types(app)


def state_types(app: Runnable[Any, Any]) -> dict[str, Any]:
    """Return what each declared field of the state holds, as annotations."""
    plan = _root_body(app)
    if not isinstance(plan, Plan) or plan.state is None:
        return {}
    declared = plan.schema.fields if plan.schema else fields(plan.state) or {}
    return {name: annotation(field.type) for name, field in declared.items()}


async def revision_of(app: Runnable[Any, Any], thread_id: str) -> tuple[str, str]:
    """Return a thread's status, and a text that changes whenever it does. Nothing is decoded."""
    stored, status = await app.threads._latest(thread_id)
    seed, count = stored.position
    return status, f"{seed}-{count}-{status}"


async def fork_with_state(
    app: Runnable[Any, Any],
    at: Snapshot,
    to: str,
    values: Mapping[str, Any],
    check: Callable[[Any], None],
    metadata: Mapping[str, Any],
) -> None:
    """Fork a thread with these fields of its state replaced, past their reducers.

    `check` gets the changed state, as the fork gives it. If anything raises, nothing is stored.
    """
    await app.threads._fork_with_state(at, to, values, check, metadata)


def reduced_inputs(app: Runnable[Any, Any]) -> list[str]:
    """Return the fields of a `StateGraph`'s state to which a reducer adds the run's input."""
    plan = _root_body(app)
    if not isinstance(plan, Plan) or not plan.schema:
        return []
    reduced = [name for name, field in plan.schema.fields.items() if field.reducer]
    return [name for name in reduced if plan.into in (None, name)]


def check_options(app: Runnable[Any, Any], options: Iterable[object]) -> None:
    """Raise what a call of `app` would for these options and their paths. Nothing is run."""
    Entry(app._node, app._storage, options=options)


def parts_of(app: Runnable[Any, Any]) -> list[object]:
    """Return the function or component of each node, at every depth."""
    return [node.user_object for _, node in every_node(app._node)]


def has_store(app: Runnable[Any, Any]) -> bool:
    """Whether `app` has a checkpointer."""
    return app._storage is not None


def has_lasting_store(app: Runnable[Any, Any]) -> bool:
    """Whether `app` has a checkpointer that another process can read."""
    from .checkpoint import MemoryCheckpointer

    return app._storage is not None and not isinstance(app._storage.store, MemoryCheckpointer)


def record_in_memory(graph: object, types: Iterable[object]) -> Runnable[Any, Any]:
    """Compile `graph` so that its runs are recorded in memory, for `keep_recording`."""
    from .checkpoint import MemoryCheckpointer
    from .durable.recording import Recording

    app = runnable(graph, checkpointer=(store := MemoryCheckpointer()), types=types)
    app._storage = Recording(store, app._node)
    return app


def with_store(graph: object, store: Checkpointer, types: Iterable[object]) -> Runnable[Any, Any]:
    """Compile `graph` with `store`, so that it can also resume what `keep_recording` put there."""
    from .durable.recording import KeptStorage

    app = runnable(graph, checkpointer=store, types=types)
    app._storage = KeptStorage(store, app._node)
    return app


def keep_recording(app: Runnable[Any, Any], open_stored: Callable[[], Runnable[Any, Any]]) -> None:
    """Copy the runs of a graph from `record_in_memory` to the store of `open_stored()`.

    If a run met a value that cannot be stored, this raises that error and opens nothing.
    """
    from .durable.recording import Recording

    recording = app._storage
    assert isinstance(recording, Recording)
    if recording.refusal:
        raise recording.refusal
    target = open_stored()._storage
    assert target
    recording.copy_to(target.store)


def call_remotely(app: Runnable[Any, Any], queue: Queue, name: str) -> Runnable[Any, Any]:
    """Return a `Runnable` of `app`'s types, which submits each run to `queue` and waits for it."""
    from .durable.remote import CallerStorage

    storage = CallerStorage(_shared_storage(app), queue)
    made = Runnable[Any, Any](_Remote(storage), name=name)
    made._storage = storage
    return made


def serve_remotely(app: Runnable[Any, Any], options: Sequence[object]) -> WorkerStorage:
    """Return the worker's side of `call_remotely`, which has `fingerprint` and `continue_run`."""
    from .durable.remote import WorkerStorage

    return WorkerStorage(_shared_storage(app), options)


def _shared_storage(app: object) -> Storage:
    if not isinstance(app, Runnable):
        problem = f"the fleet takes a compiled graph, not a {type(app).__name__}"
        raise RunError("BAD_OPTION", f"{problem}; call compile(checkpointer=...) first")
    if not app._storage or not has_lasting_store(app):
        problem = f"{app.name!r} has no store that callers and workers can share"
        hint = "compile it with checkpointer=PostgresCheckpointer(dsn)"
        raise RunError("BAD_OPTION", f"{problem}; {hint}")
    return app._storage


class _Remote(Builder):
    """Lowers to one function that takes and gives what the served graph does."""

    def __init__(self, storage: CallerStorage) -> None:
        self.storage = storage

    def _lower(self, lowering: object, name: str, *_: object, **__: object) -> PlanNode:
        served = self.storage.node
        takes = served.input_spec
        if takes.how == "parameters":  # They are stored as a mapping, which the worker binds.
            takes = replace(takes, how="dict")
        elif takes.how == "whole":
            takes = replace(takes, parameters={})
        invoke = self.storage.invoke
        call = Call(
            invoke, "coroutine", takes, served.output, value_name="value", context_name="ctx"
        )
        body = replace(only(call), remote_storage=self.storage)
        migrate = tuple(self.storage.codec.migrations.steps.items())
        options = NodeOptions(types=tuple(declared_types(served)), migrate=migrate)
        return PlanNode(name, body, options=options)


def _root_body(app: Runnable[Any, Any]) -> object:
    return (app._storage.node if app._storage else app._node).body
