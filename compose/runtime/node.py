"""Running one node, in layers from the outside in.

`run_node` reports events. Inside it come the `pre` and `post` handlers, then the cache, then
the attempts under `retry`, `timeout` and `fallback`, and last the body: a function, an `each` or a
graph.
"""

from collections.abc import Awaitable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from math import inf
from time import perf_counter
from typing import Any, cast

import anyio

from ..control import Retry
from ..errors import RunError, note, show_path
from ..events import Chunk, NodeFailed, NodeFinished, NodeStarted, NodeStopped
from ..plan.model import Arguments, Call, Each, Function, InputBinding, PlanNode
from ..plan.schema import shown
from ..plan.sources import START
from ..types import copy_data
from .calls import run_call
from .context import NodeRun, next_number
from .driver import Driver, RunNode
from .enclosing import drop_updates
from .group import in_own_task, is_pause, map_limited
from .inputs import pass_input
from .intercepting import has_interceptors, intercepted
from .pipe import Clock, Consumer, Pipe, Stream, hand_out, join, join_or_list, piped
from .recorder import Compute
from .state import exclusive, undone_on_failure
from .tasks import has_tasks

NESTING_PER_TASK = 16  # Deeper nodes get a new task, and with it a new stack.
MAX_DELAY = 60
_REFUSALS = "INTERRUPT_REQUIRES_CHECKPOINTER", "AMBIGUOUS_CALL", "CALL_CHANGED", "BUDGET_EXCEEDED"


async def run_node(
    node_run: NodeRun, node: PlanNode, stream_out: bool, value: Any, out: Pipe | None
) -> Any:
    """Run a node on a value or a `Stream`. Its result goes to `out`, or else is returned.

    `stream_out` asks a component that can both invoke and stream to stream.
    """
    if node_run.stack_depth >= NESTING_PER_TASK:
        node_run.stack_depth = 0
        return await in_own_task(partial(run_node, node_run, node, stream_out, value, out))
    options, run = node.options, node_run.run
    if options.hooks or options.check_values:
        checks = run.check_values or options.check_values
        node_run.run = run = replace(run, hooks=(*options.hooks, *run.hooks), check_values=checks)
    recorder = run.recorder if node_run.parent else None  # The root's start and end are the run's.
    try:
        if recorder:
            recorder.note_start(node_run, value)
        result = await run_reported(node_run, node, stream_out, value, out)
        if node.accept and not out:
            if node.may_give_state and node_run.state and node_run.state.loan:
                result = node_run.state.loan.as_changes(node, value, result)
            node.accept(node, result)
    except Exception as error:
        if recorder:
            recorder.note_failure(node_run, error, True)
        raise
    finally:
        node_run.finished = True
    return result


def run_reported(
    node_run: NodeRun, node: PlanNode, stream_out: bool, value: Any, out: Pipe | None
) -> Awaitable[Any]:
    """Run a node's layers, with events if anyone listens. A wrapper leaves those to its node."""
    if not node_run.run.hooks or node.wraps:
        return _layers(node_run, node, stream_out, value, out)
    if out is None and node.gives_chunks(type(value) is Stream, stream_out):
        return _joined(partial(_with_events, node_run, node, stream_out, value), node)
    return _with_events(node_run, node, stream_out, value, out)


def run_node_once(
    node_run: NodeRun, node: PlanNode, stream_out: bool, value: Any, out: Pipe | None
) -> Awaitable[Any]:
    """Run an item of `each` or an inner call, unless its result is recorded."""
    compute: Compute = partial(run_node, node_run, node, stream_out, value)
    recorder = node_run.run.recorder
    return (recorder.node_once(node_run, node, compute) if recorder else compute)(out)


async def _joined(produce: Compute, node: PlanNode) -> Any:
    """Let listeners see a node's chunks, although the run takes them as one value."""
    pipe = Pipe(repr(node.name), node.output, is_watched_only=True)
    head = pipe.tail
    await pipe.fill(produce)
    chunks = Pipe.since(head)
    return join(chunks[len(chunks) - pipe.written :], pipe.label, pipe.type)


