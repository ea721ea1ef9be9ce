"""The state of an enclosing graph, as work deep inside one of its nodes reads and changes it.

A change waits with that node, and is applied with the node's own when its step ends. Until then
only later work inside the node sees it. The items of a batch or an `each` do not see each other's
changes, which are applied in the order of the items, so that nothing depends on which is quicker.
"""

import threading
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakSet

from ..errors import RunError
from ..plan.class_schema import ClassSchema
from ..plan.pending import Update, Visit, in_order
from ..plan.schema import Schema, Values, two_writers
from ..types import class_of, is_same, own_copy
from .context import Context, NodeRun
from .state import State

PRIVATE_STATES: WeakSet[type] = WeakSet()  # of graphs that the search for a state passes over
_LOCK = threading.RLock()  # Plain functions change the state from worker threads.


class EnclosingContext(Context[Any]):
    """A `Context` whose `state` is that of the nearest graph around it that has one.

    Only with `private` may that be one of the `PRIVATE_STATES`.
    """

    __slots__ = ("_given", "_private", "_seen", "_values", "_who")

    def __init__(self, node_run: NodeRun, who: str, *, private: bool = False) -> None:
        super().__init__(node_run)
        self._who, self._private = who, private
        self._seen: list[Update] | None = None  # the changes in `_values`, once it has been read

    @property
    def state(self) -> Any:
        state, below = self._find("reads ctx.state")
        state.expose_to(below[0])
        if not state.schema:
            return state.value
        with _LOCK:
            if self._seen is None:
                node, own = below[0], self._held.key
                place, waiting = _place(below), (state.base or state).waiting(_visit(node))
                # What this work has changed itself is left out, so that a rerun reads the same.
                seen = [u for u in waiting if not u.is_beside(place) and own not in u.under]
                self._values = _with_updates(state, in_order(seen))
                self._given, self._seen = _private(state, state.schema, self._values), seen
        return self._given

    def check_unchanged(self, but: Container[str] = ()) -> None:
        """Refuse a change that was made to `state` itself, which is a copy, except in `but`."""
        if self._seen is None:
            return
        schema = self._find("reads ctx.state")[0].schema
        assert schema
        now, before = schema.values_of(self._given), self._values
        for key in (key for key in before | now if key not in but):
            if key not in now or key not in before or not is_same(now[key], before[key]):
                problem = f"{self._who} changed {key!r} in ctx.state, which would be lost"
                raise RunError("STATE_MISMATCH", f"{problem}; return it as an update instead")

    def update(self, changes: Mapping[str, Any]) -> None:
        """Add changes to those of the node, and record them with the result of this work."""
        state, below = self._find("gives an update")
        node, schema, who = below[0], state.schema, self._who
        if not schema or node.call_id:
            where = "in a router" if schema else "outside a StateGraph, which has the reducers"
            hint = "run it inside a node of a StateGraph"
            raise RunError("STATE_MISMATCH", f"{who} gives an update {where}; {hint}")
        changes = dict(schema.named(changes) if schema.named else changes)
        schema.check(changes.items(), who, None)
        under = [each.key for each in below]
        new = Update(self._held.address, who, changes, under, _place(below))
        base, seen = state.base or state, None if self._seen is None else set(self._seen)
        replaced = schema.replaced(changes.items())
        with _LOCK:
            others = [u for u in base.waiting(_visit(node)) if u.at != new.at]
            for other in others:
                if other.is_beside(new.place) or (seen is not None and other not in seen):
                    for key in schema.replaced(other.changes.items()) & replaced:
                        raise two_writers(key, other.who, who)
            # A change that a reducer or a validator refuses fails here, before it is recorded.
            _with_updates(state, in_order([*others, new]))
            base.add_update(_visit(node), new)

    def withdraw(self) -> None:
        """Take back what an earlier run of this work gave, if its result was never recorded."""
        with _LOCK:
            for state, visit in _with_pending(self._node_run):
                for old in state.waiting(visit):
                    if old.at == self._held.address and old.changes:
                        state.add_update(visit, replace(old, changes={}))

    def _find(self, action: str) -> tuple[State, list[NodeRun]]:
        """Return the state, and the node runs from the node of its graph down to this one."""
        below: list[NodeRun] = []
        node_run: NodeRun | None = self._node_run
        while node_run:
            below.append(node_run)
            state = None if _is_inherited(node_run) else node_run.state
            if state and (self._private or not _is_private(state)):
                self._held.note_use_of(state)
                return state, below[::-1]
            node_run = node_run.parent
        self._held.keep_from_caches()  # Another caller may have a state.
        problem = f"{self._who} {action}, but no graph around it has a state"
        hint = "run it, or its agent, in a node of a StateGraph"
        raise RunError("STATE_MISMATCH", f"{problem}; {hint}")


def drop_updates(node_run: NodeRun) -> None:
    """Forget the changes that were made inside a failed attempt, as the next makes its own."""
    with _LOCK:
        for state, visit in _with_pending(node_run):
            state.drop_updates(visit, node_run.key)


def _with_pending(node_run: NodeRun) -> Iterator[tuple[State, Visit]]:
    """The states around a node run that have changes waiting, each with the visit that it is in."""
    for above in node_run.lineage():
        if above.state and (state := above.state.base or above.state).pending:
            yield state, _visit(above)


def _visit(node: NodeRun) -> Visit:
    return node.name, node.visit


def _is_private(state: State) -> bool:
    return bool(state.schema and class_of(state.schema.type) in PRIVATE_STATES)


def _is_inherited(node_run: NodeRun) -> bool:
    """Whether a node run only has the state of the node that it is a task or an item of."""
    parent = node_run.parent
    if not (parent and parent.state is node_run.state and parent.run.call):
        return False
    return parent.parent is not parent.run.call.parent  # The root of a call holds its own state.


def _place(below: list[NodeRun]) -> dict[str, int]:
    """The batches and `each`es that the last of these is inside, with its index in each."""
    place: dict[str, Any] = {}
    for each in below[1:]:
        assert each.parent
        if each.is_item:
            place[each.parent.key] = each.call_id
        elif each.in_batch:
            place[each.parent.key + each.in_batch[0]] = each.in_batch[1]
    return place


def _with_updates(state: State, updates: list[Update]) -> Values:
    """The fields of the state after `updates`. The last result is kept, to go on from."""
    base, schema = state.base or state, state.schema
    assert schema
    start, done, values = base.preview or (None, [], {})
    if start is not state.baseline or updates[: len(done)] != done:
        done, values = [], state.baseline
    for update in updates[len(done) :]:
        writers = [(update.who, update.changes.items())]
        if isinstance(schema, ClassSchema):
            old = schema.constructor.contents(state.value)._replace(fields=values)
            values = schema.applied(old, writers).fields
        else:
            values = schema.fold(values, writers)
    base.preview = state.baseline, updates, values
    return values


def _private(state: State, schema: Schema, values: Values) -> Any:
    """A state with these fields, and with its own copies of their lists, dicts and sets."""
    fields = {name: own_copy(value) for name, value in values.items()}
    if isinstance(schema, ClassSchema):
        contents = schema.constructor.contents(state.value)
        return schema.constructor.instance(contents._replace(fields=fields))
    return fields
