"""Values that the nodes of several nested graphs share at once, such as the use of a budget.

The state cannot hold these, as a branch or a subgraph shows its changes only once it has finished.
"""

from typing import Any, cast
from weakref import WeakKeyDictionary

from ..runtime.context import NodeRun
from .journal import Journal

# By the run of the outermost graph, then by kind, then by the address of the node run.
_BOOKED: WeakKeyDictionary[NodeRun, dict[str, dict[str, Any]]] = WeakKeyDictionary()


class Bookings:
    """One node run's view of what is booked within the `depth` graphs around it.

    `graphs` has the addresses of those graphs, innermost first. `own` is what this node run has
    booked, or None, and `others` is the rest. Both include bookings from before a resume.
    """

    def __init__(self, node_run: NodeRun, kind: str, depth: int) -> None:
        self._node_run, self._kind = node_run, kind
        self.graphs: list[str] = []
        outermost = node_run
        for _ in range(depth):
            assert outermost.parent
            outermost = outermost.parent
            self.graphs.append(outermost.address)
        node_run.keep_from_caches(lambda call: call.is_inside(outermost))
        by_kind = _BOOKED.setdefault(outermost, {})
        if kind not in by_kind:
            by_kind[kind] = _recorded(outermost, kind)
        self._all = by_kind[kind]
        others = dict(self._all)
        self.own, self.others = others.pop(node_run.address, None), list(others.values())

    async def book(self, value: object) -> None:
        """Replace this node run's booking. Others see it before anything is awaited."""
        self._all[self._node_run.address] = value
        if recorder := self._node_run.run.recorder:
            recorder.record(self._node_run, self._kind, value)
            await recorder.flush()


def _recorded(graph: NodeRun, kind: str) -> dict[str, Any]:
    journal, codec = cast("Journal | None", graph.run.recorder), graph.run.codec
    if not (journal and codec):
        return {}
    results = list(journal.thread.state.results.items())
    return {at: codec.decode(record["value"]) for (each, at), record in results if each == kind}
