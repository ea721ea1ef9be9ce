"""LangGraph. Its nodes hand each other state and not chunks, so it has no stages of a stream."""

from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, StreamWriter

from entrants.with_lcel import Listener
from parts import (
    Count,
    Notes,
    Tally,
    add_part,
    add_up,
    connect,
    count_on,
    count_on_blocking,
    fresh_count_on,
    names,
    tokens,
)

IMPORT = "from langgraph.graph import StateGraph"
CONFIG = {"recursion_limit": 1_000_000}


def line(nodes):
    graph = StateGraph(Count)
    for name, node in zip(names(len(nodes)), nodes, strict=True):
        graph.add_node(name, node)
    for source, target in pairwise([START, *names(len(nodes)), END]):
        graph.add_edge(source, target)
    return graph.compile()


async def final_count(app, **config):
    return (await app.ainvoke({"n": 0}, CONFIG | config))["n"]


def chain(size):
    return partial(final_count, line([count_on] * size))


def blocking_chain(size):
    app = line([count_on_blocking] * size)
    return lambda: app.invoke({"n": 0}, CONFIG)["n"]


def heard_chain(size, hear):
    return partial(final_count, line([count_on] * size), callbacks=[Listener(hear)])


def loop(size):
    async def lap(state):  # faster than a conditional edge
        n = state["n"] + 1
        return Command(update={"n": n}, goto="lap" if n < size else END)

    return partial(final_count, StateGraph(Count).add_node(lap).add_edge(START, "lap").compile())


def fan_out(size):
    graph = StateGraph(Tally).add_node("total", add_up)
    for name in names(size):
        graph.add_node(name, add_part).add_edge(START, name)
    return partial(final_count, graph.add_edge(names(size), "total").compile())


def nested(depth):
    async def app(state: Count, writer: StreamWriter):
        async for token in tokens(state["n"]):
            writer(token)

    for _ in range(depth):
        app = line([count_on, app])

    async def stream():
        async for _, token in app.astream({"n": 0}, stream_mode="custom", subgraphs=True):
            yield token

    return stream


def served(model):
    return partial(final_count, line([count_on, model.on_state, count_on]))


def extend(notes, writes):
    return [*notes, *(note for write in writes for note in write)]


class DeltaNotes(TypedDict):
    # With no snapshot within the run, this is the least that LangGraph can store.
    notes: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=100_000)]


def durable(texts):
    def step(state):
        count = len(state["notes"])
        goto = "step" if count + 1 < len(texts) else END
        return Command(update={"notes": [texts[count]]}, goto=goto)

    def run(schema, path):
        graph = StateGraph(schema).add_node(step).add_edge(START, "step")
        config = CONFIG | {"configurable": {"thread_id": "t"}}
        with closing(connect(path)) as db:
            app = graph.compile(checkpointer=SqliteSaver(db))
            # By default it starts the next step before the last is written.
            return app.invoke({"notes": []}, config, durability="sync")["notes"]

    return {"reducer": partial(run, Notes), "DeltaChannel": partial(run, DeltaNotes)}


def build(size):
    return lambda: partial(final_count, line([fresh_count_on() for _ in range(size)]))
