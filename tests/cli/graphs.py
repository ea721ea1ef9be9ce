"""The Python graphs that the command's tests name."""

import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import anyio

from edgewise.compose import END, START, Chain, Context, StateGraph, runnable
from edgewise.compose.checkpoint import FileCheckpointer, MemoryCheckpointer

print("importing")


@dataclass
class Order:
    item: str
    count: int


class Note(TypedDict):
    text: str


def prepare(text: str) -> str:
    with open("prepared", "a") as log:
        log.write("x")
    print("preparing")
    return text.upper()


def words(text: str) -> Iterator[str]:
    yield from (f"{word}." for word in text.split())


def double(order: Order) -> Order:
    return Order(order.item, order.count * 2)


def approve(text: str, ctx: Context) -> str:
    return f"sent {text}" if ctx.interrupt(f"Send {text}?", expect=bool) else "held"


def name(text: str, ctx: Context) -> str:
    return ctx.interrupt("Name?", expect=str)


def count(text: str, ctx: Context) -> int:
    return ctx.interrupt("How many?", expect=int)


def choose(text: str, ctx: Context) -> Order:
    return double(ctx.interrupt("What order?", expect=Order))


def flaky(text: str) -> str:
    if not os.path.exists("mended"):
        raise ValueError("the printer is jammed")
    return text


async def wait(text: str) -> str:
    print("waiting", flush=True)
    while not os.path.exists("mended"):
        await anyio.sleep(0.05)
    return text


def block(text: str) -> str:
    print("waiting", flush=True)
    while not os.path.exists("mended"):
        time.sleep(0.05)
    return text


def lock(text: str, ctx: Context) -> threading.Event:
    return threading.Event()


def untyped_lock(text, ctx: Context):
    return threading.Event()


def is_set(event: threading.Event) -> bool:
    return event.is_set()


def suffix(path: Path) -> str:
    return path.suffix


def size(value: list[int] | str) -> int:
    return len(value)


def sign(text: str) -> str:
    return f"{text}!"


shout = Chain[str]().then(prepare).then(words)
orders = Chain[Order]().then(double).compile()
sizes = runnable(size)
paths = Chain[Path]().then(suffix)
gate = Chain[str]().then(prepare).then(approve)
compiled_gate = Chain[str]().then(approve).compile()
in_memory = runnable(approve, checkpointer=MemoryCheckpointer())
form = Chain[str]().parallel({"name": name, "count": count})
counter = Chain[str]().then(count)
chooser = Chain[str]().then(choose)
jammed = Chain[str]().then(prepare).then(flaky)
slow = Chain[str]().then(prepare).then(wait)
blocked = Chain[str]().then(prepare).then(block)
live = Chain[str]().then(lock).then(is_set)
untyped = Chain[str]().then(untyped_lock).then(is_set)
miswired = Chain[str]().then(prepare).then(double)
own = runnable(approve, checkpointer=FileCheckpointer("kept"))

notes = StateGraph[Note]()
notes.add_node("sign", sign, into="text", interrupt_before=True)
notes.add_edges(START, "sign", END)
