"""Runs a second on one, two and four workers, and what the fleet adds to a run.

After `make servers`: `make bench-fleet`. Servers, workers and the caller share this machine.
"""

import asyncio
import os
import statistics
import sys
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE
from time import perf_counter

import psutil
import psycopg
from temporalio.client import Client

from edgewise.compose import Chain
from edgewise.compose.checkpoint import PostgresCheckpointer
from edgewise.fleet import remote
from harness import check, timed
from parts import add_one

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import local_cluster

WAIT, LIMIT, WAVES = 1, 10, 4


async def wait(n: int) -> int:
    await asyncio.sleep(WAIT)
    return n + 1


waiting = Chain[int](name="waiting").then(wait).then(wait).then(wait)
quick = Chain[int](name="quick").then(add_one).then(add_one).then(add_one)


def start_workers(stack, count, dsn, address, queue, limit):
    command = [sys.executable, "-m", "edgewise.cli", "worker", f"{__file__}:waiting"]
    command += [f"{__file__}:quick", "--address", address, "--queue", queue, "--limit", limit]
    options = {"env": {**os.environ, "EDGEWISE_POSTGRES": dsn}, "stderr": PIPE, "text": True}
    workers = [stack.enter_context(local_cluster.running(command, **options)) for _ in range(count)]
    for worker in workers:
        check(worker.stderr.readline().split()[0], "serving")


async def rate(app, runs, at_once):
    results, seconds = await timed(app.batch, range(runs), at_once)
    check(results, [n + 3 for n in range(runs)])
    return runs / seconds


def cpu_seconds():
    """Of this process and its descendants, by program."""
    me = psutil.Process()
    used = {"caller": sum(me.cpu_times()[:2]), "worker": 0, "temporal": 0, "postgres": 0}
    for child in me.children(recursive=True):
        used[child.name() if child.name() in used else "worker"] += sum(child.cpu_times()[:4])
    return used


def log_position(dsn):
    with psycopg.connect(dsn) as db:
        return int(db.execute("SELECT pg_current_wal_lsn() - '0/0'").fetchone()[0])


async def scaling(client, address, dsn, store):
    print(f"Three nodes that wait {WAIT} s each, on workers that take {LIMIT} runs at a time")
    for count in 1, 2, 4:
        with ExitStack() as stack:
            start_workers(stack, count, dsn, address, f"q{count}", LIMIT)
            app = remote(client, waiting.compile(checkpointer=store), queue=f"q{count}")
            found = await rate(app, WAVES * LIMIT * count, 2 * LIMIT * count)
            print(
                f"  {count} workers: {found:.1f} runs/s, of at most {count * LIMIT / 3 / WAIT:.1f}"
            )


async def cost(client, address, dsn, store):
    stored = quick.compile(checkpointer=store)
    ways = {"in memory": quick.compile(), "on PostgreSQL": stored}
    ways["on the fleet"] = far = remote(client, stored, queue="quick")
    with ExitStack() as stack:
        start_workers(stack, 1, dsn, address, "quick", 100)
        seconds = {name: [] for name in ways}
        for _ in range(100):
            for name, app in ways.items():
                started = perf_counter()
                check(await app.invoke(0), 3)
                seconds[name].append(perf_counter() - started)
        print("One run of three nodes that do nothing: the median of 100")
        for name, found in seconds.items():
            print(f"  {name}: {statistics.median(found) * 1e3:.2f} ms")
        runs, before, position = 1000, cpu_seconds(), log_position(dsn)
        print(f"{runs} such runs, 50 at a time: {await rate(far, runs, 50):.0f} runs/s. For each:")
        for name, used in cpu_seconds().items():
            print(f"  {name}: {(used - before[name]) / runs * 1e3:.1f} ms of CPU")
        print(f"  PostgreSQL's log: {(log_position(dsn) - position) / runs / 1024:.1f} KiB")


async def main():
    with local_cluster.Postgres() as postgres, local_cluster.temporal() as address:
        client, dsn = await Client.connect(address), postgres.new_database()
        with PostgresCheckpointer(dsn) as store:
            await scaling(client, address, dsn, store)
            await cost(client, address, dsn, store)


if __name__ == "__main__":
    asyncio.run(main())
