"""Calls a user's function, which may be plain, async or a generator, on a value or on chunks."""

import types
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Generator, Iterable
from contextvars import copy_context
from functools import partial
from typing import Any, NamedTuple, TypeVar

import anyio

from ..plan.guards import guard
from ..plan.model import Arguments, Call
from ..plan.sources import Adapter
from ..types import ANY
from .context import CURRENT, Context, NodeRun
from .group import is_asyncio_cancel, is_being_cancelled, is_only, stray_cancel
from .pipe import Pipe, Producer, Stream, gathered
from .workers import in_thread, pump_in_thread

T = TypeVar("T")

CLOSING_SECONDS = 5


class Relay(NamedTuple):
    """What a wrapper returns for its chunks, so that the node inside it writes to its pipe."""

    produce: Producer


@types.coroutine
def isolated(node_run: NodeRun, work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Await `work` with its own copy of the context variables, as if it had a task to itself.

    One task runs many nodes, and what one of them sets must not reach the next. Nor may a
    `CancelledError` of its own end that task, so it becomes an ordinary exception.
    """
    run = copy_context().run
    results: list[T] = []
    steps = _steps_of(node_run, work, results)
    interrupted = False  # A real cancellation is thrown in at an await.
    try:
        signal = run(next, steps, None)  # This spares work that never waits a `StopIteration`.
        while not results:
            step: Callable[[Any], Any]
            try:
                step, signal = steps.send, (yield signal)
            except BaseException as error:
                step, signal, interrupted = steps.throw, error, True
            signal = run(step, signal)
    except StopIteration:
        pass
    except BaseException as error:
        if is_asyncio_cancel(error) and not (interrupted and is_being_cancelled()):
            raise stray_cancel() from error
        raise
    return results[0]


@types.coroutine
def _steps_of(node_run: NodeRun, work: Any, results: list[Any]) -> Generator[Any, Any, None]:
    CURRENT.set(node_run)
    results.append((yield from work))


def begin(node_run: NodeRun, call: Call, value: Any) -> Any:
    """Call the function with its input, and with the context and the state if it takes them."""
    if type(value) is Arguments:
        named: dict[str, Any] = {**value}
    elif call.direct:
        return call.fn(value)
    else:
        named = {call.value_name: value} if call.value_name else {}
    if call.context_name:
        named[call.context_name] = Context(node_run)
    if call.state_name:
        named[call.state_name] = node_run.state_value
    return call.fn(*[named.pop(name) for name in call.positional if name in named], **named)


async def run_call(
    node_run: NodeRun, call: Call, value: Any, out: Pipe | None, inline: bool
) -> Any:
    """Call a function, converting its input and result between values and chunks as needed."""
    run: Callable[..., Coroutine[Any, Any, Any]] = _produce if call.gives_chunks and out else _run
    if call.takes_chunks:
        with (value if type(value) is Stream else Stream.of(value)).open() as reader:
            return await isolated(node_run, run(node_run, call, reader, inline, out))
    if type(value) is Stream:
        value = await value.whole()
    return await isolated(node_run, run(node_run, call, value, inline, out))


async def _run(node_run: NodeRun, call: Call, value: Any, inline: bool, out: Pipe | None) -> Any:
    """Call a function for one whole result, which is also written to `out` if there is one."""
    if call.gives_chunks:
        produce = partial(_produce, node_run, call, value, inline)
        return await gathered(produce, Pipe(repr(node_run.name), call.output))
    if call.style == "coroutine":
        result = await begin(node_run, call, value)
    else:
        start = partial(begin, node_run, call, value)
        result = start() if inline else await in_thread(node_run, start)
        if call.output is ANY and isinstance(result, Awaitable):  # lambda x: model.invoke(x)
            result = await result
    if node_run.run.check_values:
        _verifier(node_run, call)(result)
    if out:
        await out.send(result)
    return result


def _produce(
    node_run: NodeRun, call: Call, value: Any, inline: bool, out: Pipe
) -> Coroutine[Any, Any, None]:
    """This awaits nothing itself, as each frame above a producer is resumed for each chunk."""
    verify = _verifier(node_run, call) if node_run.run.check_values else None
    start = partial(begin, node_run, call, value)
    if call.style == "generator" and not inline:
        return pump_in_thread(node_run, start, out, verify)
    return pump(start, out, verify, is_awaited=call.style == "coroutine")


async def pump(
    make: Callable[[], Any], out: Pipe, check: Adapter | None, *, is_awaited: bool = False
) -> None:
    """Make an iterable and write its chunks in this task, and close it however that ends."""
    chunks: AsyncIterable[Any] | Iterable[Any] = await make() if is_awaited else make()
    if type(chunks) is Relay:
        await chunks.produce(out)
        return
    # Entered first, so that scopes which a generator holds across `yield` nest inside it.
    with anyio.CancelScope() as scope:
        try:
            if isinstance(chunks, AsyncIterable):
                async for chunk in chunks:
                    if out.put(check(chunk) if check else chunk):
                        await out.wait_for_room()
            else:
                for chunk in chunks:
                    await out.send(check(chunk) if check else chunk)
        except BaseException:
            scope.shield = True
            scope.deadline = anyio.current_time() + CLOSING_SECONDS
            try:
                if hasattr(chunks, "aclose"):
                    await chunks.aclose()
                elif hasattr(chunks, "throw"):
                    getattr(chunks, "close", bool)()
            except BaseExceptionGroup as group:  # from a task group held across `yield`
                if not is_only(group, GeneratorExit):
                    raise
            finally:
                scope.shield = False
            raise


def _verifier(node_run: NodeRun, call: Call) -> Adapter:
    return guard(call.output, repr(node_run.name), "it declares", chunks=call.gives_chunks)
