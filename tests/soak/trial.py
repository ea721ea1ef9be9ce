"""One seed on one store: an undisturbed run, and then one that is killed until it is done."""

import multiprocessing
import os
import random
import signal
import time
from collections import Counter
from contextlib import contextmanager

from . import worker
from .jobs import job_for
from .judge import Fault, Judge
from .sabotage import SABOTAGES
from .stores import PATIENCE, Place
from .worker import Orders, Reporter

FORKS = multiprocessing.get_context("fork")


@contextmanager
def forked(target, *arguments):
    (process := FORKS.Process(target=target, args=arguments)).start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


class Trial:
    """`stop_server()` returns when PostgreSQL is down, and has it started again."""

    def __init__(self, seed, place, options, stop_server):
        self.rng = rng = random.Random(f"trial {seed}")
        self.job, self.place, self.stop_server = job_for(seed), place, stop_server
        self.thread_ids = [f"{seed}.{number}" for number in range(rng.choice([1, 1, 1, 1, 2, 3]))]
        self.planned = rng.randint((options.most_kills + 1) // 2, options.most_kills)
        self.restart_odds, sabotage = options.restart_odds, SABOTAGES.get(options.sabotage)
        self.open_store = (lambda: sabotage(place.open())) if sabotage else place.open
        self.log = Reporter(self.job, asks=rng.choice([0, 0, 15, 40]))
        self.builder = self.job.builder(self.log, pauses=True)
        self.undisturbed, self.moments = self._undisturbed()
        self.judge = Judge(
            self.job, {w[1:]: path for kind, w, path in self.moments if kind == "began"}
        )

    def run(self):
        """Return the counts of what happened, or raise `Fault`."""
        span = max(2, 2 * len(self.moments) * len(self.thread_ids) // (self.planned + 1))
        kills, results = 0, None
        for _ in range(3 * self.planned):
            results = self._work(span, kill_at=self.rng.randint(1, span))
            was_live = self.judge.inspect(self.place.records(self.thread_ids))
            if not results and was_live:
                kills += 1
                self.judge.note_kill()
            elif not results:
                self.judge.counts["kills between runs, not counted"] += 1
            if results or kills == self.planned:
                break
        if not results:
            results = self._work(span, kill_at=None)
            self.judge.inspect(self.place.records(self.thread_ids))
        self.judge.finished(results, self.undisturbed)
        names = "kills", self.place.kind, *self.judge.features
        return self.judge.counts + Counter(dict.fromkeys(names, kills)) + Counter(trials=1)

    def _undisturbed(self):
        """The result of a run with no pause, cancel or kill, and its reports of work.

        A producer is cancelled once nothing can read it, so how far it gets is a matter of timing.
        Here each runs to its end, which shows all the work that any run may do.
        """
        log = Reporter(self.job, asks=0)
        builder = self.job.builder(log, pauses=False)
        orders = Orders(finishes_streams=True)
        with _worker(builder, log, Place("memory").open, ["calm"], orders) as (_, reports):
            *moments, (_, results) = reports
        output, _ = results["calm"]
        if output != self.job.expected():
            raise Fault(f"an undisturbed run gives {output!r}, not {self.job.expected()!r}")
        return results["calm"], moments

    def _work(self, span, kill_at):
        """Have one worker go on with the threads. Return its results, unless it was killed."""
        rng, results = self.rng, None
        stop = rng.choices([None, "cancel", "pause", "wait"], [24, 3, 2, 1])[0]
        backend = rng.choice(["asyncio", "trio"])
        orders = Orders(rng.getrandbits(32), backend, stop, rng.randint(1, span))
        delay = rng.choice([0, 0.0003, 0.001, 0.003]) * rng.random()
        restart_at = rng.randint(1, kill_at or span)
        if rng.random() >= self.restart_odds or self.place.kind != "postgres":
            restart_at = None
        # Most kills wait for new work, or they would all fall early in the run.
        counts_repeats = rng.random() < 0.4
        arguments = self.builder, self.log, self.open_store, self.thread_ids, orders
        with _worker(*arguments) as (process, reports):
            moment, is_killed = 0, False
            for report in reports:
                moment += counts_repeats or report[0] != "began" or self.judge.is_new(report[1])
                if moment == restart_at:
                    self._restart_under(process)
                    restart_at = None
                if moment == kill_at and not is_killed:
                    time.sleep(delay)
                    process.kill()
                    is_killed = True
                match report:
                    case "began", work, path:
                        self.judge.began(work, path)
                    case "used", work, path:
                        self.judge.used(work, path)
                    case "cancel me", thread_id if not is_killed:
                        self._cancel(thread_id)
                    case "results", results:
                        pass
            process.join()
            if not results and not (is_killed and process.exitcode == -signal.SIGKILL):
                raise Fault(f"a worker died by itself, with the status {process.exitcode}")
        return results

    def _restart_under(self, process):
        """The worker is held meanwhile, or it would be done before the server has gone."""
        os.kill(process.pid, signal.SIGSTOP)
        self.stop_server()
        os.kill(process.pid, signal.SIGCONT)

    def _cancel(self, thread_id):
        with forked(worker.cancel, self.builder, self.place.open, thread_id) as outsider:
            outsider.join(PATIENCE)
        if outsider.exitcode:
            raise Fault(f"another process could not cancel {thread_id}")
        self.judge.counts["cancels sent by another process"] += 1


@contextmanager
def _worker(*arguments):
    """A worker, and its reports. They are short, so each is written whole or not at all."""
    reader, writer = FORKS.Pipe(duplex=False)
    with reader, forked(worker.work, *arguments, writer.send) as process:
        writer.close()
        yield process, _reports(reader)


def _reports(reader):
    while reader.poll(PATIENCE):
        try:
            report = reader.recv()
        except (EOFError, OSError):  # A kill can cut off the results, which may be long.
            return
        if report[0] == "error":
            raise Fault(f"a worker failed:\n{report[1]}")
        yield report
    raise Fault(f"a worker has been silent for {PATIENCE} seconds")
