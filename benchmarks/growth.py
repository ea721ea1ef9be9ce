"""Each workload at ten times its size, in each of our ways. The one that grows most is shown."""

import asyncio
import gc
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import turns
from entrants import OURS, library
from harness import Trials, console, peak_bytes, race
from jobs import GRAPH_JOBS
from report import table
from turns import CHATS, LONG_HISTORY, THREADS, TOKENS

MOST_TIME = 15  # "about ten times", on a machine whose speed swings
MOST_MEMORY = 10.5  # lists and dicts grow in jumps
HEAD = ["Ten times the size", "Times the time", "Without the collector", "Times the memory"]


@dataclass(frozen=True)
class Workload:
    title: str
    trials: Callable[[ModuleType, int], Trials]
    size: int  # the smaller of the two
    rounds: int = 3


def of_job(name: str) -> Workload:
    job = GRAPH_JOBS[name]
    return Workload(job.title, job.trials, job.size)


def varying(trials: Callable[..., Trials], setting: str, **fixed: object) -> Callable[..., Trials]:
    return lambda entrant, size: trials(entrant, **{setting: size}, **fixed)


# fmt: off
WORKLOADS = [
    Workload("An agent's turn: 200 tokens", turns.in_memory, TOKENS),
    Workload("An agent's turn: 200 earlier exchanges",
             varying(turns.in_memory, "exchanges"), LONG_HISTORY),
    Workload("An agent's turn: 6 graphs around it", turns.nested, 6),
    Workload("A stored turn: 200 tokens",
             varying(turns.stored, "tokens", threads=2, laps=2), TOKENS),
    Workload("A stored turn: 200 earlier exchanges",
             varying(turns.stored, "exchanges", threads=2, laps=2), LONG_HISTORY, rounds=1),
    Workload("A stored turn: 6 graphs around it", partial(turns.nested, on_disk=True), 6),
    Workload("24 stored threads in turn, with short answers",
             partial(turns.stored, tokens=10, laps=1), THREADS, rounds=1),
    Workload("20 stored chats at once, with short answers",
             partial(turns.stored, tokens=10, laps=1, at_once=True), CHATS // 10, rounds=1),
    *map(of_job, ["chain", "blocking", "loop", "fan-out", "stream", "durable", "build",
                  "first-token", "awaited-stream", "hook"]),
    Workload("1,000 concurrent runs", GRAPH_JOBS["concurrent"].trials, 1_000, rounds=1),
]
# fmt: on


async def grow(workload: Workload) -> list[float]:
    small, large = workload.size, 10 * workload.size
    sized = {n: dict(workload.trials(library(OURS), n)) for n in (small, large)}
    ways = list(sized[small])
    if workload.rounds == 1 and len(ways) > 1:  # It is slow, so only the costliest way is grown.
        costs = {way: await trial() for way, trial in sized[small].items()}
        ways = [max(costs, key=costs.get)]
    trials = {(OURS, way, n): sized[n][way] for way in ways for n in sized}

    def factor(figures):
        return max(figures[OURS, way, large] / figures[OURS, way, small] for way in ways)

    def is_high(figures):
        return factor(figures) > MOST_TIME

    seconds = await race(trials, workload.rounds)
    gc.disable()
    uncollected = await race(trials, workload.rounds, is_high)
    gc.enable()
    peaks = {key: await peak_bytes(trial) for key, trial in trials.items()}
    return [factor(figures) for figures in (seconds, uncollected, peaks)]


def measure() -> tuple[str, bool]:
    """Full collections begin only past a number of live objects, so time is judged without them."""
    rows, met = [], True
    for workload in WORKLOADS:
        _, time, memory = factors = asyncio.run(grow(workload))
        rows.append([workload.title, *(f"{factor:.1f}" for factor in factors)])
        if time > MOST_TIME or memory > MOST_MEMORY:
            console.print(f"MISSED: {workload.title}", style="red")
            met = False
    return table(HEAD, rows), met
