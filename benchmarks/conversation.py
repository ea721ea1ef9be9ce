"""A turn of a stored conversation, 10 and 1,000 turns in; a turn adds two messages of 1 KB."""

import shutil
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, TypedDict

from edgewise.compose import END, START, StateGraph
from edgewise.compose.checkpoint import SqliteCheckpointer
from harness import Entrant, Target, show

from ._stores import kilobyte

EARLY, LATE = 10, 1_000
ROUNDS = 8
calls = Counter()


def add(messages: list[str], more: list[str]) -> list[str]:
    calls["reducer"] += 1
    return messages + more


class Chat(TypedDict):
    messages: Annotated[list[str], add]


async def reply(state: Chat) -> Chat:
    calls["node"] += 1
    return {"messages": [kilobyte(len(state["messages"]))]}


def compiled(store):
    graph = StateGraph[Chat]()
    graph.add_edges(START, graph.add_node("reply", reply), END)
    return graph.compile(checkpointer=store)


async def take_turn(app, number):
    state = await app.invoke({"messages": [kilobyte(2 * number - 2)]}, thread_id="t")
    return len(state["messages"])


async def time_turn(folder, number):
    """On a copy, so that nothing of it is in memory. The turn after it then has the log at hand."""
    path = shutil.copy(folder / f"before{number}.db", folder / "copy.db")
    with SqliteCheckpointer(path) as store:
        app = compiled(store)
        await app.invoke({"messages": []}, thread_id="warm-up")
        calls.clear()
        entrant = Entrant(lambda: take_turn(app, number), expected=2 * number, units=1)
        cold, made = await entrant.seconds(f"turn {number}"), calls.total()
        entrant = Entrant(lambda: take_turn(app, number + 1), expected=2 * number + 2, units=1)
        return cold, await entrant.seconds(f"turn {number + 1}"), made


async def measure():
    with TemporaryDirectory(dir=Path(__file__).parent) as name:
        folder, size, cost, made = Path(name), {}, {}, {}
        for first, stop in (1, EARLY), (EARLY, LATE):
            with SqliteCheckpointer(folder / "chat.db") as store:
                app = compiled(store)
                for number in range(first, stop):
                    await take_turn(app, number)
            copy = shutil.copy(folder / "chat.db", folder / f"before{stop}.db")
            size[f"Before turn {stop:,}"] = copy.stat().st_size / 1024
        for number in [EARLY, LATE] * ROUNDS:
            cold, warm, made[number] = await time_turn(folder, number)
            for row, seconds in (
                (f"Turn {number:,}, read from the store", cold),
                (f"Turn {number + 1:,}, right after it", warm),
            ):
                cost[row] = min(seconds, cost.get(row, seconds))
    show({row: seconds * 1e3 for row, seconds in cost.items()}, "ms")
    show(size, "KiB stored")
    what = f"calls of nodes and reducers, turn {LATE:,} over turn {EARLY}"
    return [Target(what, made[LATE] / made[EARLY], at_most=1)]
