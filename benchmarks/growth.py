"""Each workload at ten times its size, in each of our ways. The one that grows most is shown."""

import asyncio
import gc

from entrants import OURS, library
from harness import peak_bytes, race
from jobs import JOBS, Job
from report import table

MOST_TIME = 15  # "about ten times", on a machine whose speed swings
MOST_MEMORY = 10.5  # lists and dicts grow in jumps
HEAD = ["Ten times the size", "Times the time", "Without the collector", "Times the memory"]


async def grow(job: Job) -> list[float]:
    small, large = job.size, 10 * job.size
    sized = {n: dict(job.trials(library(OURS), n)) for n in (small, large)}
    ways = list(sized[small])
    if job.rounds == 1:  # it takes minutes, so only the costliest way is grown
        costs = {way: await trial() for way, trial in sized[small].items()}
        ways = [max(costs, key=costs.get)]
    trials = {(OURS, way, n): sized[n][way] for n in sized for way in ways}
    seconds = await race(trials, min(job.rounds, 4))
    gc.disable()
    uncollected = await race(trials, min(job.rounds, 4))
    gc.enable()
    peaks = {key: await peak_bytes(trial) for key, trial in trials.items()}
    return [
        max(figures[OURS, way, large] / figures[OURS, way, small] for way in ways)
        for figures in (seconds, uncollected, peaks)
    ]


def measure() -> tuple[str, bool]:
    """Full collections begin only past a number of live objects, so time is judged without them."""
    rows, met = [], True
    for name, job in JOBS.items():
        if name not in ("import", "bytes", "concurrent-memory"):
            _, time, memory = factors = asyncio.run(grow(job))
            rows.append([job.title.partition(":")[0], *(f"{factor:.1f}" for factor in factors)])
            met &= time <= MOST_TIME and memory <= MOST_MEMORY
    return table(HEAD, rows), met
