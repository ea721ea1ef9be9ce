"""pydantic-graph, with steps, which are a little faster than its `BaseNode` classes.

Its steps are all async, and it has neither hooks nor a SQLite store. A stream is a value to it: a
step may return a generator, but the graph does not run, watch or close that, so its figures for
streams would be those of plain Python.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from pydantic_graph import GraphBuilder
from pydantic_graph.join import reduce_sum

from parts import names

IMPORT = "from pydantic_graph import GraphBuilder"


def adder():
    async def add_one(ctx):
        return ctx.inputs + 1

    return add_one


def start(builder):
    return partial(builder.build().run, inputs=0, infer_name=False)


def line(nodes):
    builder = GraphBuilder(input_type=int, output_type=int, auto_instrument=False)
    steps = [builder.step(node, node_id=f"n{i}") for i, node in enumerate(nodes)]
    for source, target in pairwise([builder.start_node, *steps, builder.end_node]):
        builder.add_edge(source, target)
    return start(builder)


def chain(size):
    return line([adder() for _ in range(size)])


def loop(size):
    @dataclass
    class Tally:
        n: int = 0

    builder = GraphBuilder(state_type=Tally, output_type=int, auto_instrument=False)

    @builder.step
    async def lap(ctx):
        ctx.state.n += 1
        return ctx.state.n

    decision = (
        builder.decision()
        .branch(builder.match(int, matches=lambda n: n < size).to(lap))
        .branch(builder.match(int).to(builder.end_node))
    )
    builder.add(builder.edge_from(builder.start_node).to(lap), builder.edge_from(lap).to(decision))
    graph = builder.build()
    return lambda: graph.run(state=Tally(), infer_name=False)


def fan_out(size):
    builder = GraphBuilder(input_type=int, output_type=int, auto_instrument=False)
    steps = [builder.step(adder(), node_id=name) for name in names(size)]
    total = builder.join(reduce_sum, initial=0)
    builder.add(
        builder.edge_from(builder.start_node).to(*steps),
        builder.edge_from(*steps).to(total),
        builder.edge_from(total).to(builder.end_node),
    )
    return start(builder)


def served(model):
    async def ask(ctx):
        return await model.answer(ctx.inputs)

    return line([adder(), ask, adder()])


def build(size):
    return partial(chain, size)
