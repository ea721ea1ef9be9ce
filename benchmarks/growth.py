"""Each workload at ten times its size, in each of our ways. The one that grows most is shown."""

import asyncio

from entrants import OURS, library
from harness import peak_bytes, race
from jobs import JOBS, Job
from report import table

MOST_TIME = 15  # "about ten times", on a machine whose speed swings
MOST_MEMORY = 10.5  # lists and dicts grow in jumps


async def grow(job: Job, size: int) -> tuple[float, float]:
    sized = {n: dict(job.trials(library(OURS), n)) for n in (size, 10 * size)}
    trials = {(OURS, way, n): trial for n in sized for way, trial in sized[n].items()}
    seconds = await race(trials, min(job.rounds, 5) + 1)
    peaks = {key: await peak_bytes(trial) for key, trial in trials.items()}
    time, memory = (
        max(figures[OURS, way, 10 * size] / figures[OURS, way, size] for way in sized[size])
        for figures in (seconds, peaks)
    )
    return time, memory


def measure() -> tuple[str, bool]:
    rows, met = [], True
    for name, job in JOBS.items():
        if name not in ("import", "bytes", "concurrent-memory"):
            time, memory = asyncio.run(grow(job, job.size))
            rows.append([job.title.partition(":")[0], f"{time:.1f}", f"{memory:.1f}"])
            met &= time <= MOST_TIME and memory <= MOST_MEMORY
    return table(["Ten times the size", "Times the time", "Times the memory"], rows), met
