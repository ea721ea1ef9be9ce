"""`Journal`, the `Recorder` of a stored run. It replays recorded results and records new ones."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from ..checkpoint.codec import Codec
from ..checkpoint.fingerprints import fingerprint
from ..errors import RunError, show_path
from ..events import Event
from ..plan.model import Arguments, Function, Plan, PlanNode, declared_types, keeps_state
from ..plan.scheduler import Job, RouteJob
from ..plan.schema import shown
from ..plan.sources import END
from ..runtime.context import NodeRun
from ..runtime.group import Paused, PausedUnread
from ..runtime.inputs import pipes_of, value_for
from ..runtime.pipe import Pipe, join
from ..runtime.recorder import CallSite, Compute
from ..runtime.state import State
from ..types import ANY, Type, codec_of, overwrite
from . import records
from .calls import StoredCalls
from .events import InnerEvents
from .interrupts import Interrupts
from .migrating import declared_migrations, read_value, stamped
from .records import Record
from .signatures import NodeSignatures
from .state import CheckpointedState
from .streams import EncodedChunks, InnerStreams, StreamChanged, continue_after
from .thread import Thread
from .timeline import Timeline

_NAMES = {"node": "the output of", "body": "the output of", "task": "the result of task"}
_HANDLERS = "pre", "post"
_WITH_EVENTS = "node", "route", "choice", "changed"  # A node that listens gets theirs on a rerun.


class Journal:
    """Implements `runtime.recorder.Recorder`, which documents the methods, on a thread's log."""

    def __init__(self, thread: Thread) -> None:
        self.thread = thread
        self.signatures = NodeSignatures(thread)
        self.calls = StoredCalls(thread)
        self.streams = InnerStreams()
        self.events = InnerEvents()
        self.timeline = Timeline(thread)
        self.interrupts = Interrupts(thread, self.streams)
        self.unfinished = Counter[str]()  # the started nodes of the root graph, by name
        self.replaces_inner_stores = False  # If so, an inner call may have its own checkpointer.
        self.note: Callable[[NodeRun, Event], None] = self.events.note
        self.flush, self.flush_blocking = thread.flush, thread.write
        self.interrupt = self.interrupts.answer_to
        self.note_failure = self.timeline.fail
        self._stepped = 0  # what `thread.added` was at the last `step` record

    def is_own_failure(self, error: BaseException) -> bool:
        return error is self.thread.failure

    def note_start(self, node_run: NodeRun, value: Any) -> None:
        self.timeline.begin(node_run, value)
        self._stepped += 1  # A subgraph begins again on a resume, and that is no new step.

    def _found(self, node_run: NodeRun, kind: str) -> Record | None:
        return self.thread.state.results.get((kind, records.address(node_run, kind)))

    def recall(self, node_run: NodeRun, kind: str, of: Type = ANY) -> list[Any]:
        if not (record := self._found(node_run, kind)):
            return []
        if node_run.run.listeners and kind in _WITH_EVENTS:
            events = self._found(node_run, f"{kind} events")
            self.events.replay(node_run, events["value"] if events else None)
        codec, state = _codec(node_run), _checkpointed(node_run.state)
        value, node = read_value(record, codec, of), _writer(node_run, kind)
        if state and state.schema and codec.migrations.is_behind(record):
            if kind == "route":
                value = state.old_changes(record).targets(value)
            elif node and "chunks" in record:
                value = state.old_changes(record).chunks(node, value)
            elif node:
                value = state.old_changes(record).output(node, value)
        return [value]

    def record(
        self,
        node_run: NodeRun,
        kind: str,
        value: Any,
        of: Type = ANY,
        encoded: EncodedChunks | None = None,
    ) -> None:
        """Record a value, or else the chunks in `encoded`, with any change to the graph's state."""
        where = f"{_NAMES.get(kind, f'the {kind} of')} {show_path(node_run.path)}"
        tree = encoded.tree(where) if encoded else _codec(node_run).encode(value, where)
        result = records.result(node_run, kind, tree, chunks=encoded is not None)
        made = [stamped(result, _codec(node_run), of)]
        if kind == "node":
            made[0]["seconds"] = self.timeline.seconds(node_run)
            if node_run.cached:
                made[0]["cached"] = True
        elif kind in ("route", "choice") and (graph := self.timeline.begun_at(node_run.parent)):
            made[0]["in"] = graph
        if node_run.run.listeners and kind in _WITH_EVENTS:
            made.append(records.result(node_run, f"{kind} events", self.events.take(node_run)))
        if state := _checkpointed(node_run.state):
            if kind in _HANDLERS:
                made += state.handler_finished(node_run)
            elif kind in ("node", "body", "route"):
                made += state.finished(node_run, is_stream=encoded is not None)
        self.thread.add(*made)
        # Neither is a new step: the replay of an older log adds choices, and the other is a note.
        if kind in ("choice", "caching"):
            self._stepped += 1

    async def once(
        self,
        node_run: NodeRun,
        kind: str,
        compute: Compute,
        out: Pipe | None = None,
        flush: bool = True,
        of: Type = ANY,
        reads: Sequence[Pipe] = (),
        chunk: Type = ANY,
    ) -> Any:
        """Return the recorded result, or else compute it and record it.

        The streams in `reads` are held open until then. Otherwise, if this paused or failed, their
        producers would be closed and would record half of their chunks as the whole.
        """
        if record := self._found(node_run, kind):
            [value] = self.recall(node_run, kind, of)
            if not out:
                return join(value, repr(node_run.name), chunk) if "chunks" in record else value
            for piece in value if "chunks" in record else [value]:
                await out.send(piece)
            return None
        if state := _checkpointed(node_run.state):
            if kind == "route" and not node_run.is_read_only:
                state.begin(node_run)
            elif kind in _HANDLERS and state.holders:
                state.detect_changes()  # An earlier change must not pass for the handler's.
        for pipe in reads:
            pipe.hold()
        encoded = EncodedChunks(_codec(node_run), out) if out else None
        is_call = node_run is node_run.run.call
        try:
            if out and encoded and is_call and node_run.parent and kind == "node":
                result = await self._inner_stream(node_run, compute, out, encoded)
            else:
                result = await compute(out)
        except BaseException:
            if out and out.closed and node_run.key in self.thread.state.waiting:
                raise PausedUnread from None
            # Its readers have all they need, and are recorded. The reader of a call may yet fail.
            if out and out.closed and not out.holders and not is_call:
                self._finish(node_run, kind, None, of, encoded, reads)
            raise
        self._finish(node_run, kind, result, of, encoded, reads)
        if flush and not (is_call and node_run.parent and node_run.parent.commits_calls):
            await self.flush()
        return result

    async def _inner_stream(
        self, call: NodeRun, compute: Compute, out: Pipe, encoded: EncodedChunks
    ) -> Any:
        """Run a stream that a node reads, replaying first what it had read before a pause."""
        self.streams.add(call, out, encoded)
        start = self._found(call, "start")
        try:
            if start and start["value"] is not None:
                await continue_after(start["value"], call, _codec(call), out, compute)
            else:
                await compute(out)
        except Exception as error:  # After a pause or a cancellation, the stream stays listed.
            self.streams.remove(call)
            if isinstance(error, StreamChanged):
                self.thread.add(records.result(call, "start", None))
            raise
        self.streams.remove(call)

    def _finish(
        self,
        node_run: NodeRun,
        kind: str,
        result: Any,
        of: Type,
        encoded: EncodedChunks | None,
        held: Iterable[Pipe],
    ) -> None:
        self.record(node_run, kind, result, of, encoded)
        if kind == "node":
            self.streams.forget(node_run)
            self.interrupts.finished(node_run)
        for pipe in held:
            pipe.release()

    def node_once(
        self, node_run: NodeRun, node: PlanNode, compute: Compute, job: Job | None = None
    ) -> Compute:
        is_recorded, reads = bool(self._found(node_run, "node")), pipes_of(job) if job else []
        if job and not is_recorded:
            self.signatures.note(node_run, job)
        is_marked = job and node.options.interrupt_before
        if not is_recorded and (is_marked or self.interrupts.is_breakpoint(node_run, node)):
            self.interrupts.pause_at(node_run, "before", _shown(job) if job and not reads else None)
        if not is_recorded and isinstance(node.body, Function):
            self.interrupts.admit(node_run)
        of = ANY if node.accept else node.output  # Changes are checked against the state.
        once = partial(self.once, node_run, "node", compute, of=of, chunk=node.output)
        if not job:
            return once
        job.replayed = is_recorded
        if not is_recorded and (state := _checkpointed(node_run.state)):
            state.begin(node_run, has_parts=not isinstance(node.body, Function))

        async def run(out: Pipe | None) -> Any:
            # Readers act on the end of a stream, except in a `StateGraph`, where a step comes next.
            output = await once(out, reads=reads, flush=bool(out and not node.accept))
            if is_recorded and node.accept and not out:
                node.accept(node, output)
            if node_run.parent and not node_run.parent.parent:
                self.unfinished[node.name] -= 1
            return output

        return run

    def interrupt_after(self, node_run: NodeRun, job: Job) -> None:
        try:
            self.interrupts.pause_at(node_run, "after", shown(job.output))
        except Paused:
            if node_run.parent and not node_run.parent.parent:
                edges = (link.targets[0] for link in job.node.links if link.kind == "edge")
                self.unfinished.update(name for name in edges if name != END)
            raise

    def graph_state(self, node_run: NodeRun, plan: Plan, fresh: State | None) -> State | None:
        begun_at = self.timeline.begun_at(node_run) if node_run.attempt_id else None
        return fresh and CheckpointedState(self.thread, node_run, plan, fresh.value, begun_at)

    async def step(self, graph: NodeRun, ready: Sequence[object]) -> None:
        names = [work.node.name for work in ready if type(work) is Job and work.node.name != END]
        if not graph.parent and names:
            self.unfinished.update(names)
            if self.thread.added > self._stepped:
                self.thread.add(records.step(self.next))
                self._stepped = self.thread.added
        # Waiting for the choice of a plain router saves a commit on every pass through a loop.
        if not ready or not all(isinstance(w, RouteJob) and w.link.is_direct for w in ready):
            await self.flush()

    def enter_call(self, node_run: NodeRun, node: PlanNode, site: CallSite, state: object) -> None:
        self._refuse_own_store(node)
        self.thread.merge_metadata(node_run.run.metadata)
        self.calls.identify(node_run, site)
        while self._found(node_run, "replaced"):
            self.calls.pass_over(node_run)
            self.calls.identify(node_run, site)
        # The node is trying a failed call again. Its rerun must come straight to this one.
        if failed := self.calls.take_failed(node_run):
            self.record(failed, "replaced", None)
        node_run.run.codec = _codec(node_run).extended(
            declared_types(node), declared_migrations(node)
        )
        is_finished = self._found(node_run, "node")
        if not is_finished:
            self.signatures.verify(node_run, node)
        if isinstance(node.body, Plan) and (not is_finished or state is not None):
            node_run.state = stored = self.graph_state(node_run, node.body, node_run.state)
            if stored and state is not None and stored.value is not state and not node.body.schema:
                # The caller reads the object that it passed, so it must have the changes.
                overwrite(state, stored.value)
                if codec_of(type(state)) and fingerprint(state) != fingerprint(stored.value):
                    problem = f"the state= of {node.name!r} cannot be given its stored content"
                    raise RunError("STATE_MISMATCH", f"{problem}; keep it in a dataclass's field")
                stored.value = state

    def _refuse_own_store(self, node: PlanNode) -> None:
        own = None if self.replaces_inner_stores else node.options.checkpointer
        if own is not None and (own is not self.thread.store or keeps_state(node)):
            problem = "has its own checkpointer, which a call inside a stored run ignores"
            hint = "pass thread_id= to give the call its own thread, or compile it without one"
            raise RunError("BAD_OPTION", f"{node.name!r} {problem}; {hint}")

    def resumed(self) -> None:
        """Note that what is replayed from here on is no new step."""
        self._stepped = self.thread.added

    @property
    def next(self) -> list[str]:
        """The root's nodes that have yet to finish."""
        return [name for name, count in self.unfinished.items() if count > 0]


def _checkpointed(state: State | None) -> CheckpointedState | None:
    state = state and (state.base or state)
    return state if isinstance(state, CheckpointedState) else None


def _writer(node_run: NodeRun, kind: str) -> PlanNode | None:
    """Return the node of a `StateGraph` whose output a record of this kind is."""
    state, parent = _checkpointed(node_run.state), node_run.parent
    is_node = kind == "node" and node_run is not node_run.run.call and not node_run.is_item
    if not (is_node and state and state.schema and parent and list(parent.path) == state.path):
        return None
    return state.plan.nodes.get(node_run.name)


def _shown(job: Job) -> Any:
    """Return the payload of a pause before a node: its input, unless that is the state."""
    value = None if job.node.reads_state else value_for(job)
    return dict(value) if type(value) is Arguments else value


def _codec(node_run: NodeRun) -> Codec:
    assert node_run.run.codec
    return node_run.run.codec
