"""Building and compiling a line of 500 nodes, and one of 5,000."""

from builders import BUILDERS
from harness import Entrant, Target, race, show

FEW, MANY = 500, 5_000


def adders(count):
    """A new function for each node, as in a real graph, so a cache of signatures is no help."""

    def adder():
        async def add_one(n: int) -> int:
            return n + 1

        return add_one

    return [adder() for _ in range(count)]


def compiler(build, count):
    async def run():
        return build(adders(count))

    return Entrant(run, expected=count, units=count, read=lambda app: app.invoke(0))


async def measure():
    entrants = {
        f"{name}, {count:,}": compiler(build, count)
        for name, build in BUILDERS.items()
        for count in (FEW, MANY)
    }
    cost = await race(entrants, rounds=5)
    show(cost, "µs a node")
    targets = []
    for name in BUILDERS:
        growth = cost[f"{name}, {MANY:,}"] * MANY / (cost[f"{name}, {FEW:,}"] * FEW)
        targets.append(Target(f"{name}, time for {MANY:,} over {FEW:,}", growth, at_most=15))
    return targets
