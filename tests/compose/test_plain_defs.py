"""A line of plain `def` nodes, which one thread works through."""

import threading
from contextvars import ContextVar

import anyio
import pytest

from edgewise.compose import Context, EdgewiseError
from graph_kit import both_modes, graph, upper

request = ContextVar("request", default="none")


@both_modes
async def test_each_node_sees_the_callers_variables_and_not_its_neighbours(trigger):
    def visit(text: str, ctx: Context) -> str:
        assert threading.current_thread() is not threading.main_thread()
        seen = request.get()
        request.set(ctx.path[-1])
        return f"{text} {ctx.path[-1]}:{seen}"

    app = graph("START a b c END", trigger=trigger, a=visit, b=visit, c=visit).compile()
    request.set("mine")
    assert await app.invoke(">") == "> a:mine b:mine c:mine"


@both_modes
async def test_a_failure_names_its_own_node(trigger):
    def broken(text: str) -> str:
        raise KeyError(text)

    app = graph("START a b c END", trigger=trigger, a=upper, b=broken, c=upper).compile()
    with pytest.raises(KeyError) as caught:
        await app.invoke("x")
    assert caught.value.__notes__ == ["in node 'b'"]


@both_modes
async def test_cancelling_tells_the_node_at_work_and_starts_no_other(trigger):
    working, cancelled, done = (threading.Event() for _ in range(3))
    seen = []

    def slow(text: str, ctx: Context) -> str:
        working.set()
        cancelled.wait()
        with pytest.raises(EdgewiseError, match="cancelled"):
            ctx.emit("late")
        done.set()
        return text

    def last(text: str) -> str:
        seen.append(text)
        return text

    app = graph("START a b c END", trigger=trigger, a=upper, b=slow, c=last).compile()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(app.invoke, "x")
        await anyio.to_thread.run_sync(working.wait)
        tasks.cancel_scope.cancel()
    cancelled.set()
    assert await anyio.to_thread.run_sync(done.wait, 10)
    await anyio.sleep(0.05)
    assert not seen


@both_modes
async def test_parallel_nodes_after_it_still_run_at_once(trigger):
    meeting = threading.Barrier(2, timeout=10)

    def meet(text: str, ctx: Context) -> dict[str, str]:
        meeting.wait()
        return {ctx.path[-1]: text}

    runs = "START a b END", "a c END"
    g = graph(*runs, of=(str, dict[str, str]), trigger=trigger, a=upper, b=meet, c=meet)
    assert await g.compile().invoke("x") == {"b": "X", "c": "X"}
