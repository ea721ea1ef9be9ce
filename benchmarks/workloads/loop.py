"""1,000 laps of one async node that adds one to a field of the state; building is not timed."""

from dataclasses import dataclass
from typing import Literal, TypedDict

from burr.core import ApplicationBuilder, Condition, State, action, default
from pydantic_graph import GraphBuilder

from edgewise.compose import END, START, Command, StateGraph
from harness import Entrant, Target, race, show

LAPS = 1_000


class Count(TypedDict):
    n: int


async def add_one(state: Count) -> Count:
    return {"n": state["n"] + 1}


def again(state: Count) -> Literal["lap", "__end__"]:
    return "lap" if state["n"] < LAPS else END


async def add_one_and_go(state: Count) -> Command[Literal["lap", "__end__"], Count]:
    n = state["n"] + 1
    return Command(update={"n": n}, goto="lap" if n < LAPS else END)


def state_graph(node, router=None):
    graph = StateGraph[Count](max_steps=LAPS + 1)
    graph.add_edge(START, graph.add_node("lap", node))
    if router:
        graph.add_branch("lap", router)
    app = graph.compile()

    async def run():
        return (await app.invoke({"n": 0}))["n"]

    return run


async def plain_python():
    state = {"n": 0}
    while again(state) == "lap":
        state = await add_one(state)
    return state["n"]


def burr():
    @action(reads=["n"], writes=["n"])
    async def lap(state: State) -> State:
        return state.update(n=state["n"] + 1)

    @action(reads=[], writes=[])
    async def done(state: State) -> State:
        return state

    # A function spares Burr the `eval` that a condition written with `expr` costs on each lap.
    more = Condition.lmda(lambda state: state["n"] < LAPS, ["n"])
    app = (
        ApplicationBuilder()
        .with_actions(lap=lap, done=done)
        .with_transitions(("lap", "lap", more), ("lap", "done", default))
        .with_entrypoint("lap")
        .build()
    )

    async def run():
        app.update_state(State({"n": 0}))
        _, _, state = await app.arun(halt_after=["done"])
        return state["n"]

    return run


def pydantic_graph():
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
        .branch(builder.match(int, matches=lambda n: n < LAPS).to(lap))
        .branch(builder.match(int).to(builder.end_node))
    )
    builder.add(builder.edge_from(builder.start_node).to(lap), builder.edge_from(lap).to(decision))
    graph = builder.build()
    return lambda: graph.run(state=Tally(), infer_name=False)


async def measure():
    ours = {
        "StateGraph, branch": state_graph(add_one, again),
        "StateGraph, Command": state_graph(add_one_and_go),
    }
    peers = {"Burr": burr(), "pydantic-graph": pydantic_graph()}
    runs = {"Plain Python": plain_python, **ours, **peers}
    entrants = {name: Entrant(run, expected=LAPS, units=LAPS) for name, run in runs.items()}
    cost = await race(entrants, rounds=20)
    show(cost, "µs a lap")
    peer, slowest = min(peers, key=cost.get), max(ours, key=cost.get)
    return [Target(f"{peer} over {slowest}", cost[peer] / cost[slowest], at_least=4)]
