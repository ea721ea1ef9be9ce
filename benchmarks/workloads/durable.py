"""200 steps that each add 1 KB to a list, each synced to a new SQLite database (WAL, FULL)."""

import operator
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal, TypedDict

from burr.core import ApplicationBuilder, Condition, State, action, default
from burr.core.persistence import SQLitePersister
from langgraph import graph as langgraph
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from edgewise.compose import END, START, StateGraph
from edgewise.compose.checkpoint import SqliteCheckpointer
from harness import Entrant, Target, race, show

from ._stores import connect, kilobyte

STEPS = 200
TEXTS = [kilobyte(number) for number in range(STEPS)]


class Notes(TypedDict):
    notes: Annotated[list[str], operator.add]


def extend(notes, writes):
    return [*notes, *(note for write in writes for note in write)]


class DeltaNotes(TypedDict):
    # With no snapshot within the run, this is the least that LangGraph can store.
    notes: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=10 * STEPS)]


async def add_note(state: Notes) -> Notes:
    return {"notes": [TEXTS[len(state["notes"])]]}


def again(state: Notes) -> Literal["step", "__end__"]:
    return "step" if len(state["notes"]) < STEPS else END


async def ours(path):
    graph = StateGraph[Notes](max_steps=STEPS + 1)
    graph.add_edge(START, graph.add_node("step", add_note))
    graph.add_branch("step", again)
    with SqliteCheckpointer(path) as store:
        state = await graph.compile(checkpointer=store).invoke({"notes": []}, thread_id="t")
    return state["notes"]


async def bare_inserts(path):
    with closing(connect(path)) as db:
        db.execute("CREATE TABLE notes (note TEXT)")
        for text in TEXTS:
            with db:
                db.execute("INSERT INTO notes VALUES (?)", (text,))
        return [note for (note,) in db.execute("SELECT note FROM notes")]


async def lang_graph(schema, path):
    def step(state):
        count = len(state["notes"])
        goto = "step" if count + 1 < STEPS else langgraph.END
        return Command(update={"notes": [TEXTS[count]]}, goto=goto)

    graph = langgraph.StateGraph(schema).add_node(step).add_edge(langgraph.START, "step")
    config = {"configurable": {"thread_id": "t"}, "recursion_limit": STEPS + 1}
    with closing(connect(path)) as db:
        app = graph.compile(checkpointer=SqliteSaver(db))
        # By default it starts the next step before the last is written.
        return app.invoke({"notes": []}, config, durability="sync")["notes"]


async def burr(path):
    @action(reads=["notes"], writes=["notes"])
    def step(state: State) -> State:
        return state.append(notes=TEXTS[len(state["notes"])])

    @action(reads=[], writes=[])
    def done(state: State) -> State:
        return state

    more = Condition.lmda(lambda state: len(state["notes"]) < STEPS, ["notes"])
    with closing(connect(path)) as db:
        persister = SQLitePersister(str(path), connection=db)
        persister.initialize()
        app = (
            ApplicationBuilder()
            .with_actions(step=step, done=done)
            .with_transitions(("step", "step", more), ("step", "done", default))
            .with_entrypoint("step")
            .with_state(notes=[])
            .with_identifiers(app_id="t")
            .with_state_persister(persister)
            .build()
        )
        return app.run(halt_after=["done"])[2]["notes"]


async def measure():
    lang_graphs = {
        "LangGraph": partial(lang_graph, Notes),
        "LangGraph, DeltaChannel": partial(lang_graph, DeltaNotes),
    }
    peers = {**lang_graphs, "Burr": burr}
    jobs = {"Bare inserts": bare_inserts, "StateGraph": ours, **peers}
    size = {}

    async def in_new_folder(name):
        # Not the system's temporary folder, which may be in memory, where a sync is free.
        with TemporaryDirectory(dir=Path(__file__).parent) as folder:
            notes = await jobs[name](Path(folder, "runs.db"))
            size[name] = sum(file.stat().st_size for file in Path(folder).iterdir()) / 1024
        return notes

    entrants = {name: Entrant(partial(in_new_folder, name), TEXTS, STEPS) for name in jobs}
    cost = await race(entrants, rounds=7)
    show(cost, "µs a step")
    show(size, "KiB stored")
    fastest, smallest = min(peers, key=cost.get), min(lang_graphs, key=size.get)
    return [
        Target(f"{fastest} over StateGraph", cost[fastest] / cost["StateGraph"], at_least=1.5),
        Target(f"store of {smallest} over ours", size[smallest] / size["StateGraph"], 1.25),
    ]
