"""Graphs for real server processes. They work with files in the current folder."""

import os
import time
from pathlib import Path

import anyio

from edgewise.compose import Chain, Context
from edgewise.compose.checkpoint import PostgresCheckpointer, SqliteCheckpointer


def note(node: str) -> None:
    with Path("trace").open("a") as trace:
        print(node, os.getpid(), file=trace)


def first(n: int) -> int:
    note("first")
    return n + 1


async def held(n: int) -> int:
    note("held")
    while not Path("go").exists():
        await anyio.sleep(0.02)
    return n * 2


def blocked(n: int) -> int:
    note("held")
    while not Path("go").exists():
        time.sleep(0.02)
    return n * 2


def last(n: int) -> int:
    note("last")
    return n + 100


def ask(n: int, ctx: Context) -> int:
    return n * ctx.interrupt("Times what?", expect=int)


dsn = os.environ.get("SHARED_DATABASE")
store = PostgresCheckpointer(dsn) if dsn else SqliteCheckpointer("shared.db")
line = Chain[int](name="line").then(first).then(held).then(last).compile(checkpointer=store)
review = Chain[int](name="review").then(first).then(ask).compile(checkpointer=store)
blocking = Chain[int](name="blocking").then(blocked).then(last).compile(checkpointer=store)
plain = Chain[int](name="plain").then(first).then(ask)
