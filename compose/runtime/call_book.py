"""Matches the tasks and inner calls of a node that runs again to those that it made before.

A call is identified by its name and a digest of its arguments, so the order of calls may change.
Two calls that differ in a way that no digest shows are "twins". Where a wrong match could swap two
results or repeat a side effect, the call is refused.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..checkpoint.fingerprints import Sketch
from ..errors import RunError, with_article
from ..types import ANY, Type, copy_data
from .context import NodeRun
from .recorder import CallSite
from .state import is_equal

Digests = tuple[str, str]  # the digests of a call's arguments and of its settings


@dataclass(slots=True, eq=False)
class KnownCall:
    """A call that was begun, in this run of its node or an earlier one."""

    name: str
    call_id: str
    key: str
    group: Digests
    callee: str
    is_task: bool
    attempt: str  # the address of the attempt that last made it
    under: list[str]  # the keys of the calls that it was made in
    in_fallback: bool = False
    is_concurrent: bool = False  # it came from another task or thread than the node's first call
    is_twin: bool = False  # it differs from another of its group in a way that no digest shows
    objects: list[object] | None = None  # its arguments without a digest, if made in this process
    position: int = 0  # of its record in the log


@dataclass(slots=True)
class _Occurrence:
    """One occurrence of a `KnownCall` in the current run of its node."""

    site: CallSite
    node_run: NodeRun
    call: KnownCall
    objects: list[object]


@dataclass(slots=True)
class Tally:
    """The calls of one name in one run of a node, set against those of its earlier runs."""

    caller: object  # the task or thread that made the first
    known: dict[str, KnownCall]  # by call id; this outlives the run of the node
    # `earlier` has the calls of the earlier runs, and `free` those that are not matched yet.
    earlier: dict[Digests, list[KnownCall]] = field(default_factory=lambda: defaultdict(list))
    free: dict[Digests, list[KnownCall]] = field(default_factory=lambda: defaultdict(list))
    owed: dict[str, KnownCall] = field(default_factory=dict)  # had effects, so must come again
    first: dict[Digests, dict[str, _Occurrence]] = field(default_factory=dict)  # then by callee
    twins: set[tuple[Digests, str]] = field(default_factory=set)
    borrowed: set[tuple[Digests, str]] = field(default_factory=set)  # matched to another callee
    settled: set[Digests] = field(default_factory=set)  # whose order is known not to matter
    counts: Counter[str] = field(default_factory=Counter)
    was_cut_short: bool = False  # concurrent calls were under way when the node last stopped
    doubted: bool = False  # a new call was allowed for that reason

    def take(self, call: KnownCall) -> None:
        """Note that a free call is matched. No empty group stays, so that none is searched."""
        self.free[call.group].remove(call)
        if not self.free[call.group]:
            del self.free[call.group]


class CallBook:
    """Remembers the calls made under a `retry`. A stored run also keeps them in its log."""

    def __init__(self, *, matches_runnables: bool = True) -> None:
        self.matches_runnables = matches_runnables  # If not, inner calls are only counted.
        self.results: dict[str, Any] = {}
        self._scopes: dict[tuple[str, str, str], dict[str, KnownCall]] = {}
        self._inside: dict[str, list[KnownCall]] = {}
        self._lock = threading.RLock()

    def identify(self, node_run: NodeRun, site: CallSite) -> None:
        """Set `node_run.call_id` to the id of the earlier call that it repeats, or to a new one."""
        parent = node_run.parent
        assert parent
        sketch = Sketch(site.arguments, site.settings)
        with self._lock:
            tally = self._tally(parent, node_run.name, site)
            call, is_certain = self._claim(tally, site, sketch)
            if call is None:
                call = self._new(tally, node_run, site, sketch)
            else:
                tally.owed.pop(call.call_id, None)
            node_run.call_id, made = call.call_id, _Occurrence(site, node_run, call, sketch.objects)
            first = tally.first.setdefault(call.group, {}).setdefault(site.label, made)
            is_twin = _is_twin(first, made)
            self._check_order(tally, made, is_twin, is_certain)
            call.objects, node_run.known_call = sketch.objects, call
            is_new = tally.known.get(call.call_id) is not call
            if is_new or call.attempt != parent.address or (is_twin and not call.is_twin):
                call.attempt, call.is_twin = parent.address, call.is_twin or is_twin
                self.add(parent.key, parent.role, call)
                self.note(node_run, call, sketch)

    def failed(self, node_run: NodeRun) -> None:
        """Note that a call has raised, so that the next equal call of a task takes its place."""
        call, parent = node_run.known_call, node_run.parent
        if not call or not parent or not parent.tallies:
            return
        with self._lock:
            tally = parent.tallies[call.name]
            firsts = tally.first[call.group].items()
            tally.first[call.group] = {
                k: made for k, made in firsts if made.node_run is not node_run
            }
            if call.is_task:  # A rerun would otherwise take it for a call that is still to come.
                tally.free[call.group].insert(0, call)

    def check_complete(self, node_run: NodeRun) -> None:
        """Raise `CALL_CHANGED` if a node returns without repeating a call that had effects."""
        for name, tally in (node_run.tallies or {}).items():
            if tally.doubted and tally.owed:
                missing = next(iter(tally.owed.values()))
                raise call_changed(name, missing.is_task, "may have been made twice")

    def recall(self, node_run: NodeRun, kind: str, of: Type = ANY) -> list[Any]:
        return [copy_data(self.results[node_run.key])] if node_run.key in self.results else []

    def record(self, node_run: NodeRun, kind: str, value: Any, of: Type = ANY) -> None:
        # It is copied, so that the next attempt does not see what this one does to the result.
        self.results[node_run.key] = copy_data(value)

    def add(self, scope: str, role: str, call: KnownCall) -> None:
        self._scopes.setdefault((scope, role, call.name), {})[call.call_id] = call
        for key in call.under:
            self._inside.setdefault(key, []).append(call)

    # A stored run knows more about earlier calls, and overrides the next six methods.

    def note(self, node_run: NodeRun, call: KnownCall, sketch: Sketch) -> None:
        """Record a call that is new, or about which more is known now."""

    def outcome(self, parent: NodeRun, call: KnownCall) -> list[Any]:
        """Return the result that this attempt would get for `call`, in a list of one or none."""
        return [self.results[call.key]] if call.key in self.results else []

    def has_begun(self, call: KnownCall) -> bool:
        """Whether some of the work inside an inner call is recorded."""
        return False

    def led_to_interrupt(self, parent: NodeRun, call: KnownCall) -> bool:
        """Whether an interrupt was raised inside an inner call, or after it."""
        return False

    def older_groups(self, sketch: Sketch) -> Iterator[Digests]:
        """The digests that these arguments had before their classes gained or renamed fields."""
        return iter(())

    def unlisted(self, tally: Tally, call: NodeRun, site: CallSite, sketch: Sketch) -> str | None:
        """Return the id of an earlier call that has a result but no `call` record."""
        return None

    def _tally(self, parent: NodeRun, name: str, site: CallSite) -> Tally:
        """Return the tally of this name's calls, which the first of them sets up."""
        if parent.tallies is None:
            parent.tallies = {}
        if name not in parent.tallies:
            known = self._scopes.setdefault((parent.key, parent.role, name), {})
            tally = parent.tallies[name] = Tally(site.caller, known)
            for call in known.values():
                tally.earlier[call.group].append(call)
                tally.free[call.group].append(call)
                if call.is_twin:
                    tally.twins.add((call.group, call.callee))
                if call.in_fallback == _in_fallback(parent) and self._had_effects(parent, call):
                    tally.owed[call.call_id] = call
            if any(call.is_concurrent for call in known.values()):
                tally.was_cut_short = not all(self.outcome(parent, call) for call in known.values())
        found: Tally = parent.tallies[name]
        return found

    def _claim(self, tally: Tally, site: CallSite, sketch: Sketch) -> tuple[KnownCall | None, bool]:
        """Return the earlier call that this one repeats, and whether its objects are the same."""
        free = tally.free.get(sketch.digests)
        if not free and tally.free:
            free = next(filter(None, map(tally.free.get, self.older_groups(sketch))), None)
        if not free:
            return None, False
        for call in free if sketch.objects else ():
            if call.callee == site.label and _are_same(call.objects, sketch.objects):
                tally.take(call)
                if call in tally.earlier[call.group]:
                    tally.earlier[call.group].remove(call)  # No twin can be mistaken for it now.
                return call, True
        # The label is only a preference, as an inner graph may be edited before a resume.
        call = next((call for call in free if call.callee == site.label), free[0])
        if call.callee != site.label:
            tally.borrowed.add((call.group, call.callee))
        tally.take(call)
        return call, False

    def _new(self, tally: Tally, node_run: NodeRun, site: CallSite, sketch: Sketch) -> KnownCall:
        """Describe a call that matches no earlier one, or raise if it may repeat an effect."""
        parent = node_run.parent
        assert parent
        call_id = found = self.unlisted(tally, node_run, site, sketch)
        if call_id is None and tally.owed:
            owed = next(iter(tally.owed.values()))
            if tally.was_cut_short:  # This may be one that had not begun, and is now the first.
                tally.doubted = True
            elif not owed.is_task and owed.attempt != parent.address:
                # Each attempt runs its inner calls afresh, and they share the tasks inside.
                call_id = owed.call_id
                tally.take(tally.owed.pop(call_id))
            else:
                raise call_changed(node_run.name, owed.is_task, "would be made twice")
        node_run.call_id = call_id or next_call_id(tally, parent, sketch.digests[0])
        call = KnownCall(
            node_run.name,
            str(node_run.call_id),
            node_run.key,
            sketch.digests,
            site.label,
            site.is_task,
            parent.address,
            [above.key for above in parent.lineage() if "#" in str(above.call_id)],
            _in_fallback(parent),
            site.caller != tally.caller,
        )
        if found:
            tally.earlier[call.group].append(call)
            tally.settled.discard(call.group)
        return call

    def _check_order(
        self, tally: Tally, made: _Occurrence, is_twin: bool, is_certain: bool
    ) -> None:
        """Refuse a call that may be given the result of its twin."""
        call, parent = made.call, made.node_run.parent
        kind = call.group, made.site.label
        if is_twin:
            tally.twins.add(kind)
        if is_certain or not (kind in tally.twins or kind in tally.borrowed):
            return
        assert parent
        earlier = tally.earlier.get(call.group, [])
        if call.group not in tally.settled:
            results = [self.outcome(parent, other) for other in earlier]
            agree = all(result and is_equal(result, results[0]) for result in results)
            if not agree and any(self._has_progress(parent, other) for other in earlier):
                raise _ambiguous(made)
            tally.settled.add(call.group)
        # Equal results may change places, as long as no call is left over to run.
        if earlier and call not in earlier and self.outcome(parent, earlier[0]):
            raise _ambiguous(made)

    def _has_progress(self, parent: NodeRun, call: KnownCall) -> bool:
        is_current = not call.is_task and call.attempt == parent.address
        if is_current and (self.has_begun(call) or call.key in self._inside):
            return True
        return bool(self.outcome(parent, call)) or self._holds_task(parent, call)

    def _had_effects(self, parent: NodeRun, call: KnownCall) -> bool:
        """Whether making `call` again with other arguments would repeat a task or an interrupt."""
        if (call.is_task and self.outcome(parent, call)) or self._holds_task(parent, call):
            return True
        is_current = not call.is_task and call.attempt == parent.address
        return is_current and self.led_to_interrupt(parent, call)

    def _holds_task(self, parent: NodeRun, call: KnownCall) -> bool:
        inside = self._inside.get(call.key, ())
        return any(other.is_task and self.outcome(parent, other) for other in inside)


