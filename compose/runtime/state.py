"""A graph's state during a run, and the checks that no assignment to it is lost.

The state of a `StateGraph` changes only by what nodes return. They read a view of it, which is
compared with the state's values when they end. A node that runs beside others gets its own view.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from copy import copy
from typing import Any
from weakref import WeakValueDictionary

import anyio

from ..errors import RunError
from ..plan.class_schema import ClassSchema
from ..plan.model import Plan, PlanNode
from ..plan.pending import Update, Visit
from ..plan.schema import Schema, Values
from ..plan.sources import START, STATE, Outputs
from ..types import ATOMS, Mirror, copy_data, fields_of
from .loan import Loan
from .loops import Loop

_ABSENT: Any = object()
_LOCKS = WeakValueDictionary[object, anyio.Lock]()
_HELD: ContextVar[tuple[int, ...]] = ContextVar("edgewise.held_states", default=())


class State:
    """A graph's state, and the lock that keeps its handlers from overlapping."""

    __slots__ = (
        "_copy", "_lock", "_mirror", "base", "baseline", "folds", "loan", "pending", "preview",
        "schema", "value",
    )  # fmt: skip

    is_checkpointed = False
    baseline: Values  # in a `StateGraph`, the fields of `value` before any node got it

    def __init__(self, value: Any) -> None:
        self.value = value
        self.folds = 0  # how many rounds of changes `value` includes
        self.schema: Schema | None = None  # of a `StateGraph`
        self.base: State | None = None  # the state that this one is a view of
        self.loan: Loan | None = None  # of a view whose node may change an instance
        # What work inside the nodes has changed, and the fields with some of that applied.
        self.pending: dict[Visit, list[Update]] | None = None
        self.preview: tuple[Values, list[Update], Values] | None = None
        self._lock: anyio.Lock | None = None
        self._mirror: Mirror | None = None
        self._copy: tuple[Any, Any] = None, None  # the last value that was copied, and its copy

    @classmethod
    def fresh(cls, plan: Plan) -> State | None:
        return cls(plan.state_factory()) if plan.state_factory else None

    def view(self, value: Any) -> State:
        """Return a view of this state, whose `value` is one node's private copy."""
        own = State(value)
        own.schema, own.baseline, own._lock = self.schema, self.baseline, self.lock
        own.base = self.base or self
        return own

    def folded(self, folds: int, values: dict[str, Any]) -> None:
        """Note that a `StateGraph` has applied a step's changes. Only a stored state cares."""

    def waiting(self, visit: Visit) -> list[Update]:
        """The changes that were made inside that visit of a node. See `enclosing.py`."""
        return self.pending.get(visit, []) if self.pending else []

    def add_update(self, visit: Visit, update: Update) -> None:
        """Keep changes until their node's step ends. Work that runs again replaces its own."""
        self.pending = self.pending or {}
        self.pending[visit] = [*(u for u in self.waiting(visit) if u.at != update.at), update]

    def drop_updates(self, visit: Visit, key: str) -> None:
        """Forget the changes that were made inside the node run with that key."""
        if self.pending and visit in self.pending:
            self.pending[visit] = [u for u in self.pending[visit] if key not in u.under]

    def touched(self) -> None:
        """Note that a node has set a private attribute. Only a stored state cares."""

    def save(self) -> None:
        """Record any unrecorded change, because the graph has finished, paused or failed."""
        if self.base:
            self.base.save()

    def expose_to(self, node_run: Any) -> None:
        """Note that user code in `node_run` can reach the state, and may change it in place."""
        if self.base:
            self.base.expose_to(node_run)

    def copied_with(self, value: Any, *, may_reuse: bool) -> tuple[Any, Any]:
        """Return copies of `value` and of the state for an event, sharing the unchanged parts."""
        if may_reuse and self._copy[0] is self.value:
            return copy_data(value), self._copy[1]
        fields = fields_of(self.value).copy()  # A thread may be changing the original.
        parts = {name: part for name, part in fields.items() if type(part) not in ATOMS}
        known: dict[int, Any] = {}
        if parts:
            self._mirror = self._mirror or Mirror(lambda part, _: copy_data(part))
            known = {id(parts[name]): part for name, part in self._mirror.of(parts).items()}
        self._copy = self.value, copy_data(self.value, known)
        return copy_data(value, known), self._copy[1]

    @property
    def is_busy(self) -> bool:
        return self._lock is not None and self._lock.locked()

    @property
    def lock(self) -> anyio.Lock:
        if self._lock is None:
            self._lock = anyio.Lock(fast_acquire=True)
        return self._lock


