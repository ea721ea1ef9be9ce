"""Every kind of record that a thread's log holds, as `docs/reference/stored-formats.md` lists them.

Users' stores hold these, so a kind or a key may be added, but never renamed or removed. That is why
an interrupt is stored as `ask`, a node's signature as `shape`, and a submission as `ticket`.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict, Unpack

from ..checkpoint.codec import Json
from ..checkpoint.rows import now
from ..plan.model import PlanNode
from ..plan.pending import Update, Visit
from ..runtime.call_book import KnownCall
from ..runtime.context import Breakpoints, NodeRun

Record = dict[str, Any]
Options = list[list[str]]  # each is the name of an option's class, followed by its aim

ROOT = ""  # the address of the root node run
INSTANCE = "$instance"  # the key, among the fields of a state, for what else its instance holds


class Outcome(TypedDict, total=False):
    """What an `end` record may say beside its status."""

    open: list[str]  # the ids of the interrupts that are still open
    lapsed: list[str]  # or else of those that no longer are
    value: Json
    chunks: bool
    seed: str
    abandoned: bool
    seconds: float  # since the run began or was resumed
    text: str  # of its error, with the class
    error: str  # the name of its class; only a worker also stores the next three
    message: str
    code: str
    path: list[str]


class Expected(TypedDict, total=False):
    """The type that an interrupt takes: as text, and if it is simple, as classes and literals."""

    expect: str
    schema: dict[str, Any] | None  # of a type that is not simple; None if JSON cannot give it
    classes: list[str]
    values: list[object]


def _if_set(**keys: object) -> Record:
    return {key: value for key, value in keys.items() if value}


def run(
    root: PlanNode, seed: str, value: list[Json], options: Options, *, chunks: bool, unnamed: bool
) -> Record:
    """Start a run. `value` holds the input, and is empty if that is still to come as chunks."""
    record = adopt(root) | {"kind": "run", "seed": seed, "calls": 1, "time": now()}
    record |= _if_set(options=options, unnamed=unnamed, chunks=chunks)
    return record | ({"value": value[0]} if value else {})


def adopt(root: PlanNode) -> Record:
    return {"kind": "adopt", "graph": root.name} | _if_set(file=root.file)


def resume(options: Options | None = None) -> Record:
    return {"kind": "resume", "time": now()} | ({} if options is None else {"options": options})


def submission(submission_id: str, options: list[Json], pause_before: Breakpoints) -> Record:
    paths = pause_before is True or sorted(map(list, pause_before))
    return {"kind": "ticket", "id": submission_id, "value": options} | _if_set(pause_before=paths)


def breakpoints(submission: Record) -> Breakpoints:
    """Read the breakpoints of a submission back."""
    paths = submission.get("pause_before", ())
    return paths is True or frozenset(map(tuple, paths))


def step(next_nodes: list[str]) -> Record:
    return {"kind": "step", "next": next_nodes}


def end(
    status: Literal["finished", "paused", "failed", "cancelled"],
    next_nodes: list[str],
    **outcome: Unpack[Outcome],
) -> Record:
    return {"kind": "end", "status": status, "next": next_nodes, "time": now(), **outcome}


def address(node_run: NodeRun, kind: str) -> str:
    """Return where a result is stored. All attempts share a task, so as not to repeat it."""
    return node_run.key if kind == "task" else node_run.address


def result(node_run: NodeRun, kind: str, value: Json, *, chunks: bool = False) -> Record:
    """The result of a node, a handler, a task, a router, or any other work that is replayed."""
    record = {"kind": kind, "at": address(node_run, kind), "path": list(node_run.path)}
    return record | {"value": value} | _if_set(chunks=chunks)


def begin(node_run: NodeRun, parent: str, took: Record) -> Record:
    """That a node began inside the one at `parent`. `took` has its input, or where that is."""
    record = {"kind": "begin", "at": node_run.address, "path": list(node_run.path)}
    return record | _if_set(**{"in": parent}) | took


def failed(node_run: NodeRun, text: str, traceback: str, *, is_final: bool) -> Record:
    # A value must be read as it was written, and JSON reads two surrogates as one character.
    texts = json.loads(json.dumps([text, traceback]))
    return result(node_run, "failed", texts) | _if_set(retried=not is_final)


def delivered(chunks: Json) -> Record:
    """The chunks that the caller of a run has been given, up to a pause."""
    return {"kind": "delivered", "at": ROOT, "value": chunks}


def shown(path: Iterable[str], chunks: Json) -> Record:
    """The chunks of an unfinished node that the caller had read when the run failed or stopped."""
    return {"kind": "shown", "path": list(path), "value": chunks}


def signature(at: str, path: Iterable[str], sources: list[str], types: Mapping[str, str]) -> Record:
    return {"kind": "shape", "at": at, "path": list(path), "from": sources, **types}


def field_trees(state: Record) -> Json:
    """The stored fields of a `StateGraph`'s state."""
    trees = state["value"]
    return {k: tree for k, tree in trees.items() if k != INSTANCE} if INSTANCE in trees else trees