async def _with_events(
    node_run: NodeRun, node: PlanNode, stream_out: bool, value: Any, out: Pipe | None
) -> Any:
    """Run a node, and tell the listeners of its start, its chunks and its end."""
    path, run, chunks, parent = node_run.path, node_run.run, [], node_run.reported_number
    number = node_run.number = next_number()

    def report_chunk(chunk: Any) -> None:
        chunks.append(chunk := copy_data(shown(chunk)))
        node_run.emit(Chunk(path, chunk, turn=number))

    def report_finish(result: Any) -> None:
        seconds = perf_counter() - began
        if out:  # The chunks of a failed attempt no longer count as written.
            result = join_or_list(chunks[len(chunks) - out.written :], node.output)
        copies = node_run.copied_with_state(shown(result))
        node_run.emit(NodeFinished(path, *copies, seconds, turn=number, cached=node_run.cached))

    if run.pace:
        await run.wait_for_listener()
    if out:
        out.tap(report_chunk, run.wait_for_listener if run.pace else None)
    whole = None if type(value) is Stream else dict(value) if type(value) is Arguments else value
    copies = node_run.copied_with_state(shown(whole))
    item = cast(int, node_run.call_id) if node_run.is_item else None
    key = (node_run.address if node_run.parent else run.seed) if run.recorder else None
    node_run.emit(
        NodeStarted(
            path, *copies, turn=number, parent=parent, node=node.user_object, item=item, key=key
        )
    )
    began = perf_counter()
    try:
        result = await _layers(node_run, node, stream_out, value, out)
    except Exception as error:
        node_run.emit(NodeFailed(path, error, turn=number))
        raise
    except BaseException as stop:
        if out and out.closed and node_run.parent and not out.cut_off:  # Its readers had enough.
            report_finish(None)
        else:
            event = NodeStopped(path, "paused" if is_pause(stop) else "cancelled", turn=number)
            node_run.emit(event)
        raise
    report_finish(result)
    return result


def _layers(
    node_run: NodeRun, node: PlanNode, stream_out: bool, value: Any, out: Pipe | None
) -> Awaitable[Any]:
    """Enter the layers that the node's options call for."""
    options = node.options
    inner: RunNode = _run_body
    if options.retry or options.timeout or options.fallback:
        inner = _with_attempts
    if options.cache:
        from .caching import with_cache  # It needs the codec, which is slow to import.

        inner = partial(with_cache, inner)
    if options.pre or options.post:
        return _with_handlers(inner, node_run, node, stream_out, value, out)
    return inner(node_run, node, stream_out, value, out)


async def _with_handlers(
    inner: RunNode,
    node_run: NodeRun,
    node: PlanNode,
    stream_out: bool,
    value: Any,
    out: Pipe | None,
) -> Any:
    """Run `pre`, then `inner`, then `post`, streaming between those that can."""
    pre, post, body_streams = node.options.pre, node.options.post, node.body_streams_out(stream_out)

    async def body_and_post(value: Any) -> Any:
        body: Compute = partial(inner, node_run, node, body_streams, value)
        if not post:
            return await body(out)
        flows = post.takes_chunks and node.body_gives_chunks(type(value) is Stream, body_streams)
        if node_run.run.recorder and not flows:  # The handler may yet pause or fail.
            body = partial(node_run.run.recorder.once, node_run, "body", body, of=node.body.output)
        after = partial(_run_handler, node_run, "post", post, out=out)
        return await _chain(node_run, body, flows, node.into_post, post.takes_chunks, after, out)

    if not pre:
        return await body_and_post(value)
    chunks = node.body.takes_chunks(body_streams)
    before = partial(_run_handler, node_run, "pre", pre, value)
    flows = pre.gives_chunks and chunks
    return await _chain(node_run, before, flows, node.into_body, chunks, body_and_post, out)


async def _chain(
    node_run: NodeRun,
    first: Compute,
    flows: bool,
    binding: InputBinding | None,
    takes_chunks: bool,
    second: Consumer,
    out: Pipe | None,
) -> Any:
    """Run two stages of a node: side by side if chunks flow between them, or else in order."""
    assert binding

    async def hand_over(value: Any) -> Any:
        outputs = {binding.written.nodes[0]: value}
        if binding.fallback_input:
            node_run.origin = binding, outputs
        return await pass_input(binding, outputs, takes_chunks, second, out)

    if flows:
        pipe = Pipe(repr(node_run.name), binding.type)
        return await piped(first, pipe, hand_over, out, claims=2 if binding.fallback_input else 1)
    return await hand_over(await first(None))


