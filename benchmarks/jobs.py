"""The workloads: what each entrant must do, how that is checked, and what ratio we must reach."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory
from time import perf_counter
from types import ModuleType

import turns
from harness import Trials, check, folder_on_disk, size_of, timed, ways
from parts import STAGES, TOKENS, SlowModel, awaited_numbers, kilobyte, numbers
from turns import CHATS, LONG_HISTORY, THREADS


@dataclass(frozen=True)
class Job:
    title: str
    trials: Callable[[ModuleType, int], Trials]  # of one library, by the name of the way
    size: int
    unit: str
    scale: float  # from a trial's figure to the unit
    must: float = 1  # the fastest peer's cost over ours
    aim: float | None = None
    rounds: int = 15
    memory: bool = False  # the figure is the trial's peak, and not its time
    rate: bool = False  # the figure is shown as one over the cost


def counting(graph: str, library: ModuleType, size: int) -> Trials:
    """A run from 0, in which `size` nodes or laps each add one."""

    async def trial(run):
        result, seconds = await timed(run)
        check(result, size)
        return seconds

    return ((name, partial(trial, run)) for name, run in ways(library, graph, size))


def heard(library: ModuleType, size: int) -> Trials:
    """The listener hears of the end of each node."""
    ends: list[None] = []

    async def trial(run):
        ends.clear()
        result, seconds = await timed(run)
        check((result, len(ends)), (size, size))
        return seconds

    found = ways(library, "heard_chain", size, partial(ends.append, None))
    return ((name, partial(trial, run)) for name, run in found)


def streaming(source: object, library: ModuleType, size: int) -> Trials:
    async def trial(stream):
        started, expected = perf_counter(), STAGES
        async for n in stream():
            if n != expected:
                check(n, expected)
            expected += 1
        check(expected, size + STAGES)
        return perf_counter() - started

    return ((name, partial(trial, run)) for name, run in ways(library, "stages", size, source))


def first_token(library: ModuleType, depth: int) -> Trials:
    """Each graph runs one small node, then the next graph; the innermost then runs a model."""

    async def trial(stream):
        started, arrivals = perf_counter(), []
        async for token in stream():
            arrivals.append((token, perf_counter()))
        check([token for token, _ in arrivals], TOKENS)
        return arrivals[0][1] - started

    return ((name, partial(trial, run)) for name, run in ways(library, "nested", depth))


def concurrent(library: ModuleType, runs: int) -> Trials:
    """Each run has three nodes, of which the second waits until all runs have got there."""

    async def trial(run):
        results, seconds = await timed(lambda: asyncio.gather(*(run() for _ in range(runs))))
        check(results, [3] * runs)
        return seconds

    return ((name, partial(trial, run)) for name, run in ways(library, "served", SlowModel(runs)))


def durable(library: ModuleType, steps: int, *, stored: bool = False) -> Trials:
    texts = [kilobyte(number) for number in range(steps)]

    async def trial(run):
        with folder_on_disk() as folder:
            notes, seconds = await timed(run, folder / "runs.db")
            check(notes, texts)
            size = size_of(folder)
        return size if stored else seconds

    return ((name, partial(trial, run)) for name, run in ways(library, "durable", texts))


def building(library: ModuleType, size: int) -> Trials:
    checked = set()

    async def trial(build):
        run, seconds = await timed(build)
        if build not in checked:  # once, as some take far longer to run the graph than to build it
            check(await run(), size)
            checked.add(build)
        return seconds

    return ((name, partial(trial, build)) for name, build in ways(library, "build", size))


def importing(library: ModuleType, size: int) -> Trials:
    """In a new process, with the bytecode cached as it is for users."""
    cache = TemporaryDirectory()
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache.name}

    async def trial(cache=cache):  # holds the folder
        code = (
            f"from time import perf_counter as now; t = now(); {library.IMPORT}; print(now() - t)"
        )
        return float(subprocess.check_output([sys.executable, "-c", code], env=environment))

    if hasattr(library, "IMPORT"):
        yield "", trial


MICRO, MILLI, KIB = 1e6, 1e3, 1 / 1024
# fmt: off
AGENT_JOBS = {
    "agent": Job("An agent's turn in memory", turns.in_memory,
                 turns.TOKENS, "ms of CPU", MILLI, 5, 10, rounds=20),
    "agent-history": Job("In memory, after a long history",
                         partial(turns.in_memory, exchanges=LONG_HISTORY),
                         turns.TOKENS, "ms of CPU", MILLI, 5, 10, rounds=20),
    "stored": Job("Stored in SQLite, 24 threads in turn", turns.stored,
                  THREADS, "ms of CPU", MILLI / THREADS, 3, 6, rounds=3),
    "stored-history": Job("Stored, after a long history",
                          partial(turns.stored, exchanges=LONG_HISTORY, laps=3),
                          THREADS, "ms of CPU", MILLI / THREADS, 3, 6, rounds=2),
    "stored-bytes": Job("Bytes stored by a turn", partial(turns.stored, size=True),
                        THREADS, "KiB", KIB / THREADS, 6, 15, rounds=1),
    "chats": Job("200 stored chats at once on one file",
                 partial(turns.stored, laps=2, at_once=True),
                 CHATS, "turns a second", 1 / CHATS, 3, 6, rounds=2, rate=True),
    "openai": Job("A turn through the `openai` SDK", turns.through_openai,
                  turns.TOKENS, "ms of CPU", MILLI, rounds=3),
}
GRAPH_JOBS = {
    "chain": Job("Chain of 100 async nodes", partial(counting, "chain"),
                 100, "µs a node", MICRO / 100, 7, 12, rounds=30),
    "blocking": Job("The same with plain `def`, from blocking code",
                    partial(counting, "blocking_chain"), 100, "µs a node", MICRO / 100, 2.5, 5),
    "loop": Job("Loop of 1,000 laps over a state", partial(counting, "loop"),
                1_000, "µs a lap", MICRO / 1_000, 6, 10, rounds=30),
    "fan-out": Job("Fan-out to 100 and join", partial(counting, "fan_out"),
                   100, "µs a branch", MICRO / 100, 5, 8),
    "stream": Job("5,000 chunks through five stages", partial(streaming, numbers),
                  5_000, "µs a chunk", MICRO / 5_000, 10, 15),
    "durable": Job("Durable step of 1 KB on SQLite", durable,
                   200, "ms a step", MILLI / 200, 1.5, 2.5, rounds=20),
    "bytes": Job("Bytes stored by 200 such steps", partial(durable, stored=True),
                 200, "KiB", KIB, 1.25, 1.8, rounds=1),
    "build": Job("Build and compile 1,000 nodes", building,
                 1_000, "ms", MILLI, 0.8, 1.2, rounds=20),
    "import": Job("Import", importing, 1, "ms", MILLI, 0.75, 1.3, rounds=6),
    "first-token": Job("First token through three nested graphs", first_token, 3, "µs", MICRO),
    "awaited-stream": Job("Five stages, with a source that awaits",
                          partial(streaming, awaited_numbers),
                          500, "µs a chunk", MICRO / 500, 2.5, 5),
    "hook": Job("Chain with one hook listening", heard, 100, "µs a node", MICRO / 100),
    "concurrent": Job("10,000 concurrent runs: time", concurrent,
                      10_000, "µs a run", MICRO / 10_000, rounds=1),
    "concurrent-memory": Job("1,000 concurrent runs: memory", concurrent,
                             1_000, "KiB a run", KIB / 1_000, memory=True),
}
# fmt: on
JOBS = AGENT_JOBS | GRAPH_JOBS
