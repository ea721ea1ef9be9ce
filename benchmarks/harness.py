"""Fair measurement on a noisy machine: entrants take turns, and only ratios are judged."""

import gc
import os
import tracemalloc
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from inspect import isawaitable
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from time import perf_counter
from types import ModuleType
from typing import Any

from rich.console import Console
from rich.table import Table

from entrants import OURS, is_peer

console = Console(highlight=False, markup=False)

# A trial does a job once, checks it, and gives its seconds. A long one gives those of each lap.
Trial = Callable[[], Awaitable[float | list[float]]]
Trials = Iterator[tuple[str, Trial]]  # of one library, by the name of the way
TURN_SECONDS = 0.03


def ways(library: ModuleType, graph: str, *arguments: object) -> Any:
    found = getattr(library, graph)(*arguments) if hasattr(library, graph) else {}
    return found.items() if isinstance(found, dict) else [("", found)]


@contextmanager
def folder_on_disk() -> Iterator[Path]:
    """Not in the system's temporary folder, which may be in memory, where a sync is free."""
    with TemporaryDirectory(dir=Path(__file__).parent) as name:
        os.sync()  # or this entrant's first sync would pay for what the last one left
        yield Path(name)


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.iterdir())


async def timed(run: Callable[..., Any], *arguments: object) -> tuple[Any, float]:
    """The result of a call, awaited if need be, and the seconds that it took."""
    started = perf_counter()
    result = run(*arguments)
    if isawaitable(result):
        result = await result
    return result, perf_counter() - started


def check(result: object, expected: object) -> None:
    if result != expected:
        raise RuntimeError(f"the result is {result!r:.200}, not {expected!r:.200}")


async def race(
    trials: Mapping[Any, Trial],
    rounds: int,
    is_close: Callable[[dict[Any, float]], bool] = lambda figures: False,
) -> dict[Any, float]:
    """The seconds of each trial in the best of its turns, or the mean of the best of each lap.

    Noise only ever adds time, so the best turn is the steadiest figure. The garbage collector stays
    on, as it is for users, but nobody pays for another's garbage or for the peers' modules. After
    three rounds, whoever is far behind both us and the fastest peer sits the rest out. While the
    result `is_close`, the race goes on, for at most as many rounds again.
    """
    best: dict[Any, float] = {}
    best_laps: dict[Any, list[float]] = {}
    gc.collect()
    gc.freeze()  # for good, or each later collection would go through the peers' modules again
    for number in range(2 * rounds):
        if number >= rounds and not is_close(best):
            break
        for name, trial in trials.items():
            if number >= 3 and best[name] > 3 * _mark(best):
                continue
            laps = await _take_turn(trial)
            best_laps[name] = list(map(min, laps, best_laps.get(name, laps)))
            best[name] = fmean(best_laps[name])
    return best


async def _take_turn(trial: Trial) -> list[float]:
    """The seconds of each lap. A quick trial is repeated, so that it pays for its collections."""
    gc.collect()
    repeats, started = [], perf_counter()
    while not repeats or perf_counter() - started < TURN_SECONDS:
        seconds = await trial()
        repeats.append(seconds if isinstance(seconds, list) else [seconds])
    return [fmean(lap) for lap in zip(*repeats, strict=True)]


def _mark(best: Mapping[Any, float]) -> float:
    ours = [seconds for name, seconds in best.items() if name[0] == OURS]
    peers = [seconds for name, seconds in best.items() if is_peer(name[0])]
    return max(*ours, min(peers, default=0))


async def peak_bytes(trial: Trial) -> float:
    """The most memory that a trial holds at once, as tracemalloc counts it."""
    gc.collect()
    tracemalloc.start()
    try:
        await trial()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def show(figures: Mapping[str, float], unit: str) -> None:
    table = Table("", unit, box=None)
    table.columns[1].justify = "right"
    for name, figure in figures.items():
        table.add_row(name, f"{figure:,.2f}")
    console.print(table)
