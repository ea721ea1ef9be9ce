"""Recording and restoring a graph's state.

It is recorded with the handler, the node or the step that changed it. A resumed run starts from the
last record, so no handler or reducer runs twice.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..checkpoint.codec import Codec, Json
from ..checkpoint.delta import diff
from ..control import Overwrite
from ..errors import Path, RunError, show_path, suggest
from ..plan.class_schema import ClassSchema
from ..plan.model import Plan, PlanNode
from ..plan.pending import Update, Visit
from ..plan.read_only import is_read_only
from ..plan.schema import Change, Values
from ..runtime.context import NodeRun
from ..runtime.state import State
from ..types import ANY, Mirror, checker, explain, fields, fields_of, parse
from . import records
from .instances import beside_fields, hidden_mirror, read_instance
from .migrating import OldChanges, held_by, read_fields, read_value, stamped
from .records import INSTANCE, ROOT, Record
from .thread import Thread
from .thread_state import ThreadState


class _Holder(NamedTuple):
    """An unfinished node run that can reach the state, and so might change it in place."""

    path: Path
    under: list[str]  # its key, and those of the node runs around it
    is_handler: bool
    has_parts: bool  # some of its work is recorded before it finishes


class CheckpointedState(State):
    """A state that is recorded when it changes, in place too.

    A change in place cannot be traced to one of several running nodes. If it has to be recorded
    while one of them is unfinished, that node's rerun might repeat it. The record then names the
    node, and a resume from it is refused.
    """

    is_checkpointed = True

    def __init__(
        self, thread: Thread, node_run: NodeRun, plan: Plan, fresh: Any, begun_at: str | None
    ) -> None:
        assert node_run.run.codec
        super().__init__(fresh)
        self.thread, self.codec, self.schema = thread, node_run.run.codec, plan.schema
        self.plan = plan
        self.at, self.path = node_run.address, list(node_run.path)
        self.begun_at = begun_at  # of an attempt, whose own address is in no `begin` record
        self.where = f"the state of {show_path(node_run.path)}" if node_run.path else "state"
        self.mirror = _mirror(self.codec, self.where)
        self.folds_read_only = _folds_read_only(plan)
        self.hidden_mirror = hidden_mirror(self.codec)
        self.values: Values = {}  # of a `StateGraph`, after its last step
        self.holders: dict[tuple[str, str], _Holder] = {}  # by key and role
        self.suspects: dict[tuple[str, str], _Holder] = {}  # were holders during a change
        self.is_unchecked = False  # a holder has finished since the last `detect_changes`
        self.is_dirty = False  # finished work has changed it since the last record
        self.changes_in_place = False
        self.items_done = 0  # how many items and `Send`s have finished
        record = thread.state.states.get(self.at)
        if record and "unsettled" in record:
            raise _unsettled(record["unsettled"])
        if record:
            self._restore(record)
            self.folds = record.get("folds", 0)
        elif self.schema and self.at == ROOT and thread.state.root_state and fresh is None:
            self._restore(thread.state.root_state)  # from the thread's last run
        self.tree = self._encoded(is_intact=True)
        if self.codec.migrations.is_behind(record) if record else not self.schema:
            thread.add(self._record())
        for stored in thread.state.updates.get(self.at, ()):
            self._restore_update(stored)

    def _restore_update(self, record: Record) -> None:
        visit = record["node"][0], record["node"][1]
        if record["kind"] == "drop":
            super().drop_updates(visit, record["at"])
            return
        changes = read_value(record, self.codec, ANY)
        if self.codec.migrations.is_behind(record):
            changes = self.old_changes(record).changes(changes)
        made = Update(record["at"], record["name"], changes, record["under"], dict(record["place"]))
        super().add_update(visit, made)

    def add_update(self, visit: Visit, update: Update) -> None:
        tree = self.codec.encode(update.changes, f"the update from {update.who}")
        self.thread.add(stamped(records.update(self.at, visit, update, tree), self.codec))
        super().add_update(visit, update)

    def drop_updates(self, visit: Visit, key: str) -> None:
        if any(key in update.under for update in self.waiting(visit)):
            self.thread.add(records.dropped_updates(self.at, visit, key))
            super().drop_updates(visit, key)

    def _restore(self, record: Record) -> None:
        self.value = restore(record, self.plan, self.codec)
        if self.schema:
            self.values = self.schema.values_of(self.value)
            # What was migrated or validated just now is encoded afresh, so that this is done once.
            trees = record["value"]
            is_as_stored = self.schema.is_dict or INSTANCE in trees
            if is_as_stored and not self.codec.migrations.is_behind(record):
                for name in self.values.keys() & trees.keys():
                    self.mirror.remember(name, self.values[name], trees[name])

    def _encoded(self, *, is_intact: bool = False) -> Json:
        if self.schema:
            return self.mirror.of(self.values, is_intact=is_intact)
        parts = fields_of(self.value)
        try:
            known = {id(parts[name]): tree for name, tree in self.mirror.of(parts).items()}
        except RunError:  # Encoding the whole state below raises this with the full place.
            known = {}
        return self.codec.encode(self.value, self.where, known)

    def _record(self) -> Record:
        self.is_dirty = False
        folds = self.folds if self.schema else None
        unsettled = list(next(iter(self.suspects.values())).path) if self.suspects else []
        tree, schema = self.tree, self.schema
        if isinstance(schema, ClassSchema):
            contents = schema.constructor.contents(self.value)._replace(fields=self.values)
            tree = tree | beside_fields(schema, contents, self.hidden_mirror)
        record = records.state(self.at, self.path, tree, folds, unsettled)
        if self.begun_at:
            record["in"] = self.begun_at
        return _stamped(record, self.plan, self.codec)

    def old_changes(self, record: Record) -> OldChanges:
        """Return what migrates the record of one of this graph's nodes or routers."""
        stored = self.thread.state
        # A subgraph hands all its changes to its parent, also those that it has applied itself.
        exact = self.at != ROOT or not stored.is_applied(record, self.at)
        state = stored.state_beside(record, self.at)
        return OldChanges(self.plan, self.codec, record, state, exact=exact)

    def folded(self, folds: int, values: Values) -> None:
        self.folds, self.values = folds, values
        is_intact = self.folds_read_only and not (self.holders or self.is_unchecked)
        self.holders, self.suspects, self.is_unchecked, self.items_done = {}, {}, False, 0
        self.tree = self._encoded(is_intact=is_intact)
        self.thread.add(self._record())

    def touched(self) -> None:
        self.is_dirty = True

    def expose_to(self, node_run: NodeRun, has_parts: bool = False) -> None:
        if node_run.address != self.at and (node_run.key, node_run.role) not in self.holders:
            under = [above.key for above in node_run.lineage()]
            holder = _Holder(node_run.path, under, bool(node_run.role), has_parts)
            self.holders[node_run.key, node_run.role] = holder

    def begin(self, node_run: NodeRun, has_parts: bool = False) -> None:
        """Note that a node or a router starts. In a `StateGraph` it gets the state as its input."""
        if self.schema:
            if self.is_unchecked and not self.holders and not node_run.one_of_many:
                self.save()
            self.expose_to(node_run, has_parts)

    def finished(self, node_run: NodeRun, *, is_stream: bool) -> list[Record]:
        """Return the state records to store with the result of a node or a router."""
        mine = [(node_run.key, role) for role in ("", "pre", "post")]
        held = any(each in self.holders for each in mine)
        if node_run.one_of_many:
            # A check compares the whole state, so checks get rarer while they find no change.
            self.items_done += held
            checks = held and (self.changes_in_place or self.items_done.bit_count() == 1)
        else:
            mine += [key for key, h in self.holders.copy().items() if node_run.key in h.under]
            # The last node of a step is followed by its fold, in the same entry.
            checks = not self.schema or is_stream or len(self.holders) > 1
        if checks and not self.is_busy:
            self.detect_changes()
        else:
            self.is_unchecked |= held
        for each in mine:
            self.holders.pop(each, None)
            self.is_dirty |= self.suspects.pop(each, None) is not None
        return [self._record()] if self.is_dirty and not self.is_busy else []

    def handler_finished(self, node_run: NodeRun) -> list[Record]:
        """Return the state records to store with the result of a handler."""
        self.holders.pop((node_run.key, node_run.role), None)
        self.is_unchecked = False
        return [self._record()] if self._has_changed() or self.is_dirty else []

    def detect_changes(self) -> None:
        """Note any change in place, and who may have made it."""
        if self._has_changed():
            holders = self.holders.copy()  # Worker threads add to them.
            handlers = {each: holder for each, holder in holders.items() if holder.is_handler}
            self.suspects |= handlers or holders
            self.changes_in_place = True
            has_parts = any(holder.has_parts for holder in holders.values())
            self.is_dirty |= self.is_unchecked or has_parts or not holders
        self.is_unchecked = False

    def save(self) -> None:
        """Record what finished work has changed since the last check."""
        has_parts = any(holder.has_parts for holder in self.holders.copy().values())
        if (self.is_unchecked or has_parts) and not self.is_busy:
            self.detect_changes()
            if self.is_dirty:
                self.thread.add(self._record())

    def _has_changed(self) -> bool:
        earlier, self.tree = self.tree, self._encoded()
        return bool(diff(earlier, self.tree) != {})


