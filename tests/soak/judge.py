"""Sets the work that workers report against what the store held when each of them had died.

A piece of work is `(thread id, number of the run in it, kind of record, at)`.
"""

from collections import Counter

FEATURES = "nesting", "streams", "each", "tasks", "retries", "pauses", "outside cancels", "agents"
_RESULTS = {"node": "node", "body": "node"} | {k: k for k in ("task", "route", "pre", "post")}


class Fault(Exception):
    """A broken promise."""


class Judge:
    """`needed` maps the work of an undisturbed run, without its thread id, to its path."""

    def __init__(self, job, needed):
        self._needed = needed
        self.job, self.counts, self.features = job, Counter(), set()
        self._recorded, self._begun, self._used = set(), {}, {}
        self._lengths = Counter()

    def began(self, work, path):
        if work in self._recorded:
            raise Fault(f"recorded work ran again: {work} at {path}")
        self.counts["pieces of work"] += 1
        self.counts["pieces cut off and begun again"] += work in self._begun
        self._begun[work] = path

    def is_new(self, work):
        return work not in self._begun

    def used(self, work, path):
        self._used[work] = path

    def inspect(self, threads):
        """Take in the store's records. Return whether the last worker left a run in mid-course."""
        held, was_live = set(), False
        for thread_id, records in threads.items():
            runs, is_open = 0, False
            for position, record in enumerate(records):
                kind = record["kind"]
                runs += kind == "run"
                if kind in ("run", "resume", "end"):
                    # A run that an earlier worker left open does not count for this one.
                    is_open = kind != "end" and position >= self._lengths[thread_id]
                if kind in _RESULTS:
                    held.add((thread_id, runs, _RESULTS[kind], record["at"]))
                self.features.update(self._features(record))
            was_live |= is_open
            self._lengths[thread_id] = len(records)
        for work in self._recorded - held:
            raise Fault(f"the store has lost a record: {work}")
        for work in self._used.keys() - held:
            raise Fault(f"a result was used before it was stored: {work} by {self._used[work]}")
        self._recorded = held
        return was_live

    def note_kill(self):
        self.counts["recorded pieces at stake"] += len(self._recorded & self._begun.keys())

    def finished(self, results, undisturbed):
        self.counts["pieces never recorded"] += len(self._begun.keys() - self._recorded)
        output, state = undisturbed
        for thread_id, result in results.items():
            expected = output, self._without_cut_handlers(state, thread_id)
            if result != expected:
                raise Fault(f"the result differs: {thread_id} has\n{result}\nand not\n{expected}")
        for work, path in self._begun.items():
            if work[1:] not in self._needed:  # A repeat must not pass for new work.
                raise Fault(f"work ran that an undisturbed run does not have: {work} at {path}")

    def _without_cut_handlers(self, state, thread_id):
        """An unread producer may be cancelled before its `pre` handler has changed the state."""
        began = {path for work, path in self._begun.items() if work[::2] == (thread_id, "node")}
        for work, path in self._needed.items():
            is_missing = work[1] == "pre" and (thread_id, *work) not in self._recorded
            if is_missing and len(path) == 1 and not any(each[:1] == path for each in began):
                state = self.job.without_handler(state)
        return state

    def _features(self, record):
        """What a record shows to have happened. The graph's having a feature is not enough."""
        kind, path = record["kind"], tuple(record.get("path", ()))
        step = self.job.steps.get(path) if kind == "node" else None
        shown = {
            "nesting": step and step.inner,
            "streams": record.get("chunks"),
            "each": step and step.kind == "each",
            "tasks": kind == "task",
            "retries": kind == "attempt",
            "pauses": kind == "end" and record["status"] == "paused",
            "outside cancels": kind == "end" and record["status"] == "cancelled",
            "agents": kind == "node" and path[-1:] == ("model",),
        }
        return [feature for feature in FEATURES if shown[feature]]
