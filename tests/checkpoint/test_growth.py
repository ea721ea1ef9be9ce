"""Four times the work costs about four times as much, counted in calls and in bytes."""

import operator
import tracemalloc
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import pytest

from call_counts import counted_calls
from checkpoint.stopping import go, kept, pause
from edgewise.compose import END, START, Chain, Context, Graph, Resume, Send, StateGraph, each, task
from edgewise.compose.checkpoint import MemoryCheckpointer


async def assert_linear(cost, size=100):
    await cost(4)  # Imports and caches are not what is counted.
    small, large = await cost(size), await cost(4 * size)
    assert large < 5 * small, (small, large)


@dataclass
class Rows:
    rows: list[dict[str, int]] = field(default_factory=list)


def remember(numbers: list[int], state: Rows) -> list[int]:
    state.rows = [{"number": number} for number in numbers]
    return numbers


async def blind(number: int) -> int:
    return number


async def reading(number: int, ctx: Context[Rows]) -> int:
    return ctx.state.rows[number]["number"]


@pytest.mark.parametrize("item", [blind, reading])
@pytest.mark.parametrize("hooks", [[], [lambda event: None]], ids=["unheard", "heard"])
async def test_items_in_a_graph_with_state(item, hooks):
    g = Graph[list[int], list[int], Rows]()
    g.add_edges(START, g.add_node("each", each(item), pre=remember), END)

    async def cost(size):
        with counted_calls() as calls:
            assert await go(kept(g), list(range(size)), hooks=hooks) == list(range(size))
        return calls.total()

    await assert_linear(cost)


class Lines(TypedDict):
    size: int
    lines: Annotated[list[dict[str, int]], operator.add]


async def write(lines: list[dict[str, int]]) -> dict:
    return {"lines": [{"number": len(lines)}]}


async def test_sends_in_a_graph_with_a_large_state():
    g = StateGraph[Lines]()
    g.add_edge(g.add_node("write", write), END)
    g.add_branch(START, lambda size: [Send("write", {"lines": []})] * size, ["write"])

    async def cost(size):
        with counted_calls() as calls:
            await go(kept(g), {"size": size, "lines": [{"number": n} for n in range(size)]})
        return calls.total()

    await assert_linear(cost)


async def test_many_calls_of_a_task_and_their_replay():
    double = task(lambda number: 2 * number)

    async def flow(size: int, ctx: Context) -> int:
        total = sum(double(number % 50) for number in range(size))
        return total + ctx.interrupt()

    async def cost(size):
        app = kept(flow)
        with counted_calls() as calls:
            await pause(app, size)
            await go(app, Resume(0))
        return calls.total()

    await assert_linear(cost)


async def test_the_history_of_a_long_run():
    g = StateGraph[Lines](max_steps=10_000)
    g.add_edge(START, g.add_node("write", write))
    g.add_branch("write", lambda size, lines: "write" if len(lines) < size else END, ["write", END])

    async def cost(size):
        app = kept(g)
        await go(app, {"size": size})
        tracemalloc.start()
        history = await app.threads.history("t")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        lengths = [len(history[index].state["lines"]) for index in (size, 1, size // 2)]
        assert lengths == [size, 1, size // 2]
        return peak

    await assert_linear(cost, 400)


@pytest.mark.parametrize("how", ["question", "stop"])
async def test_answering_open_questions_one_at_a_time_writes_little_for_each(how):
    async def ask(number: int, ctx: Context) -> int:
        return ctx.interrupt(number)

    item = ask if how == "question" else Chain[int]().then(blind, interrupt_before=True)

    async def cost(size):
        app = kept(Chain[list[int]]().then(each(item)), store := MemoryCheckpointer())
        *first, last = await pause(app, list(range(size)))
        for question in first:
            await pause(app, Resume(answers={question.id: 1 if question.takes_answer else None}))
        await go(app, Resume(answers={last.id: 1 if last.takes_answer else None}))
        return sum(map(len, store.read("t")))

    await assert_linear(cost, 20)