async def _run_handler(
    node_run: NodeRun, role: str, call: Call, value: Any, out: Pipe | None
) -> Any:
    """Run a `pre` or `post` handler, holding the state's lock unless the handler streams."""
    recorder, state, handler = node_run.run.recorder, node_run.state, node_run.new_attempt(1)
    handler.role = role  # Its calls and interrupts are counted apart from the body's.
    run = partial(run_call, handler, call, value, inline=True)
    try:
        if call.streams or not state:
            if state:
                state.expose_to(handler)
            return await run(out)
        async with exclusive(state.value), state.lock:
            if recorder:
                work = recorder.once(node_run, role, run, flush=False, of=call.output)
            else:
                work = run(None)
            result = await work
    finally:
        handler.finished = True
    if recorder and role == "pre":
        await recorder.flush()
    return await hand_out(out, result)


async def _with_attempts(
    node_run: NodeRun, node: PlanNode, stream_out: bool, value: Any, out: Pipe | None
) -> Any:
    """Try until one attempt succeeds. Once a chunk has left the node, a failure is final."""
    run, fallback, retry = node_run.run, node.options.fallback, node.options.retry or Retry(1)
    fall_back = partial(_run_fallback, node_run, node, stream_out, value, out)
    kept = value.split(inf) if node.options.retry and type(value) is Stream else None
    if node.options.retry and not run.calls:
        from .call_book import CallBook  # It needs the codec, which is slow to import.

        # Inner calls need a digest of their input only for the sake of the tasks inside them.
        node_run.run = replace(run, calls=CallBook(matches_runnables=has_tasks()))
    # A resume has all its attempts again, unless it was in the fallback. `failed` keeps ids apart.
    recorded = run.recorder.recall(node_run, "attempt") if run.recorder else None
    failed, gave_up = recorded[0] if recorded else (0, False)
    try:
        for number in range(1, 0 if gave_up and fallback else retry.attempts + 1):
            attempt = node_run.new_attempt(number, failed)
            try:
                own_input = kept or _fresh(node, value)
                return await _run_attempt(attempt, node, stream_out, own_input, out)
            except Exception as error:
                is_last = number == retry.attempts or not isinstance(error, retry.on)
                if (is_last and not fallback) or _is_fatal(node_run, error):
                    raise
                if out and not out.discard_written():
                    raise
                if run.hooks:
                    event = NodeFailed(node_run.path, error, turn=node_run.number, final=False)
                    node_run.emit(event)
                failed += 1
                drop_updates(node_run)
                if run.recorder:
                    run.recorder.note_failure(node_run, error, False)
                    run.recorder.record(node_run, "attempt", [failed, is_last])
                if is_last:
                    return await fall_back(node_run.new_attempt(number + 1, -failed))
            await anyio.sleep(_delay(retry, number))
        return await fall_back(node_run.new_attempt(1, -failed))
    finally:
        if kept:
            kept.release()


async def _run_attempt(
    attempt: NodeRun, node: PlanNode, stream_out: bool, value: Any, out: Pipe | None
) -> Any:
    """Run the body once under the timeout. A failure undoes its assignments to the state."""
    limit = node.options.timeout
    try:
        with anyio.move_on_after(limit) if limit else nullcontext() as scope:
            if scope:
                clock = attempt.clock = Clock(scope)
                if out:
                    out.clock = clock
                if attempt.run.pace:
                    attempt.run = replace(attempt.run, clocks=(*attempt.run.clocks, clock))
            with undone_on_failure(attempt.state) if node.accept else nullcontext():
                return await _run_body(attempt, node, stream_out, value, out)
        attempt.abandoned = True
        raise TimeoutError(f"{show_path(attempt.path)} took longer than its timeout of {limit:g} s")
    finally:
        attempt.finished = True
        if out:
            out.clock = None