def state(at: str, path: list[str], value: Json, folds: int | None, unsettled: list[str]) -> Record:
    record = {"kind": "state", "at": at, "path": path, "value": value}
    return record | ({} if folds is None else {"folds": folds}) | _if_set(unsettled=unsettled)


def update(graph: str, visit: Visit, made: Update, changes: Json) -> Record:
    """Changes to the state of the graph at that address, from inside one visit of its node."""
    record = {"kind": "update", "at": made.at, "in": graph, "node": list(visit), "name": made.who}
    return record | {
        "value": changes,
        "under": made.under,
        "place": [*map(list, made.place.items())],
    }


def dropped_updates(graph: str, visit: Visit, key: str) -> Record:
    """That the changes from inside the node run with `key` no longer count."""
    return {"kind": "drop", "at": key, "in": graph, "node": list(visit)}


def call(known: KnownCall, caller: NodeRun, new_fields: dict[str, list[str]]) -> Record:
    """Say that a task or an inner call began. What follows from the other keys is left out."""
    return {"kind": "call", "at": known.key, "in": caller.key, "name": known.name} | _if_set(
        mark=known.call_id,
        callee=known.callee,
        arguments=known.group[0] not in known.call_id and known.group[0],
        settings=known.group[1],
        role=caller.role,
        attempt=known.attempt != caller.key and known.attempt,
        under=known.under,
        task=known.is_task,
        fallback=known.in_fallback,
        concurrent=known.is_concurrent,
        twin=known.is_twin,
        fields=new_fields,
    )


def known_call(record: Record, position: int) -> KnownCall:
    """Read a `call` record back."""
    digest = record["mark"].removeprefix(record.get("role", "")).partition("#")[0]
    return KnownCall(
        record["name"],
        record["mark"],
        record["at"],
        (record.get("arguments", digest), record.get("settings", "")),
        record["callee"],
        "task" in record,
        record.get("attempt") or record["in"],
        record.get("under", []),
        "fallback" in record,
        "concurrent" in record,
        "twin" in record,
        position=position,
    )


def interrupt(
    node_run: NodeRun, at: str, id: str, payload: Json, expected: Expected, stop: str, reason: str
) -> Record:
    """Open an interrupt. `stop` is "before" or "after" for a pause that takes no answer."""
    record = {"kind": "ask", "at": at, "id": id, **_place(node_run), "value": payload, **expected}
    return record | ({"under": []} if stop == "after" else {}) | _if_set(stop=stop, reason=reason)


def relayed(node_run: NodeRun, remote: Record) -> Record:
    """An interrupt of a remote graph's thread, as one of the node that runs that graph."""
    place = _place(node_run)
    place["path"] += remote["path"]
    place["order"] += remote["order"]
    return remote | place | {"at": f"{node_run.key}:{remote['id']}", "relayed": True}


def _place(node_run: NodeRun) -> Record:
    lineage = node_run.lineage()
    order = [str(each.call_id).zfill(9) + str(each.visit).zfill(9) for each in lineage]
    return {"path": list(node_run.path), "order": order, "under": [each.key for each in lineage]}


def answer(at: str, value: Json, *, is_json: bool, edits: list[str] | None) -> Record:
    record = {"kind": "answer", "at": at, "value": value} | _if_set(json=is_json)
    return record | ({} if edits is None else {"edits": edits})
