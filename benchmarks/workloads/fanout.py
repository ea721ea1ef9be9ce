"""One async node that adds one, over 1,000 and 10,000 numbers: by `Send`, and by `each`."""

import operator
from functools import partial
from typing import Annotated, TypedDict

from builders import add_one
from edgewise.compose import END, START, Chain, Send, StateGraph, each
from harness import Entrant, Target, peak_kib, race, show

FEW, MANY = 1_000, 10_000


class Added(TypedDict):
    results: Annotated[list[int], operator.add]


class Numbers(Added):
    numbers: list[int]


def spread(numbers: list[int]) -> list[Send[int]]:
    return [Send("add", n) for n in numbers]


async def add(n: int) -> Added:
    return {"results": [n + 1]}


def by_send():
    graph = StateGraph[Numbers]()
    graph.add_edge(graph.add_node("add", add), END)
    graph.add_branch(START, spread, ["add"])
    app = graph.compile()

    async def run(numbers):
        return (await app.invoke({"numbers": numbers}))["results"]

    return run


def entrant(run, count):
    return Entrant(partial(run, list(range(count))), list(range(1, count + 1)), units=count)


async def measure():
    ways = {"Send": by_send(), "each": Chain[list[int]]().then(each(add_one)).compile().invoke}
    entrants = {
        f"{name}, {count:,}": entrant(run, count)
        for name, run in ways.items()
        for count in (FEW, MANY)
    }
    cost = await race(entrants, rounds=10)
    show(cost, "µs an item")
    peaks = await peak_kib(entrants)
    show(peaks, "peak KiB")

    targets = []
    for name in ways:
        few, many, sizes = f"{name}, {FEW:,}", f"{name}, {MANY:,}", f"{MANY:,} over {FEW:,}"
        time, memory = cost[many] * MANY / (cost[few] * FEW), peaks[many] / peaks[few]
        targets.append(Target(f"{name}, time for {sizes}", time, at_most=15))
        targets.append(Target(f"{name}, memory for {sizes}", memory, at_most=15))
    return targets
