"""`threads.events`: the events of a thread's recorded runs, rebuilt from its records alone."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ..checkpoint.codec import Json
from ..checkpoint.rows import status_of
from ..errors import EdgewiseError, Path, note
from ..events import Event, NodeFailed, NodeFinished, NodeStarted, NodeStopped, Routed, StateChanged
from ..plan.class_schema import ClassSchema
from ..plan.model import Each, Plan, PlanNode
from ..plan.schema import Change, Changes, Schema, shown
from ..runtime.context import next_number
from ..runtime.pipe import join_or_list
from ..types import ANY, Type
from .instances import read_instance
from .migrating import OldChanges, read_value, stored_fields
from .records import ROOT, Record, field_trees
from .signatures import nodes_at
from .storage import Storage


@dataclass(slots=True, eq=False)
class _Started:
    """A node run that has not ended yet."""

    at: str
    path: Path
    parent: "_Started | None"
    input: Any
    number: int = field(default_factory=next_number)
    parts: "list[_Started]" = field(default_factory=list)  # all that began directly inside it


@dataclass(slots=True)
class _GraphState:
    """The state of one graph, and the outputs that its current step has yet to apply."""

    fields: Any = None
    view: Any = None
    folds: int = 0
    outputs: list[tuple[_Started, PlanNode, Any]] = field(default_factory=list)


class PastEvents:
    """Takes a thread's records in order, and lists the events that they stand for.

    The graph may have changed since. A value whose class is gone is then shown as a dict.
    """

    def __init__(self, storage: Storage) -> None:
        self.events: list[Event] = []
        self._root, self._codec = storage.node, storage.codec
        self._started: dict[str, _Started] = {}  # by address, outermost first
        self._states: dict[str, _GraphState] = {}  # by the address of their graph
        self._input: Any = None
        self._run: Record = {}
        self._last_kind = ""
        self._last_states: dict[Path, Record] = {}  # of this run, as they were stored
        # Successive states share most of their trees, so each of those is decoded only once.
        self._decoded: dict[int, tuple[Json, Any]] = {}

    def add(self, record: Record) -> None:
        kind, path = record["kind"], tuple(record.get("path", ()))
        if kind in ("run", "resume"):
            self._stop(list(self._started.values()), "cancelled")  # Its process has died.
            if kind == "run":
                earlier = self._states.get(ROOT, _GraphState())
                self._states = {ROOT: _GraphState(earlier.fields, earlier.view)}
                self._run, self._last_states = record, {}
                self._input = None if "chunks" in record else self._run_input()
            self._start(ROOT, (), None, self._input)
        elif kind == "state":
            self._change_state(record, path)
        elif ROOT not in self._started:  # These records came from `threads.update` or the like.
            return
        elif kind == "begin":
            parent = self._started.get(record.get("in", ROOT), self._started[ROOT])
            self._start(
                record["at"], path, parent, self._input_of(record, parent), record.get("item")
            )
        elif kind == "node":
            # Release 0.1 recorded only results.
            started = self._started.get(record["at"])
            self._finish(
                started or self._start(record["at"], path, self._around(path), None), record
            )
        elif kind == "failed" and (started := self._started.get(record["at"])):
            self._fail(started, *record["value"], is_final="retried" not in record)
        elif kind in ("route", "choice"):
            targets = tuple(_name_of(target) for target in record["value"])
            graph = self._named_in(record) or self._around(path)
            self.events.append(Routed(path, targets, turn=graph.number))
        elif kind == "end":
            self._end(record)
        self._last_kind = kind

    def _start(
        self, at: str, path: Path, parent: _Started | None, value: Any, item: int | None = None
    ) -> _Started:
        started = self._started[at] = _Started(at, path, parent, value)
        if parent:
            parent.parts.append(started)
        node, state = self._node(path), self._state_in(parent or started).view
        self.events.append(
            NodeStarted(
                path,
                value,
                state,
                turn=started.number,
                parent=parent.number if parent else None,
                node=node and (node.wraps or node).user_object,
                item=item,
                key=at if parent else self._run.get("seed"),
            )
        )
        return started

    def _finish(self, started: _Started, record: Record) -> None:
        node, state = self._node(started.path), self._state_in(started.parent or started)
        output = self._output(record, node, started.path) if "value" in record else state.view
        if record.get("chunks"):
            output = join_or_list(output, node.output if node else ANY)
        if node and node.accept:
            state.outputs.append((started, node, output))
        self._close(started)
        seconds = record.get("seconds", 0.0)
        values = started.path, shown(output), state.view, seconds
        self.events.append(NodeFinished(*values, turn=started.number, cached="cached" in record))

    def _fail(self, started: _Started, text: str, traceback: str = "", *, is_final: bool) -> None:
        self._close(started)
        if not is_final:
            self._started[started.at] = started
        error = EdgewiseError(text)
        if traceback:
            note(error, traceback)
        self.events.append(NodeFailed(started.path, error, turn=started.number, final=is_final))

    def _end(self, record: Record) -> None:
        root, status = self._started[ROOT], status_of(record)
        if status == "finished" and "abandoned" not in record:
            self._finish(root, record)
        elif status == "failed" and "error" in record:
            self._fail(root, record.get("text") or record["error"], is_final=True)
        else:
            self._stop(
                list(self._started.values()), "paused" if status == "paused" else "cancelled"
            )

    def _close(self, ended: _Started) -> None:
        """Forget a node run, and stop those inside it that have no end of their own."""
        inside = [ended]
        for started in inside:
            inside += [part for part in started.parts if self._started.get(part.at) is part]
            started.parts = []
        del self._started[ended.at]
        self._stop(sorted(inside[1:], key=lambda each: each.number), "cancelled")

    def _stop(self, stopped: list[_Started], reason: Literal["paused", "cancelled"]) -> None:
        for started in reversed(stopped):
            del self._started[started.at]
            self.events.append(NodeStopped(started.path, reason, turn=started.number))

    def _change_state(self, record: Record, path: Path) -> None:
        # The attempts of a graph with a retry each have an address of their own.
        graph = self._started.get(record["at"]) or self._named_in(record) or self._latest_at(path)
        state = self._states.setdefault(graph.at if graph else record["at"], _GraphState())
        schema, folds = self._schema(path), record.get("folds", 0)
        is_first, self._last_states[path] = path not in self._last_states, record
        if is_first and not path and schema and "chunks" not in self._run:
            self._migrate_input(record)
        if "folds" in record:
            state.fields = {name: self._decode(tree) for name, tree in field_trees(record).items()}
            if schema and self._codec.migrations.is_behind(record):
                with suppress(EdgewiseError):
                    state.fields = stored_fields(record, schema, self._codec, lenient=True)
            state.view = state.fields
            with suppress(Exception):  # The class may refuse what an earlier version stored.
                if isinstance(schema, ClassSchema):
                    fields = {k: v for k, v in state.fields.items() if k in schema.fields}
                    state.view = read_instance(record, fields, schema, self._codec)
        else:
            plan = self._plan(path)
            state.view = self._value(record, (plan and plan.state) or ANY)
            # What a node did to the state is recorded just after its result.
            if self._last_kind == "node" and isinstance(last := self.events[-1], NodeFinished):
                self.events[-1] = replace(last, state=state.view)
        if graph and folds > max(state.folds, 1):
            self._report_step(graph, state, schema)
        state.folds = folds

    def _report_step(self, graph: _Started, state: _GraphState, schema: Schema | None) -> None:
        own: dict[str, list[Change]] = {}
        state.outputs.sort(key=lambda each: (each[1].index, each[0].number))
        for started, node, output in state.outputs:
            with suppress(EdgewiseError):
                own[started.at] = list(node.changes_in(schema, output)) if schema else []
        state.outputs = []
        whole = shown(Changes([change for changes in own.values() for change in changes]))
        by_key = {at: shown(Changes(changes)) for at, changes in own.items()}
        self.events.append(
            StateChanged(graph.path, whole, state.view, turn=graph.number, by_key=by_key)
        )

    def _input_of(self, record: Record, parent: _Started) -> Any:
        if "item" in record:
            node, whole = self._node(parent.path), parent.input
            over = node.body.over if node and isinstance(node.body, Each) else None
            with suppress(LookupError, TypeError):  # The whole came as chunks, or is not stored.
                item = (whole[over] if over else whole)[record["item"]]
                return whole | {over: item} if over else item
        if "reads" not in record:
            node = self._node(tuple(record["path"]))
            return shown(self._value(record, node.input_spec.type if node else ANY))
        state, reads = self._state_in(parent), record["reads"]
        if reads is True:
            return state.view
        fields = state.fields or {}
        stored = self._last_states.get(parent.path)
        if (
            stored
            and self._codec.migrations.is_behind(stored)
            and (plan := self._plan(parent.path))
        ):
            names = [reads] if type(reads) is str else reads
            took = {name: self._decode(stored["value"].get(name)) for name in names}
            old = self._old_changes(plan, stored, stored)
            took = (old and old.changes(took)) or took
            return next(iter(took.values())) if type(reads) is str and len(took) == 1 else took
        return fields.get(reads) if type(reads) is str else {key: fields.get(key) for key in reads}

    def _value(self, record: Record, t: Type) -> Any:
        """Return a record's value, migrated if it can be."""
        if "value" in record and self._codec.migrations.is_behind(record):
            with suppress(EdgewiseError):
                return read_value(record, self._codec, t, lenient=True)
        return self._decode(record.get("value"))

    def _run_input(self) -> Any:
        return self._value(self._run, ANY if self._schema(()) else self._root.input_spec.type)

    def _migrate_input(self, state: Record) -> None:
        """Migrate the input of a `StateGraph`, now that its first state is known."""
        root, plan = self._started.get(ROOT), self._plan(())
        if root and plan and (old := self._old_changes(plan, self._run, state)):
            self._input = root.input = old.input(self._input)
            newest_first = reversed(range(len(self.events)))
            at = next(i for i in newest_first if self.events[i].turn == root.number)
            started = self.events[at]
            if isinstance(started, NodeStarted):
                self.events[at] = replace(started, input=root.input)

    def _output(self, record: Record, node: PlanNode | None, path: Path) -> Any:
        if not (node and node.accept):
            return self._value(record, node.output if node else ANY)
        output, plan = self._decode(record["value"]), self._plan(path[:-1])
        if plan and (old := self._old_changes(plan, record, self._last_states.get(path[:-1]))):
            with suppress(EdgewiseError):
                return (
                    old.chunks(node, output) if record.get("chunks") else old.output(node, output)
                )
        return output

    def _old_changes(self, plan: Plan, record: Record, state: Record | None) -> OldChanges | None:
        if not plan.schema or not self._codec.migrations.is_behind(record):
            return None
        return OldChanges(plan, self._codec, record, state, exact=False)

    def _state_in(self, started: _Started) -> _GraphState:
        """Return the state that the nodes inside `started` see."""
        if started.at in self._states:
            return self._states[started.at]
        node = self._node(started.path)
        shares = node and (node.options.share_state or isinstance(node.body, Each))
        return self._state_in(started.parent) if shares and started.parent else _GraphState()

    def _named_in(self, record: Record) -> _Started | None:
        return self._started.get(record["in"]) if "in" in record else None

    def _latest_at(self, path: Path) -> _Started | None:
        return next((s for s in reversed(self._started.values()) if s.path == path), None)

    def _around(self, path: Path) -> _Started:
        return (self._latest_at(path[:-1]) if len(path) > 1 else None) or self._started[ROOT]

    def _node(self, path: Path) -> PlanNode | None:
        return next(iter(nodes_at(self._root, list(path))), None)

    def _plan(self, path: Path) -> Plan | None:
        node = self._node(path)
        return node.body if node and isinstance(node.body, Plan) else None

    def _schema(self, path: Path) -> Schema | None:
        plan = self._plan(path)
        return plan.schema if plan else None

    def _decode(self, tree: Json) -> Any:
        if type(tree) is list:
            return list(map(self._decode, tree))
        if type(tree) is not dict:
            return tree
        if id(tree) not in self._decoded:
            self._decoded[id(tree)] = tree, self._codec.decode(tree, lenient=True)
        return self._decoded[id(tree)][1]


def _name_of(target: Json) -> str:
    """A recorded target is a name or a `Send`."""
    return str(target if type(target) is str else target["v"]["node"])
