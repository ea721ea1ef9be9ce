"""Graphs for `edgewise worker` and for its callers.

A node appends a line to the file `trace` as it starts, and `held` waits while the file `gate` is
there. Both are in the current folder.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import anyio

from edgewise.compose import Chain, Context


def log(*words):
    with open("trace", "a") as trace:
        trace.write(" ".join(map(str, [*words, os.getpid()])) + "\n")


async def first(n: int) -> tuple[int, int]:
    log("first", n)
    return n, n + 1


async def held(pair: tuple[int, int]) -> tuple[int, int, int]:
    log("held", pair[0])
    while Path("gate").exists():
        await anyio.sleep(0.05)
    return pair[0], pair[1] * 2, os.getpid()


async def last(found: tuple[int, int, int]) -> tuple[int, int]:
    log("last", found[0])
    return found[1:]


line = Chain[int](name="line").then(first).then(held).then(last)


@dataclass
class Draft:
    text: str


def write(topic: str) -> Draft:
    log("write", topic)
    return Draft(f"About {topic}")


def approve(draft: Draft, ctx: Context) -> str:
    return draft.text if ctx.interrupt(draft, expect=bool) else "refused"


review = Chain[str](name="review").then(write).then(approve)
