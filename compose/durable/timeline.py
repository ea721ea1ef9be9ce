"""Recording when each node begins, what it takes and how it fails, for `threads.events`."""

from time import perf_counter
from traceback import format_exception
from typing import Any

from ..checkpoint.codec import Json
from ..plan.model import Arguments
from ..runtime.context import NodeRun
from ..runtime.pipe import Stream
from . import records
from .records import ROOT, Record
from .state import CheckpointedState
from .thread import Thread

MAX_ERROR_CHARACTERS = 4000  # of an error's text, and of its traceback
_ABSENT = object()
_ENGINE = "edgewise.compose.", "anyio.", "asyncio.", "trio.", "outcome."


class Timeline:
    """A resume needs none of these records, so an input that cannot be stored is left out."""

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        self._began = perf_counter()
        self._running: dict[str, tuple[str, float]] = {}  # the address and start, by key
        self._held_back: dict[str, Record] = {}  # by key
        self._last_error: BaseException | None = None

    def begin(self, node_run: NodeRun, value: Any) -> None:
        record = records.begin(node_run, self.begun_at(node_run.parent), _input(node_run, value))
        self._running[node_run.key] = node_run.address, perf_counter()
        # Every resume enters a subgraph that waits for an answer, even if nothing in it can run.
        if node_run.key in self._thread.state.waiting:
            self._held_back[node_run.key] = record
            return
        keys = [each.key for each in node_run.lineage()] if self._held_back else []
        self._thread.add(*(self._held_back.pop(k) for k in keys if k in self._held_back), record)

    def begun_at(self, node_run: NodeRun | None) -> str:
        """Return the address in the `begin` record of a running node, at any of its attempts."""
        while node_run and node_run.key not in self._running:  # A task is no node.
            node_run = node_run.parent
        return self._running[node_run.key][0] if node_run else ROOT

    def seconds(self, node_run: NodeRun | None = None) -> float:
        """Return for how long a node that has finished ran, or else the whole run so far."""
        began = self._running.pop(node_run.key, ("", 0.0))[1] if node_run else self._began
        return round(perf_counter() - began, 5) if began else 0.0

    def fail(self, node_run: NodeRun, error: Exception, is_final: bool) -> None:
        # An error passes through every graph around its node, and needs its traceback only once.
        traceback = "" if error is self._last_error else traceback_of(error)
        self._last_error = error
        traceback = traceback[-MAX_ERROR_CHARACTERS:]
        self._thread.add(records.failed(node_run, text_of(error), traceback, is_final=is_final))


def text_of(error: BaseException) -> str:
    """Return an error's class and message, as they are stored."""
    return f"{type(error).__name__}: {error}"[:MAX_ERROR_CHARACTERS].removesuffix(": ")


def traceback_of(error: BaseException) -> str:
    """Format an error from the user's first frame on, as the engine's would fill the store."""
    first = error.__traceback__
    while first and first.tb_frame.f_globals.get("__name__", "").startswith(_ENGINE):
        first = first.tb_next
    return "".join(format_exception(type(error), error, first))


def _input(node_run: NodeRun, value: Any) -> Record:
    """Refer to an input that is recorded elsewhere, or else encode it."""
    if node_run.is_item:
        return {"item": node_run.call_id}
    if value is None or type(value) is Stream:
        return {}
    value, state = dict(value) if type(value) is Arguments else value, node_run.state
    if state and state.schema and hasattr(state, "baseline"):  # An inner call's has yet to start.
        fields = state.baseline
        if value is state.value:
            return {"reads": True}
        if type(value) is dict and all(fields.get(k, _ABSENT) is v for k, v in value.items()):
            return {"reads": list(value)}
        for name, field in fields.items():
            if field is value:
                return {"reads": name}
    assert node_run.run.codec
    trees = node_run.run.codec.encode_if_storable(value, _known_items(node_run, value))
    return node_run.run.codec.migrations.stamped({"value": trees[0]}) if trees else {}


def _known_items(node_run: NodeRun, value: Any) -> dict[int, Json]:
    """Return the trees of the state's items, if `value` is a list that may well be made of them."""
    known: dict[int, Json] = {}
    for around in node_run.lineage() if type(value) is list else ():
        state = around.state and (around.state.base or around.state)
        if isinstance(state, CheckpointedState):
            for name, items in state.values.items():
                if type(items) is list and len(items) <= 4 * len(value):
                    known.update(zip(map(id, items), state.tree[name], strict=False))
    return known
