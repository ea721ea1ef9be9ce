"""Recording and replaying the turns of one run."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from ..checkpoint.codec import Codec
from ..errors import RunError, show_path
from ..plan.model import Arguments, Function, Node, Plan, declared_types
from ..plan.scheduler import Job, Question
from ..plan.sources import END
from ..runtime.context import State, Turn, digest
from ..runtime.group import Halted, Unanswered
from ..runtime.inputs import value_for
from ..runtime.pipe import Pipe, join
from ..types import ANY, Type
from .answers import accepted, described
from .shapes import Shapes
from .state import KeptState
from .story import Record
from .thread import Thread

Compute = Callable[[Pipe | None], Awaitable[Any]]

_NAMES = {"node": "the output of", "body": "the output of", "task": "the result of task"}


class Journal:
    def __init__(self, thread: Thread) -> None:
        self.thread = thread
        self.story = thread.story
        self.shapes = Shapes(thread)
        self.asked: dict[str, Any] = {}  # the payloads of the questions met, by id
        self.blocked: set[str] = set()  # turns that were not run, as their questions are open
        self.passed: set[str] = set()  # functions that ran again, and turns that finished
        self.failed: dict[object, Turn] = {}  # calls inside nodes
        self.refusal: RunError | None = None
        self.unfinished = Counter[str]()  # the root's nodes
        self._stepped = 0

    def found(self, turn: Turn, kind: str) -> Record | None:
        # A task is shared by the attempts of a retry, which must not repeat it.
        return self.story.results.get((kind, turn.key if kind == "task" else turn.address))

    def recall(self, turn: Turn, kind: str) -> Any:
        record = self.found(turn, kind)
        return _codec(turn).decode(record["value"]) if record else None

    def record(self, turn: Turn, kind: str, value: Any, *, chunks: bool = False) -> None:
        """With it goes the graph's state, unless another turn's handler is in the middle of it."""
        path = turn.path
        where = f"{_NAMES.get(kind, f'the {kind} of')} {show_path(path) or 'the graph'}"
        at = turn.key if kind == "task" else turn.address
        record: Record = {"kind": kind, "at": at, "path": list(path)}
        record["value"] = _codec(turn).encode(value, where)
        if chunks:
            record["chunks"] = True
        state = turn.state
        whole = kind in ("pre", "post") or (kind == "node" and state and not state.is_busy)
        changed = state.changed() if whole and isinstance(state, KeptState) else None
        self.thread.add(record, *filter(None, [changed]))

    async def once(
        self,
        turn: Turn,
        kind: str,
        compute: Compute,
        out: Pipe | None = None,
        *,
        reads: Iterable[Pipe] = (),
        chunk: Type = ANY,
        flush: bool = True,
    ) -> Any:
        """Give the recorded result, or compute it and record it.

        The streams that it `reads` stay open until then: if this turn pauses or fails, their
        producers must not take that for the end, and record half of their chunks as the whole.
        """
        if record := self.found(turn, kind):
            return await _replayed(turn, record, out, chunk)
        held = list(reads)
        for pipe in held:
            pipe.holders += 1
        head = out.tail if out else None
        try:
            result = await compute(out)
        except BaseException:
            if out and out.closed and turn.key in self.story.waiting:
                raise Unanswered from None
            if out and out.closed and not out.holders:  # its readers have all they need
                self._finish(turn, kind, None, head, held)
            raise
        self._finish(turn, kind, result, head, held)
        if flush or out:
            await self.thread.flush()
        return result

    def _finish(self, turn: Turn, kind: str, result: Any, head: Any, held: list[Pipe]) -> None:
        self.record(turn, kind, Pipe.since(head) if head else result, chunks=bool(head))
        if kind == "node" and self.story.questions:
            self.passed.add(turn.key)
        for pipe in held:
            pipe.let_go()

    def around(self, turn: Turn, job: Job, take: Compute, reads: list[Pipe]) -> Compute:
        """The turn of a graph's node, once. Any pause before it comes now, before its stream."""
        node = job.node
        job.replayed = bool(self.found(turn, "node"))
        if not job.replayed:
            self.shapes.note(turn, job)
            if node.interrupt_before:
                self.ask(turn, None if reads else _shown(job), stop="before")
            self.admit(turn, node)

        async def perform(out: Pipe | None) -> Any:
            output = await self.once(
                turn, "node", take, out, reads=reads, chunk=node.output, flush=False
            )
            if job.replayed and node.accept and not out:
                node.accept(node, output)
            if turn.parent and not turn.parent.parent:
                self.unfinished[node.name] -= 1
            return output

        return perform

    def stop_after(self, turn: Turn, job: Job) -> None:
        try:
            self.ask(turn, job.output, stop="after")
        except Halted:
            if turn.parent and not turn.parent.parent:
                edges = (link.targets[0] for link in job.node.links if link.kind == "edge")
                self.unfinished.update(name for name in edges if name != END)
            raise

    def admit(self, turn: Turn, node: Node) -> None:
        """A function whose questions are all still open has nothing to do but ask them again."""
        if (
            isinstance(node.body, Function)
            and self.story.questions
            and not self.found(turn, "node")
        ):
            key = turn.key
            if key in self.story.waiting:
                self.blocked.add(key)
                raise Halted
            self.passed.add(key)

    def ask(self, turn: Turn, payload: Any, expect: Type | None = None, stop: str = "") -> Any:
        """The recorded answer, or a pause. A `stop` is before or after a node, and needs none."""
        number = stop or turn.next_call("ask")
        at, codec = f"{turn.key}:{number}", _codec(turn).extended([expect] if expect else [])
        if answer := self.story.answers.get(at):
            try:
                return accepted(codec, answer, expect)
            except RunError as refusal:
                self.refusal = RunError("BAD_ANSWER", refusal.args[1], turn.path)
        earlier, lineage = self.story.questions.get(at), turn.lineage()
        record = {
            "kind": "ask",
            "at": at,
            "id": earlier["id"] if earlier else digest((turn.run.seed, self.thread.id, at)),
            "path": list(turn.path),
            "order": _order(turn),
            "under": [t.key for t in lineage] if stop != "after" else [],
            "value": codec.encode(payload, f"the question of {show_path(turn.path)}"),
        }
        self.thread.add(record | ({"stop": stop} if stop else described(expect)))
        self.asked[str(record["id"])] = payload
        raise Halted

    def relay(
        self, turn: Turn, asks: list[Record], payloads: list[Any], refusal: str | None
    ) -> list[Record]:
        """The answers to another thread's questions. With none yet, ask them here, and pause."""
        answers = []
        for ask in () if refusal else asks:
            if answer := self.story.answers.get(f"{turn.key}:{ask['id']}"):
                answers.append(answer | {"at": ask["at"]})
        if answers:
            return answers
        if refusal:
            self.refusal = RunError("BAD_ANSWER", refusal, turn.path)
        for ask, payload in zip(asks, payloads, strict=True):
            here = {"at": f"{turn.key}:{ask['id']}", "path": [*turn.path, *ask["path"]]}
            here["order"] = [*_order(turn), *ask["order"]]
            self.thread.add(
                ask | here | {"under": [t.key for t in turn.lineage()], "relayed": True}
            )
            self.asked[ask["id"]] = payload
        raise Halted

    def still_open(self) -> list[str]:
        """An unanswered question lapses only if its node has run again without asking it."""
        return [
            ask["id"]
            for ask in self.story.open
            if ask["id"] in self.asked
            or not self.blocked.isdisjoint(ask["under"])
            or self.passed.isdisjoint(ask["under"])
        ]

    def state_of(self, turn: Turn, plan: Plan, state: State | None) -> State | None:
        return state and KeptState(self.thread, turn, plan, state.value)

    async def stepped(self, parent: Turn, ready: Sequence[object]) -> None:
        """Make all that has finished durable, before what is `ready` starts."""
        names = [work.node.name for work in ready if type(work) is Job and work.node.name != END]
        if not parent.parent and names:
            for name in names:
                self.unfinished[name] += 1
            if self.thread.added > self._stepped:
                self.thread.add({"kind": "step", "next": self.next})
                self._stepped = self.thread.added
        # Waiting for the answer of a plain router saves a commit on every lap.
        if not ready or not all(isinstance(w, Question) and w.link.plain for w in ready):
            await self.thread.flush()

    def enter(self, turn: Turn, node: Node, value: Any) -> None:
        """A `Runnable` is called inside a node. It is known by its input, as calls may race."""
        assert turn.parent
        turn.mark = turn.parent.next_call(node.name, value)
        while self.found(turn, "replaced"):
            turn.mark = turn.parent.next_call(node.name, value)
        # The node is trying a failed call again. Its rerun must come straight to this one.
        if failed := self.failed.pop(_call(turn), None):
            self.record(failed, "replaced", None)
        turn.run.codec = _codec(turn).extended(declared_types(node))
        if not self.found(turn, "node"):
            self.shapes.verify(turn, node)
            if isinstance(node.body, Plan):
                turn.state = self.state_of(turn, node.body, turn.state)

    def leave(self, turn: Turn) -> None:
        """That call has raised."""
        self.failed[_call(turn)] = turn

    def resumed(self) -> None:
        """What is replayed from here on is no new step."""
        self._stepped = self.thread.added

    @property
    def next(self) -> list[str]:
        return [name for name, count in self.unfinished.items() if count > 0]


def _order(turn: Turn) -> list[str]:
    return [str(t.mark).zfill(9) + str(t.visit).zfill(9) for t in turn.lineage()]


def _shown(job: Job) -> Any:
    """A node's input, for whoever decides on the pause before it. A state is shown elsewhere."""
    value = None if job.node.reads_state else value_for(job)
    return dict(value) if type(value) is Arguments else value


def _call(turn: Turn) -> object:
    return turn.parent, turn.name, str(turn.mark).rpartition("#")[0]


def _codec(turn: Turn) -> Codec:
    assert turn.run.codec
    return turn.run.codec


async def _replayed(turn: Turn, record: Record, out: Pipe | None, chunk: Type) -> Any:
    value: Any = _codec(turn).decode(record["value"])
    if not out:
        return join(value, repr(turn.name), chunk) if record.get("chunks") else value
    for piece in value if record.get("chunks") else [value]:
        await out.send(piece)
    return None
