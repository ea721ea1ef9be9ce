"""Reads a thread's records into tables that a run can look things up in."""

from copy import copy

from ..checkpoint.migrations import STAMPS
from ..checkpoint.rows import ThreadRow, status_of
from ..errors import RunError
from .records import ROOT, Options, Record

_TABLES = dict, list, set


class ThreadState:
    """What a thread's records add up to: its latest run, and the state that earlier runs left."""

    def __init__(self) -> None:
        self.root_state: Record | None = None  # the root graph's state, which outlives a run
        self.owner: Record | None = None  # names the graph that the thread belongs to
        self.reached: set[str] = set()  # the names of that graph's nodes, as far as they ran
        self.row: ThreadRow | None = None  # as the store has it
        self.time = 0  # when a run last began or stopped, or 0 if release 0.1 stored that
        self._begin({})

    def _begin(self, run: Record) -> None:
        self.run = run
        self.options: Options = run.get("options", [])
        self.count = 0  # of the run's records
        self.resumed = 0  # the position of its last `resume` record
        self.end: Record | None = None
        self.submission: Record | None = None  # set if the run was submitted to the fleet
        self.next: list[str] = []
        self.results: dict[tuple[str, str], Record] = {}  # by kind and address
        self.begun: dict[str, tuple[int, Record]] = {}  # by address, each with its position
        self.retried: dict[str, int] = {}  # the position of a node's last attempt that failed
        self.shown: tuple[Record, ...] = ()  # what the caller had read when the run last stopped
        self.overwritten: set[str] = set()  # the fields that an update has replaced since then
        self.finished: list[list[str]] = []  # the paths of the nodes that have a result
        self.calls: list[tuple[int, Record]] = []  # each with its position
        self.states: dict[str, Record] = {}
        # What a migration needs: the last state that each version of the code stored of a graph,
        # and the positions of each result and of the last step that each graph has applied.
        self._versions: dict[tuple[str, str], Record] = {}
        self._positions: dict[str, int] = {}
        self._applied: dict[str, int] = {}
        self.updates: dict[str, tuple[Record, ...]] = {}  # by the address of their graph
        self.signatures: list[Record] = []
        self.interrupts: dict[str, Record] = {}  # by address, answered or not
        self.answers: dict[str, Record] = {}
        self.waiting: set[str] = set()  # the keys of the node runs that await an answer
        self.unanswered: dict[str, Record] = {}  # the open interrupts, by id
        self.last_interrupt: dict[str, int] = {}  # its position, by the key of a node run

    def add(self, record: Record) -> None:
        try:
            self._add(record)
        except (KeyError, TypeError) as error:
            problem = f"a stored {record.get('kind')!r} record is not as it was written: {error!r}"
            raise RunError("CORRUPT_CHECKPOINT", problem) from None

    def _add(self, record: Record) -> None:
        kind = record["kind"]
        self.count += 1
        self.time = record.get("time", self.time)
        if kind == "run":
            self._begin(record)
            self.owner = record
        elif kind == "adopt":
            self.owner, self.reached = record, set()
        elif kind == "begin":
            self.begun.setdefault(record["at"], (self.count, record))
        elif kind == "failed":
            if "retried" in record:
                self.retried[record["at"]] = self.count
        elif kind == "shown":
            self.shown += (record,)
        elif kind == "call":
            self.calls.append((self.count, record))
        elif kind in ("update", "drop"):
            self.updates[record["in"]] = *self.updates.get(record["in"], ()), record
        elif kind == "resume":
            self.end = self.submission = None
            self.resumed, self.shown, self.overwritten = self.count, (), set()
            self.options = record.get("options", self.options)
        elif kind == "ticket":
            self.submission = record
        elif kind in ("step", "end"):
            self.next = record["next"]
            if record.get("status") not in (None, "paused"):
                self.results.pop(("delivered", ROOT), None)
            self.end = record if kind == "end" and record["status"] else None
            self.overwritten.update(record.get("overwritten", ()))
            self._close_interrupts(record)
        elif kind == "state":
            if record.get("folds") != self.states.get(record["at"], {}).get("folds"):
                self._applied[record["at"]] = self.count
            self.states[record["at"]] = self._versions[record["at"], _version(record)] = record
            self.root_state = record if record["at"] == ROOT else self.root_state
        elif kind == "shape":
            if not self.signatures:
                self.reached = set()
            self.signatures.append(record)
            self.reached.update(record["path"][-1:] if record["at"] == ROOT else ())
        elif kind == "ask":
            self.interrupts[record["at"]] = record
            self.answers.pop(record["at"], None)  # A repeat means that the answer was refused.
            self.waiting.update(record["under"])
            self.unanswered[record["id"]] = record
            self.last_interrupt |= dict.fromkeys([ROOT, *record["under"]], self.count)
        elif kind == "answer":
            self.answers[record["at"]] = record
            interrupt = self.interrupts[record["at"]]
            self.waiting.difference_update(interrupt["under"])
            self.unanswered.pop(interrupt["id"], None)
        else:
            self.results[kind, record["at"]] = record
            if kind == "node":
                self.finished.append(record["path"])
                self._positions[record["at"]] = self.count

    def state_beside(self, record: Record, graph: str) -> Record | None:
        """The last state of the graph at that address from the code that wrote `record`."""
        return self._versions.get((graph, _version(record)))

    def is_applied(self, record: Record, graph: str) -> bool:
        """Whether that graph's stored state includes a node's result, or the run's input."""
        return self._applied.get(graph, 0) > self._positions.get(record.get("at", ROOT), 0)

    def _close_interrupts(self, end: Record) -> None:
        """Close the interrupts that an `end` lists as lapsed, or does not list as open."""
        lapsed = self.unanswered.keys() - end["open"] if "open" in end else end.get("lapsed", ())
        for lapsed_id in lapsed:
            self.unanswered.pop(lapsed_id, None)

    def copy(self) -> "ThreadState":
        """Return a copy that does not change when records are added to this one."""
        clone = copy(self)
        tables = vars(self).items()
        vars(clone).update({name: part.copy() for name, part in tables if type(part) in _TABLES})
        return clone

    @property
    def status(self) -> str | None:
        """None for a run that has not ended: it is running, or its process died."""
        return status_of(self.end) if self.end else None

    @property
    def is_cut_short(self) -> bool:
        """Whether the latest run has not reached its end, even if it was abandoned since."""
        return self.status != "finished" or "abandoned" in (self.end or ())

    @property
    def stretch(self) -> str:
        """Identifies the run since it began or was last resumed."""
        return self.open_submission or f"{self.run['seed']}-{self.resumed}"

    @property
    def position(self) -> tuple[str | None, int]:
        """How far the log has been read, even if that did not start at its first run."""
        return self.run.get("seed"), self.count

    @property
    def open_submission(self) -> str | None:
        """The id of the submission whose run is queued or running."""
        return self.submission["id"] if self.submission and not self.end else None

    @property
    def open(self) -> list[Record]:
        """The interrupts that await an answer, in an order that does not depend on timing."""
        return sorted(self.unanswered.values(), key=lambda each: (each["path"], each["order"]))


def _version(record: Record) -> str:
    return str(record.get(STAMPS))
