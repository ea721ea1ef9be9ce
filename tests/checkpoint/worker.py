"""The process that test_processes.py starts and kills: `worker.py JOB STORE-LOOP FOLDER [ANSWER]`.

It prints "ready" when its imports are done, starts on a line of input, and prints how its run
ended. Each piece of work first appends its name to FOLDER/trace, and the names of what it takes.
"""

import json
import operator
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Literal, TypedDict

import anyio

from edgewise.compose import (
    END,
    START,
    Chain,
    Context,
    Interrupted,
    Resume,
    RunError,
    StateGraph,
    each,
    task,
)
from edgewise.compose.checkpoint import FileCheckpointer, PostgresCheckpointer, SqliteCheckpointer

job, (kind, backend), folder = sys.argv[1], sys.argv[2].split("-"), Path(sys.argv[3])
LAPS = 3


def work(name, *takes):
    with (folder / "trace").open("a") as trace:
        trace.write(json.dumps([name, *takes]) + "\n")
    time.sleep(0.001)
    return name


def wait_for_the_gate():
    while (folder / "gate").exists():
        time.sleep(0.01)


class Tour(TypedDict):
    lap: int
    planned: str
    done: Annotated[list[str], operator.add]


def plan(state: Tour) -> dict:
    lap = state["lap"] + 1
    return {"lap": lap, "planned": work(f"{lap}/plan", *state["done"])}


@task
def charge(name: str, *takes: str) -> str:
    return work(name, *takes)


@task
async def notify(name: str, *takes: str) -> str:
    return work(name, *takes)


def bill(planned: str) -> list[str]:
    name = work(f"{planned}/bill", planned)
    first = charge(f"{name}/deposit")
    second = charge(f"{name}/rest", first)
    return [name, first, second, work(f"{name}/receipt", second)]


async def mail(planned: str) -> list[str]:
    name = work(f"{planned}/mail", planned)
    sent = await notify(f"{name}/notify")
    return [name, sent, work(f"{name}/sent", sent)]


def split(planned: str) -> list[str]:
    name = work(f"{planned}/split", planned)
    return [f"{name}:{number}" for number in range(5)]


def item(part: str) -> str:
    return work(part, part.partition(":")[0])


async def spell(items: list[str]) -> AsyncIterator[str]:
    yield work(f"{items[0]}/spell", *items)
    for name in items:
        await anyio.sleep(0.001)
        yield f" {name}"


async def relay(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
    name = ""
    async for chunk in chunks:
        name = name or work(f"{chunk}/relay")  # it runs beside its producer
        yield chunk
    yield f" {name}"


def gather(text: str) -> list[str]:
    names = text.split()
    return [*names, work(f"{names[0]}/gather", *names)]


def merge(state: Tour) -> dict:
    return {"done": [work(f"{state['lap']}/merge", *state["done"])]}


def again(lap: int) -> Literal["plan", "__end__"]:
    return "plan" if lap < LAPS else END


def tour():
    inner = Chain[str]().then(split).then(each(item, limit=2), name="items")
    inner = inner.then(spell).then(relay).then(gather)
    g = StateGraph[Tour]()
    g.add_edge(START, g.add_node("plan", plan))
    for name, node in {"bill": bill, "mail": mail, "inner": inner}.items():
        g.add_edge("plan", g.add_node(name, node, input=g.state["planned"], into="done"))
    g.add_edge(["bill", "mail", "inner"], g.add_node("merge", merge))
    g.add_branch("merge", again)
    return g, {"lap": 0, "planned": ""}


def quick(text: str) -> str:
    return work("quick")


def slow(text: str) -> str:
    work("slow")
    wait_for_the_gate()
    return "slow"


def dag_siblings():
    return Chain[str]().parallel({"quick": quick, "slow": slow}), ""


class Pair(TypedDict, total=False):
    text: str
    quick: str
    slow: str


def step_siblings():
    g = StateGraph[Pair]()
    for node in quick, slow:
        name = node.__name__
        g.add_edges(START, g.add_node(name, node, input=g.state["text"], into=name), END)
    return g, {"text": ""}


def item_siblings():
    def either(name: str) -> str:
        return {"quick": quick, "slow": slow}[name](name)

    return Chain[list[str]]().then(each(either)), ["slow", "quick"]


def pay(order: str, ctx: Context) -> str:
    work("pay")
    receipt = charge("payment")
    answer = ctx.interrupt(f"ship {order}?", expect=str)
    work(f"answered {answer}")
    wait_for_the_gate()
    return f"{receipt} for {order}: {answer}"


def shop():
    return Chain[str]().then(Chain[str]().then(pay), name="checkout"), "A17"


async def go_on(app, first_input):
    if sys.argv[4:]:
        return await app.invoke(Resume(sys.argv[4]), thread_id="t")
    while store.is_claimed("t"):  # a killed process's lease is running out
        await anyio.sleep(0.05)
    if "t" not in await app.threads.list():
        return await app.invoke(first_input, thread_id="t")
    if (snapshot := await app.threads.get("t")).status == "finished":
        return snapshot.output
    return await app.invoke(Resume(), thread_id="t")


def open_store():
    if kind == "postgres":
        return PostgresCheckpointer((folder / "dsn").read_text())
    return {"sqlite": SqliteCheckpointer, "file": FileCheckpointer}[kind](folder / "store")


graph, first_input = globals()[job]()
print("ready", flush=True)
input()
with open_store() as store:
    app = graph.compile(checkpointer=store)
    try:
        ending = {"output": anyio.run(go_on, app, first_input, backend=backend)}
    except Interrupted as paused:
        ending = {"asks": [[*ask.path, ask.payload] for ask in paused.interrupts]}
    except RunError as error:
        ending = {"error": error.code, "message": str(error)}
print(json.dumps(ending), flush=True)
