"""A turn of a stored conversation, 10 and 1,000 turns in; a turn adds two messages of 1 KB."""

import asyncio
import shutil
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, TypedDict

from edgewise.compose import END, START, StateGraph
from edgewise.compose.checkpoint import SqliteCheckpointer
from harness import check, timed
from parts import kilobyte
from report import number as figure
from report import table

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
    check(len(state["messages"]), 2 * number)


async def time_turn(folder, number):
    """On a copy, so that nothing of it is in memory. The turn after it then has the log at hand."""
    path = shutil.copy(folder / f"before{number}.db", folder / "copy.db")
    with SqliteCheckpointer(path) as store:
        app = compiled(store)
        await app.invoke({"messages": []}, thread_id="warm-up")
        calls.clear()
        _, cold = await timed(take_turn, app, number)
        made = calls.total()
        _, warm = await timed(take_turn, app, number + 1)
        return cold, warm, made


async def time_turns():
    with TemporaryDirectory(dir=Path(__file__).parent) as name:
        folder, turns = Path(name), {EARLY: [], LATE: []}
        for first, stop in (1, EARLY), (EARLY, LATE):
            with SqliteCheckpointer(folder / "chat.db") as store:
                app = compiled(store)
                for number in range(first, stop):
                    await take_turn(app, number)
            shutil.copy(folder / "chat.db", folder / f"before{stop}.db")
        for number in [EARLY, LATE] * ROUNDS:
            turns[number].append(await time_turn(folder, number))
    return [[min(column) for column in zip(*found, strict=True)] for found in turns.values()]


def measure() -> tuple[str, bool]:
    cold, warm, made = zip(*asyncio.run(time_turns()), strict=True)
    rows = [
        ["Read from the store (ms)", *(figure(seconds * 1e3) for seconds in cold)],
        ["The turn right after it (ms)", *(figure(seconds * 1e3) for seconds in warm)],
        ["Calls of nodes and reducers", *map(str, made)],
    ]
    return table(["", f"Turn {EARLY}", f"Turn {LATE:,}"], rows), made[1] <= made[0]