def _mirror(codec: Codec, where: str) -> Mirror:
    return Mirror(lambda value, place: codec.encode(value, where + place))


def _folds_read_only(plan: Plan) -> bool:
    """Whether a step's changes are applied without any reducer or validator of the user's."""
    if not (plan.schema and plan.schema.is_dict):
        return False
    reducers = [field.reducer for field in plan.schema.fields.values() if field.reducer]
    return all(map(is_read_only, reducers))


def _unsettled(path: list[str]) -> RunError:
    problem = (
        f"the state was changed in place while {show_path(tuple(path))} ran beside other work, "
        "and running it again might repeat that change"
    )
    hint = (
        "return changes from a node, or make them in a plain handler. "
        "To go on, use threads.fork from before that step, or threads.abandon"
    )
    return RunError("STATE_MISMATCH", f"{problem}; {hint}", tuple(path))


def restore(record: Record, plan: Plan | None, codec: Codec) -> Any:
    """Decode and migrate a stored state."""
    schema = plan and plan.schema
    if bool(schema) != ("folds" in record):
        raise RunError("GRAPH_CHANGED", "this thread was made by another kind of graph")
    if isinstance(schema, ClassSchema):
        return read_instance(record, read_fields(record, schema, codec), schema, codec)
    if schema:
        return read_fields(record, schema, codec)
    return read_value(record, codec, (plan and plan.state) or ANY)