async def _run_fallback(
    node_run: NodeRun, node: PlanNode, stream_out: bool, value: Any, out: Pipe | None, last: NodeRun
) -> Any:
    """Run the fallback as the attempt `last`, whose id is minus the number of failed attempts."""
    fallback = node.options.fallback
    binding, outputs = node_run.origin
    assert fallback
    last.keep_from_caches()  # The next call may find the node itself working again.

    async def run(pipe: Pipe | None) -> Any:
        assert binding.fallback_input
        body = partial(_run_body, last, fallback, stream_out, out=pipe)
        chunks = fallback.takes_chunks(stream_out)
        return await pass_input(binding.fallback_input, outputs, chunks, body, pipe)

    flows = bool(out) and fallback.gives_chunks(type(value) is Stream, stream_out)
    try:
        finish = partial(hand_out, out)
        return await _chain(last, run, flows, node.from_fallback, bool(out), finish, out)
    except Exception:
        if node_run.run.recorder:  # A resumed run tries the node itself again.
            node_run.run.recorder.record(node_run, "attempt", [-last.attempt_id, False])
        raise
    finally:
        last.finished = True


def _is_fatal(node_run: NodeRun, error: Exception) -> bool:
    """Whether the run itself cannot go on, so that another attempt would be of no use."""
    if node_run.run.recorder and node_run.run.recorder.is_own_failure(error):
        return True
    if isinstance(error, ExceptionGroup):  # from a node's own task group
        return any(_is_fatal(node_run, inner) for inner in error.exceptions)
    return isinstance(error, RunError) and error.code in _REFUSALS


def _fresh(node: PlanNode, value: Any) -> Any:
    """Under `copy=`, clone the input so that one attempt cannot change it for the next."""
    clone = node.options.copy
    if not (clone and node.options.retry) or type(value) is Stream:
        return value
    if type(value) is Arguments:
        return Arguments({name: clone(field) for name, field in value.items()})
    return clone(value)


def _delay(retry: Retry, number: int) -> float:
    from random import SystemRandom  # Users may have seeded the shared generator.

    longest = min(retry.delay * 2.0 ** min(number - 1, 32), max(MAX_DELAY, retry.delay))
    return longest * SystemRandom().uniform(1, 1.5)


def _run_body(
    node_run: NodeRun, node: PlanNode, stream_out: bool, value: Any, out: Pipe | None
) -> Awaitable[Any]:
    if node_run.run.options and has_interceptors(node_run):
        start = partial(_start_body, node_run, node, stream_out, out=out)
        return intercepted(node_run, node, value, out, start)
    return _start_body(node_run, node, stream_out, value, out)


def _start_body(
    node_run: NodeRun, node: PlanNode, stream_out: bool, value: Any, out: Pipe | None
) -> Awaitable[Any]:
    body = node.body
    if isinstance(body, Function):
        call = body.calls[type(value) is Stream][stream_out]
        work = run_call(node_run, call, value, out, node.options.inline)
        return _with_calls_checked(node_run, work) if node_run.run.calls else work
    if isinstance(body, Each):
        return _run_each(node_run, body, value, out)
    return Driver(node_run, node, body, stream_out, out, run_node).drive(value)


async def _with_calls_checked(node_run: NodeRun, work: Awaitable[Any]) -> Any:
    result = await work
    if node_run.run.calls and node_run.tallies:
        node_run.run.calls.check_complete(node_run)
    return result


async def _run_each(node_run: NodeRun, each: Each, value: Any, out: Pipe | None) -> Any:
    """Run the inner node on every item, and return the results in order."""
    inner, over, name = each.inner, each.over, node_run.name
    value = await value.whole() if type(value) is Stream else value
    items = value if over is None else value[over]
    if isinstance(items, str | bytes) or not isinstance(items, Sequence):
        problem = f"{name!r} needs a list of items, but got {type(items).__name__} {items!r:.40}"
        raise RunError("TYPE_MISMATCH", problem)
    items = list(items)

    async def run_item(index: int) -> Any:
        child = NodeRun(node_run.run, node_run, inner.name, node_run.visit, node_run.state)
        child.call_id, child.is_item, child.one_of_many = index, True, True
        try:
            item = items[index] if over is None else each.bind({**value, over: items[index]})
            if over is None and inner.input_binding and inner.input_spec.how != "whole":
                item = inner.input_binding.get({START: item})
            return await run_node_once(child, inner, child.should_stream(inner, False), item, None)
        except Exception as error:
            child.annotate_error(error)
            note(error, f"in item {index} of {name!r}")
            raise

    return await hand_out(out, await map_limited(run_item, len(items), each.limit))