def next_call_id(tally: Tally, parent: NodeRun, digest: str) -> str:
    """Return the first unused call id for arguments with this digest."""
    while (call_id := f"{parent.role}{digest}#{tally.counts[digest] + 1}") in tally.known:
        tally.counts[digest] += 1
    return call_id


def _in_fallback(node_run: NodeRun) -> bool:
    return any(above.attempt_id < 0 for above in node_run.lineage())


def _is_twin(first: _Occurrence, second: _Occurrence) -> bool:
    if first is second:
        return False
    if not _are_same(first.objects, second.objects):
        return True
    # Two callees are called in the order that the code has them in, unless the calls race.
    races = first.site.caller != second.site.caller or not first.node_run.finished
    return races and not is_equal(first.site.callee, second.site.callee)


def _are_same(first: list[object] | None, second: list[object]) -> bool:
    return first is not None and len(first) == len(second) and all(map(is_equal, first, second))


def _ambiguous(made: _Occurrence) -> RunError:
    name = made.node_run.name
    problem = f"this node calls {name!r} more than once, and the calls cannot be told apart"
    if made.objects:
        why = f"they differ only in {with_article(type(made.objects[0]))}, which cannot be stored"
        hint = "pass an id or a name beside that object, and give `collect` a list of chunks"
    else:
        why = "they have the same name and arguments"
        hint = "give each its own name, as with Chain(name=...) or runnable(..., name=...)"
    danger = "One might be given the other's result"
    return RunError("AMBIGUOUS_CALL", f"{problem}: {why}. {danger}; {hint}")


def call_changed(name: str, is_task: bool, danger: str) -> RunError:
    kind = "task" if is_task else "inner call"
    problem = f"this node has run again, and calls {name!r} with other arguments than before"
    hint = (
        "If an argument differs each time, as the time or a random id does, make it inside the "
        f"{kind}, or in a task of its own: `now = task(time.time)()`. "
        "To drop a stored run, use threads.abandon"
    )
    return RunError("CALL_CHANGED", f"{problem}, so the {kind} {danger}. {hint}")
