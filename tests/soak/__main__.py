"""`make soak`: run trials until there have been enough kills, and print what they covered."""

import argparse
import gc
import itertools
import logging
import math
import os
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from contextlib import ExitStack
from multiprocessing.connection import wait
from tempfile import TemporaryDirectory

from edgewise.compose import GraphWarning
from local_cluster import Postgres

from .jobs import job_for
from .judge import FEATURES, Fault
from .sabotage import SABOTAGES
from .stores import Place
from .trial import FORKS, Trial
from .worker import Orders, Reporter, work

SHARES = {"sqlite": 5, "folder": 4, "postgres": 1}
# After each kill on PostgreSQL, a trial idles for four seconds while the worker's lease runs out.
AT_ONCE = {"sqlite": 2, "folder": 2, "postgres": 8}
MOST_FAULTS = 10


def parse_arguments():
    parser = argparse.ArgumentParser("make soak", description=__doc__)
    add = parser.add_argument
    add("--kills", type=int, default=10_000, help="how many must hit a live run")
    add("--stores", nargs="+", choices=SHARES, default=list(SHARES))
    add("--seed", type=int, default=0, help="the first seed")
    add("--trials", type=int, help="stop after this many seeds")
    add("--most-kills", type=int, default=24, help="in one trial")
    add("--restart-odds", type=float, default=0.03, help="that PostgreSQL crashes under a worker")
    add("--sabotage", choices=SABOTAGES, help="break the recording, to see the soak fail")
    return parser.parse_args()


def warm_up():
    """Do the imports and fill the caches that every worker would otherwise pay for."""
    import psycopg_pool  # noqa: F401

    for seed, backend in zip(range(4), itertools.cycle(["asyncio", "trio"])):
        log = Reporter(job := job_for(seed), asks=15)
        builder, orders = job.builder(log, pauses=True), Orders(seed, backend)
        work(builder, log, Place("memory").open, ["warm"], orders, lambda report: None)
    gc.collect()
    gc.freeze()


def try_seed(seed, place, options, supervisor):
    def stop_server():
        supervisor.send("restart")
        supervisor.recv()

    # Ending by an exception lets a trial take its worker with it.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        supervisor.send(Trial(seed, place, options, stop_server).run())
    except Exception as error:
        problem = str(error) if isinstance(error, Fault) else traceback.format_exc()
        supervisor.send(Fault(f"{problem}\n{job_for(seed)}"))


class Soak:
    def __init__(self, options, places, server):
        self.options, self.places, self.server = options, places, server
        self.counts, self.running = Counter(), {}
        self.seeds = itertools.islice(itertools.count(options.seed), options.trials)

    def run(self):
        try:
            while self._start_trials():
                for connection in wait(list(self.running)):
                    self._hear(connection)
        finally:
            for process, _, _ in self.running.values():
                process.terminate()
                process.join()

    def _start_trials(self):
        shares = sum(SHARES[kind] for kind in self.places)
        for kind, place in self.places.items():
            missing = self.options.kills * SHARES[kind] / shares - self.counts[kind]
            busy = sum(kind == other for _, _, other in self.running.values())
            for _ in range(busy, min(AT_ONCE[kind], math.ceil(missing))):
                if self.counts["faults"] >= MOST_FAULTS or (seed := next(self.seeds, None)) is None:
                    break
                ours, theirs = FORKS.Pipe()
                process = FORKS.Process(target=try_seed, args=(seed, place, self.options, theirs))
                process.start()
                theirs.close()
                self.running[ours] = process, seed, kind
        return bool(self.running)

    def _hear(self, connection):
        try:
            message = connection.recv()
        except EOFError:
            message = Fault("the trial's own process died")
        if message == "restart":
            self.server.stop()
            connection.send("stopped")
            self.server.start()
            self.counts["PostgreSQL restarts"] += 1
            return
        process, seed, kind = self.running.pop(connection)
        process.join()
        connection.close()
        if isinstance(message, Fault):
            self.counts["faults"] += 1
            print(f"FAULT: {message}\nRepeat it: {self._command(seed, kind)}\n", flush=True)
            return
        before = self.counts["kills"]
        self.counts += message
        if self.counts["kills"] // 500 > before // 500:
            print(f"{self.counts['kills']:,} kills so far", file=sys.stderr, flush=True)

    def _command(self, seed, kind):
        options = self.options
        words = f"--seed {seed} --trials 1 --stores {kind} --most-kills {options.most_kills}"
        words += f" --restart-odds {options.restart_odds}" * (kind == "postgres")
        words += f" --sabotage {options.sabotage}" * bool(options.sabotage)
        return f"make soak ARGS='{words}'"

    def report(self):
        rows = {"kills": "kills of a live run"}
        rows |= {kind: f"  on {kind}" for kind in self.places}
        rows |= {feature: f"  in trials with {feature}" for feature in FEATURES}
        rest = sorted(
            {*self.counts, "PostgreSQL restarts", "pieces never recorded"} - {*rows, "faults"}
        )
        for name in [*rows, *rest, "faults"]:
            print(f"{rows.get(name, name):<36}{self.counts[name]:>10,}")


def main():
    options, began = parse_arguments(), time.monotonic()
    warnings.simplefilter("ignore", GraphWarning)
    logging.getLogger("psycopg").setLevel(logging.CRITICAL)  # It warns of each restart.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("The soak was stopped."))
    warm_up()
    with ExitStack() as stack:
        folder, server = stack.enter_context(TemporaryDirectory()), None
        places = {kind: Place(kind, os.path.join(folder, kind)) for kind in options.stores}
        if "postgres" in places:
            # Only processes crash here, so what the server has written survives without a sync.
            server = stack.enter_context(Postgres("fsync=off"))
            places["postgres"] = Place("postgres", server.new_database())
        soak = Soak(options, places, server)
        stack.callback(soak.report)  # even if it is interrupted
        soak.run()
    verdict = "FAILED" if soak.counts["faults"] else "Passed"
    print(f"{verdict} in {time.monotonic() - began:,.0f} seconds, from seed {options.seed}.")
    return bool(soak.counts["faults"])


if __name__ == "__main__":
    sys.exit(main())
