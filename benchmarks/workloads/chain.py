"""One run through 100 async nodes that each add one; building is not timed."""

from functools import partial
from itertools import pairwise

from burr.core import ApplicationBuilder, State, action
from pydantic_graph import GraphBuilder

from builders import BUILDERS, add_one
from harness import Entrant, Target, race, show

NODES = 100
NAMES = [f"n{i}" for i in range(NODES)]


async def plain_python():
    n = 0
    for _ in range(NODES):
        n = await add_one(n)
    return n


@action(reads=["n"], writes=["n"])
async def burr_add_one(state: State) -> State:
    return state.update(n=state["n"] + 1)


def burr():
    # An application is meant for one run. Winding it back spares Burr a build for each. Action
    # classes and a loop over `astep` are no faster than this.
    app = (
        ApplicationBuilder()
        .with_actions(**dict.fromkeys(NAMES, burr_add_one))
        .with_transitions(*pairwise(NAMES))
        .with_entrypoint(NAMES[0])
        .build()
    )

    async def run():
        app.update_state(State({"n": 0}))
        _, _, state = await app.arun(halt_after=NAMES[-1:])
        return state["n"]

    return run


def pydantic_graph():
    # Steps are a little faster than `BaseNode` classes.
    async def step(ctx):
        return ctx.inputs + 1

    builder = GraphBuilder(input_type=int, output_type=int, auto_instrument=False)
    steps = [builder.step(step, node_id=name) for name in NAMES]
    for source, target in pairwise([builder.start_node, *steps, builder.end_node]):
        builder.add_edge(source, target)
    return partial(builder.build().run, inputs=0, infer_name=False)


async def measure():
    ours = {name: partial(build([add_one] * NODES).invoke, 0) for name, build in BUILDERS.items()}
    peers = {"Burr": burr(), "pydantic-graph": pydantic_graph()}
    runs = {"Plain Python": plain_python, **ours, **peers}
    entrants = {name: Entrant(run, expected=NODES, units=NODES) for name, run in runs.items()}
    cost = await race(entrants, rounds=20)
    show(cost, "µs a node")
    peer = min(peers, key=cost.get)
    return [Target(f"{peer} over {name}", cost[peer] / cost[name], at_least=6) for name in ours]
