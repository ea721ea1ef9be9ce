"""Measure edgewise beside its peers, and exit with 1 if a target is missed.

`make bench` installs the peers and runs everything; `make bench ARGS=chain` runs one workload.
"""

import argparse
import asyncio
import sys
from importlib.metadata import PackageNotFoundError
from time import perf_counter

import conversation
import growth
import mistakes
import reading
import report
from entrants import MODULES, library
from harness import console, peak_bytes, race, show
from jobs import AGENT_JOBS, GRAPH_JOBS, JOBS, Job

TABLES = {"growth": growth, "conversation": conversation, "reading": reading, "mistakes": mistakes}
SECTIONS = {
    "agents": list(AGENT_JOBS),
    "graphs": list(GRAPH_JOBS),
    "peers": list(JOBS),
    "all": [*JOBS, *TABLES],
}


async def compare(job: Job) -> report.Row:
    trials = {
        (name, way): trial for name in MODULES for way, trial in job.trials(library(name), job.size)
    }
    if job.memory:
        figures = {entrant: await peak_bytes(trial) for entrant, trial in trials.items()}
    else:
        figures = await race(trials, job.rounds, lambda best: report.Row(job, best).is_close)
    row = report.Row(job, figures)
    show(
        {", ".join(filter(None, name)): row.shown(cost) for name, cost in figures.items()}, job.unit
    )
    return row


def main() -> int:
    choices = [*SECTIONS["all"], *SECTIONS]
    parser = argparse.ArgumentParser(description="Measure edgewise beside its peers.")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(choices)}; default all")
    parser.add_argument(
        "--publish", action="store_true", help="rewrite docs/reference/benchmarks.md"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(choices):
        parser.error(f"there is no {min(unknown)!r}: choose from {', '.join(choices)}")
    chosen = [name for part in arguments.parts or ["all"] for name in SECTIONS.get(part, [part])]
    try:
        console.print(report.versions(), soft_wrap=True)
    except PackageNotFoundError as missing:
        sys.exit(f"{missing.name} is not installed: run the benchmarks with `make bench`")

    rows, tables, missed, began = {}, {}, [], perf_counter()
    for name in chosen:
        console.print(f"\n{JOBS[name].title if name in JOBS else name}", style="bold")
        started = perf_counter()
        if name in JOBS:
            rows[name] = asyncio.run(compare(JOBS[name]))
            outcome, met = str(rows[name]), rows[name].met
        else:
            outcome, met = TABLES[name].measure()
            tables[name] = outcome
        console.print(outcome, style="green" if met else "red", soft_wrap=True)
        console.print(f"It took {perf_counter() - started:.0f} s.", style="dim")
        if not met:
            missed.append(name)
    if arguments.publish:
        report.publish(rows, tables)
    verdict = f"MISSED: {', '.join(missed)}" if missed else "Every must is met"
    console.print(f"\n{verdict}. It all took {(perf_counter() - began) / 60:.1f} minutes.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