def _stamped(record: Record, plan: Plan, codec: Codec) -> Record:
    return stamped(record, codec, held_by(plan.schema.type) if plan.schema else plan.state or ANY)


def update_records(
    stored: ThreadState, root: PlanNode, codec: Codec, changes: object
) -> list[Record]:
    """Return the updated states of the root, and of the paused subgraphs that share its fields."""
    plan = root.body
    if not isinstance(plan, Plan) or plan.state is None or not stored.root_state:
        raise RunError("STATE_MISMATCH", "this graph has no state to update")
    if not isinstance(changes, Mapping):
        raise RunError("TYPE_MISMATCH", f"an update is a mapping of fields, not {changes!r:.60}")
    if not plan.schema:
        state = _assigned(restore(stored.root_state, plan, codec), plan, changes)
        return [_stamped(stored.root_state | {"value": codec.encode(state, "state")}, plan, codec)]
    changes = plan.schema.named(changes) if plan.schema.named else changes
    plan.schema.check(changes.items(), "the update", None)
    updated = []
    for record in {**stored.states, ROOT: stored.root_state}.values():
        sharing = _sharing(plan, record["path"])
        schema = sharing and sharing.schema
        if (
            sharing
            and schema
            and (record["at"] == ROOT or ("node", record["at"]) not in stored.results)
        ):
            edit = StateEdit(record, sharing, codec)
            edit.apply("the update", [each for each in changes.items() if each[0] in schema.fields])
            updated.append(edit.record())
    return updated


def replaced_fields(root: PlanNode, changes: Mapping[str, Any]) -> set[str]:
    """The fields of a `StateGraph` whose earlier value these valid changes do not build on."""
    if not (isinstance(root.body, Plan) and (schema := root.body.schema)):
        return set()
    return schema.replaced((schema.named(changes) if schema.named else changes).items())


def replacing(root: PlanNode, values: Mapping[str, Any]) -> Mapping[str, Any]:
    """The changes that give these values to their fields, whatever reducers those have."""
    if isinstance(root.body, Plan) and root.body.schema:
        return {name: Overwrite(value) for name, value in values.items()}
    return values


class StateEdit:
    """The stored state of a `StateGraph`, while it is changed outside a run."""

    def __init__(self, record: Record, plan: Plan, codec: Codec) -> None:
        assert plan.schema
        self._record, self._plan, self._codec = record, plan, codec
        self.schema, self.is_changed = plan.schema, False
        self._state = restore(record, plan, codec)
        if isinstance(self.schema, ClassSchema):
            self._state = self.schema.constructor.contents(self._state)

    @property
    def values(self) -> Values:
        values: Values = self._state.fields if isinstance(self.schema, ClassSchema) else self._state
        return values

    def apply(self, who: str, changes: list[Change]) -> None:
        """Put changes through the reducers."""
        if isinstance(self.schema, ClassSchema):
            self._state = self.schema.applied(self._state, [(who, changes)])
        else:
            self._state = self.schema.fold(self._state, [(who, changes)])
        self.is_changed = True

    def record(self) -> Record:
        codec = self._codec
        tree = {name: codec.encode(value, f"state.{name}") for name, value in self.values.items()}
        if isinstance(self.schema, ClassSchema):
            tree |= beside_fields(self.schema, self._state, hidden_mirror(codec))
        return _stamped(self._record | {"value": tree}, self._plan, codec)


def _sharing(plan: Plan, path: list[str]) -> Plan | None:
    """Return the subgraph at `path`, if it shares the root's state."""
    for name in path:
        node = plan.nodes.get(name)
        if not node or not node.parent_schema or not isinstance(node.body, Plan):
            return None
        plan = node.body
    return plan


def _assigned(state: Any, plan: Plan, changes: Mapping[str, Any]) -> Any:
    known = fields(plan.state or parse(object)) or fields(parse(type(state)))
    for key, value in changes.items():
        if known is not None and key not in known:
            hint = suggest(key, known)
            raise RunError("UNKNOWN_FIELD", f"the state has no field {key!r}; {hint}")
        if known is not None and not checker(known[key].type)(value):
            problem = f"the update gave {explain(value, known[key].type)} for the field {key!r}"
            raise RunError("TYPE_MISMATCH", f"{problem}, which takes {known[key].type}")
        if isinstance(state, dict):
            state[key] = value
        else:
            setattr(state, key, value)
    return state
