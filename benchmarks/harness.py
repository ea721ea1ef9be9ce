"""Fair measurement on a noisy machine: entrants take turns, and only ratios are judged."""

import gc
import time
import tracemalloc
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.table import Table

console = Console(highlight=False, markup=False)


@dataclass(frozen=True)
class Entrant:
    """One way to do a job of `units` nodes, chunks or laps, and the result that it must give.

    Where `run` makes something that cannot be compared, `read` gets the result from it, untimed.
    """

    run: Callable[[], Awaitable[object]]
    expected: object
    units: int
    read: Callable[[Any], Awaitable[object]] | None = None

    async def seconds(self, name: str) -> float:
        """Do the job once, check it, and say how long it took."""
        started = time.perf_counter()
        made = await self.run()
        elapsed = time.perf_counter() - started
        result = await self.read(made) if self.read else made
        if result != self.expected:
            raise RuntimeError(f"{name} gave {result!r}, not {self.expected!r}")
        return elapsed


@dataclass(frozen=True)
class Target:
    """A measured ratio and the bounds that it must keep."""

    what: str
    ratio: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        too_low = self.at_least is not None and self.ratio < self.at_least
        too_high = self.at_most is not None and self.ratio > self.at_most
        return not (too_low or too_high)

    def __str__(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        wanted = ", ".join(f"{word} {n:g}" for word, n in bounds.items() if n is not None)
        return f"{'met' if self.met else 'MISSED':6}  {self.what}: {self.ratio:.2f} ({wanted})"


async def race(
    entrants: Mapping[str, Entrant], *, rounds: int, turn_seconds: float = 0.05
) -> dict[str, float]:
    """Microseconds a unit for each entrant, in the best of its turns.

    Noise only ever adds time, so the best turn is the steadiest figure. Turns are equally long,
    which gives slow and fast entrants the same chance of a quiet one. The garbage collector stays
    on, as it is for users, but nobody pays for another's garbage.
    """
    best = dict.fromkeys(entrants, float("inf"))
    for _ in range(rounds):
        for name, entrant in entrants.items():
            gc.collect()
            runs, elapsed = 0, 0.0
            while elapsed < turn_seconds:
                elapsed += await entrant.seconds(name)
                runs += 1
            best[name] = min(best[name], elapsed * 1e6 / runs / entrant.units)
    return best


async def peak_kib(entrants: Mapping[str, Entrant]) -> dict[str, float]:
    """The most memory that one run of each entrant holds at once, as tracemalloc counts it."""
    peaks = {}
    for name, entrant in entrants.items():
        gc.collect()
        tracemalloc.start()
        try:
            await entrant.seconds(name)
            peaks[name] = tracemalloc.get_traced_memory()[1] / 1024
        finally:
            tracemalloc.stop()
    return peaks


def show(figures: Mapping[str, float], unit: str) -> None:
    table = Table("", unit, box=None)
    table.columns[1].justify = "right"
    for name, figure in figures.items():
        table.add_row(name, f"{figure:,.2f}")
    console.print(table)