@asynccontextmanager
async def exclusive(value: object) -> AsyncIterator[None]:
    """Keep out the handlers of other runs on this event loop that have the same state object."""
    held = _HELD.get()
    # A handler may pass its state to a run that it awaits, and that run needs a lock of its own.
    key = Loop().native, id(value), held.count(id(value))
    async with _LOCKS.setdefault(key, anyio.Lock(fast_acquire=True)):
        token = _HELD.set((*held, id(value)))
        try:
            yield
        finally:
            _HELD.reset(token)


def own_view(state: State, outputs: Outputs) -> tuple[State, Outputs]:
    """Give a node a shallow copy of the state, both as `ctx.state` and as its input."""
    own = state.view(state.value.copy() if type(state.value) is dict else copy(state.value))
    if outputs.get(START) is state.value:
        outputs = {**outputs, START: own.value}
    return own, outputs


def lend(own: State, outputs: Outputs, node: PlanNode) -> Outputs:
    """Prepare a node's own view, or the instance that was sent to it, for being changed."""
    schema, got = own.schema, outputs.get(START)
    assert isinstance(schema, ClassSchema)
    if got is not own.value and schema.is_whole(got):
        outputs = {**outputs, START: (got := copy(got))}
    is_whole = schema.is_whole(got)
    copies = is_whole and node.may_give_state and node.input is STATE
    own.loan = Loan(schema, got if is_whole else own.value, copies=copies)
    if own.loan.instance is own.value:
        own.baseline = own.loan.before
    return outputs


def take_back(own: State, node: PlanNode, outputs: list[Any]) -> None:
    """End the loan to a node that has finished with this output, or these chunks."""
    assert own.loan and own.base and own.schema
    returned = dict(change for output in outputs for change in node.changes_in(own.schema, output))
    if own.loan.give_back(own.base.value, returned):
        own.base.touched()


def is_altered(state: State) -> bool:
    """Test quickly whether a field may have been assigned to or deleted."""
    view = state.value
    if type(view) is not dict:
        assert state.schema
        view = state.schema.values_of(view)
    try:
        return bool(view != state.baseline)  # This compares the values by identity first.
    except Exception:  # An array's `==` gives no truth value.
        return True


def check_node(state: State, node: PlanNode, outputs: list[Any]) -> None:
    """Refuse what a node assigned or deleted, unless its output or chunks carry that field."""
    assert state.schema
    for key in _altered(state):
        if key not in state.schema.values_of(state.value):
            raise _lost(state, node.label, key, "to clear the field, return an empty value for it")
        if not any(_carries(state, node, output, key) for output in outputs):
            hint = f"return the change instead, as in return {{{key!r}: ...}}"
            if node.options.into:
                hint = f"with into=, it changes only {node.options.into!r}; remove that and {hint}"
            raise _lost(state, node.label, key, hint)


def check_router(state: State) -> None:
    """Refuse whatever a router assigned or deleted."""
    for key in _altered(state):
        hint = f"change it in a node, with return Command(update={{{key!r}: ...}}, goto=...)"
        raise _lost(state, "a router", key, hint)


@contextmanager
def undone_on_failure(state: State | None) -> Iterator[None]:
    """Take back the assignments of a failed attempt, which are not those of the next one."""
    assert state and state.schema
    view, before = state.value, state.schema.values_of(state.value)
    try:
        yield
    except BaseException:
        if state.schema.is_dict:
            view.clear()
            view.update(before)
        else:
            for key, value in before.items():
                if getattr(view, key, _ABSENT) is not value:
                    object.__setattr__(view, key, value)
        if state.loan:
            state.loan.reset()
        raise


def _altered(state: State) -> list[str]:
    assert state.schema
    view, old = state.schema.values_of(state.value), state.baseline
    return [k for k in old | view if not is_equal(view.get(k, _ABSENT), old.get(k, _ABSENT))]


def is_equal(one: Any, other: Any) -> bool:
    """Compare two values, counting those whose `==` raises, such as arrays, as different."""
    try:
        return one is other or bool(one == other)
    except Exception:
        return False


def _carries(state: State, node: PlanNode, output: Any, key: str) -> bool:
    assert state.schema
    return output is state.value or key in dict(node.changes_in(state.schema, output))


def _lost(state: State, who: str, key: str, hint: str) -> RunError:
    assert state.schema
    verb = "assigned to" if key in state.schema.values_of(state.value) else "deleted"
    field = f"state[{key!r}]" if state.schema.is_dict else f"state.{key}"
    return RunError("STATE_MISMATCH", f"{who} {verb} {field}, which would be lost; {hint}")
