"""Run the workloads, print their figures, and exit with 1 if a target is missed.

A workload is a file in workloads/ with a docstring and `async def measure() -> list[Target]`.
`make bench` installs the peers and runs them all; `make bench ARGS=chain` runs one.
"""

import argparse
import asyncio
import os
import platform
import sys
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from harness import console

HERE = Path(__file__).parent
WORKLOADS = sorted(file.stem for file in HERE.glob("workloads/[!_]*.py"))


def versions() -> str:
    lines = (HERE / "peers.txt").read_text("utf-8").splitlines()
    peers = [line.partition("==")[0] for line in lines if "==" in line]
    try:
        return ", ".join(f"{name} {version(name)}" for name in ["anyio", *peers])
    except PackageNotFoundError as missing:
        sys.exit(f"{missing.name} is not installed: run the benchmarks with `make bench`")


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure edgewise beside its peers.")
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; default all")
    chosen = parser.parse_args().workloads or WORKLOADS
    for name in chosen:
        if name not in WORKLOADS:
            parser.error(f"there is no workload {name!r}: choose from {', '.join(WORKLOADS)}")

    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    console.print(f"Python {platform.python_version()} with asyncio on {machine}\n{versions()}")
    missed = 0
    for name in chosen:
        workload = import_module(f"workloads.{name}")
        console.print(f"\n{name}: {workload.__doc__}", style="bold")
        for target in asyncio.run(workload.measure()):
            console.print(str(target), style="green" if target.met else "red", soft_wrap=True)
            missed += not target.met
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
