"""What every entrant's graphs are made of, so that the framework is all that differs."""

import asyncio
import operator
import os
import random
import sqlite3
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, TypedDict

# Read when the peers are imported. Without these, three of them would contact their makers.
os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"
for prefix in "LANGSMITH", "LANGCHAIN":
    os.environ[f"{prefix}_TRACING"] = os.environ[f"{prefix}_TRACING_V2"] = "false"

SYNCED = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL"
STAGES = 5
TOKENS = ["Owls ", "hunt ", "at ", "night."]


class Count(TypedDict):
    n: int


class Parts(TypedDict):
    parts: Annotated[list[int], operator.add]


class Tally(Count, Parts):
    pass


class Notes(TypedDict):
    notes: Annotated[list[str], operator.add]


def names(count):
    return [f"n{i}" for i in range(count)]


async def add_one(n: int) -> int:
    return n + 1


def add_one_blocking(n: int) -> int:
    return n + 1


async def total(parts: list[int]) -> int:
    return sum(parts)


async def count_on(state: Count) -> Count:
    return {"n": state["n"] + 1}


def count_on_blocking(state: Count) -> Count:
    return {"n": state["n"] + 1}


async def add_part(state: Tally) -> Parts:
    return {"parts": [state["n"] + 1]}


async def add_up(state: Tally) -> Count:
    return {"n": sum(state["parts"])}


def fresh_add_one():
    """A new function for each node, as in a real graph. All have the same signature."""

    async def add_one(n: int) -> int:
        return n + 1

    return add_one


def fresh_count_on():
    async def count_on(state: Count) -> Count:
        return {"n": state["n"] + 1}

    return count_on


async def numbers(count: int) -> AsyncIterator[int]:
    for n in range(count):
        yield n


async def awaited_numbers(count: int) -> AsyncIterator[int]:
    for n in range(count):
        await asyncio.sleep(0)
        yield n


async def stage(chunks: AsyncIterator[int]) -> AsyncIterator[int]:
    async for n in chunks:
        yield n + 1


async def tokens(n: int) -> AsyncIterator[str]:
    for token in TOKENS:
        yield token
        await asyncio.sleep(0)


class SlowModel:
    """Answers only once `runs` callers wait for it: all are in flight, and no time is idle."""

    def __init__(self, runs):
        self.runs, self.waiting, self.full = runs, 0, asyncio.Event()

    async def answer(self, n: int) -> int:
        full = self.full
        self.waiting += 1
        if self.waiting == self.runs:
            self.waiting, self.full = 0, asyncio.Event()
            full.set()
        await full.wait()
        return n + 1

    async def on_state(self, state: Count) -> Count:
        return {"n": await self.answer(state["n"])}


def kilobyte(number: int) -> str:
    """No two are alike, as edgewise stores a repeated text only once."""
    return random.Random(number).randbytes(512).hex()


def connect(path: Path) -> sqlite3.Connection:
    """A connection as durable as `SqliteCheckpointer`'s: each commit is synced to the disk."""
    db = sqlite3.connect(path, check_same_thread=False)
    db.executescript(SYNCED)
    return db
