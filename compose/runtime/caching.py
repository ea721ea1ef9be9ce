"""The layer of a node that has a `Cache`. It lies inside the handlers, and around the attempts."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

import anyio

from ..plan.model import PlanNode
from ..types import copy_data, is_same
from .cache_entries import Chunks, Entry, Slot
from .cached_ids import note_ids, renew_ids
from .context import CachedCall, NodeRun
from .driver import RunNode
from .flights import Ending, Flight
from .group import is_pause
from .pipe import Pipe, Stream, hand_out, join
from .tasks import has_tasks

_FAILURES_TO_WAIT_FOR = 2  # After these, calls stop queueing up to fail one by one.


async def with_cache(
    inner: RunNode,
    node_run: NodeRun,
    node: PlanNode,
    stream_out: bool,
    value: Any,
    out: Pipe | None,
) -> Any:
    """Give the node's entry, or else run `inner` and keep what it gives."""
    if _must_run(node_run, node):
        return await inner(node_run, node, stream_out, value, out)
    value, known_by = await _arrived(value, node.body.takes_chunks(stream_out))
    run = partial(inner, node_run, node, stream_out, value)
    gives_chunks = node.body_gives_chunks(type(value) is Stream, stream_out)
    assert node.options.cache
    slot = Slot(node_run, node, node.options.cache, known_by, gives_chunks)
    if not await slot.find_key():
        return await run(out)
    flight = Flight(slot.identity, partial(_hurry, out, node_run.run.pace))
    ending: Ending = "cancelled"
    try:
        entry = await _entry_or_turn(slot, flight, node.options.timeout)
        if entry is None:
            call = CachedCall(node_run, partial(flight.end, "private"))
            node_run.run = replace(node_run.run, cached_calls=(*node_run.run.cached_calls, call))
            result, made = await _captured(run, node, gives_chunks, out)
            if changes := _as_changes(node_run, node, value, result, out):
                [result] = changes
                made = Entry(False, changes)
            note_ids(node_run, made)
            may_keep = not (call.is_private or (out and out.closed))
            # A node that changes its input in place does more than a hit could.
            may_keep = may_keep and (bool(changes) or slot.has_same_input())
            ending = "stored" if may_keep and await slot.put(made) else "private"
            return result
        ending = "stored"
    except BaseException as error:
        if isinstance(error, Exception):
            ending = "failed"
        elif is_pause(error):
            ending = "private"
        raise
    finally:
        flight.end(ending)
    node_run.cached = True
    renew_ids(node_run, known_by.chunks if type(known_by) is Chunks else known_by, entry)
    return await _replay(entry, node, out)


def _must_run(node_run: NodeRun, node: PlanNode) -> bool:
    """Whether this visit can neither use an entry nor make one."""
    run, loan = node_run.run, node_run.state and node_run.state.loan
    # Work that is replayed does not tell again what it depended on, such as an answer.
    is_rerun = has_tasks() and any(each.attempt_id for each in node_run.lineage())
    if run.recorder:
        if run.recorder.recall(node_run, "caching"):
            return True
        run.recorder.record(node_run, "caching", None)
    if is_rerun or run.pause_before is True:
        return True
    if any(node.name in path[:-1] for path in run.pause_before | run.callee_breakpoints):
        return True
    # A nested graph reads and writes the private attributes of its parent's state.
    return bool(node.parent_schema and loan and loan.hidden)


async def _arrived(value: Any, takes_chunks: bool) -> tuple[Any, Any]:
    """Wait for the whole input. Return it as the body takes it, and as the key does."""
    if type(value) is not Stream:
        return value, value
    if not takes_chunks:
        whole = await value.whole()
        return whole, whole
    with value.open() as reader:
        arrived = Chunks([chunk async for chunk in reader], value.pipe)
    return arrived.stream(), arrived


async def _entry_or_turn(slot: Slot, flight: Flight, timeout: float | None) -> Entry | None:
    """Return the entry, perhaps after waiting for an equal call, or None if this one must run."""
    failures, deadline = 0, anyio.current_time() + (timeout or float("inf"))
    while (entry := await slot.get()) is None:
        if (leader := flight.leader()) is flight:
            return await slot.get()  # Another call may have ended since the first look.
        with anyio.CancelScope(deadline=deadline):
            await leader.wait()
        failures += leader.ending == "failed"
        if leader.ending in (None, "private") or failures == _FAILURES_TO_WAIT_FOR:
            break
    return entry


def _hurry(*pipes: Pipe | None) -> None:
    for pipe in filter(None, pipes):
        pipe.disable_backpressure()


async def _captured(
    run: Callable[[Pipe | None], Awaitable[Any]],
    node: PlanNode,
    gives_chunks: bool,
    out: Pipe | None,
) -> tuple[Any, Entry]:
    """Run the node. Chunks are copied as they are written, before a reader can change them."""
    if not (out or gives_chunks):
        result = await run(None)
        return result, Entry(False, [result])
    pipe = out or Pipe(repr(node.name), node.body.output, is_watched_only=True)
    chunks: list[Any] = []
    pipe.tap(lambda chunk: chunks.append(copy_data(chunk)))
    head = pipe.tail
    result = await run(pipe)
    dropped = len(chunks) - pipe.written  # by failed attempts
    if not out:
        result = join(Pipe.since(head)[dropped:], pipe.label, pipe.type)
    return result, Entry(gives_chunks or pipe.written != 1, chunks[dropped:])


def _as_changes(
    node_run: NodeRun, node: PlanNode, value: Any, result: Any, out: Pipe | None
) -> list[Any]:
    """If a node takes and returns a whole state, return in a list the changes that it made.

    Only this run can tell which those are, as it knows what the node was given.
    """
    loan = node_run.state and node_run.state.loan
    if not (loan and node.may_give_state and value is loan.instance) or out or node.options.post:
        return []
    changes = loan.as_changes(node, value, result)
    if not is_same(loan.schema.constructor.contents(loan.instance).hidden, loan.hidden):
        node_run.keep_from_caches()
    return [] if changes is result else [changes]


async def _replay(entry: Entry, node: PlanNode, out: Pipe | None) -> Any:
    if not entry.is_chunks:
        return await hand_out(out, entry.values[0])
    if not out:
        return join(entry.values, repr(node.name), node.body.output)
    for chunk in entry.values:
        await out.send(chunk)
    return None
