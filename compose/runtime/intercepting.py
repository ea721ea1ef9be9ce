"""Options that act around the body of a node, as a limit on the calls of a component does."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, ClassVar

from ..plan.model import PlanNode
from .context import Context, NodeRun
from .pipe import Pipe, Stream, suspended

Proceed = Callable[[], Awaitable[Any]]


class Intercepted:
    """One attempt of a node. A result that is replayed from a store makes none."""

    def __init__(self, node_run: NodeRun, node: PlanNode, value: Any, out: Pipe | None) -> None:
        self.ctx: Context = Context(node_run)
        self.component, self._value, self._out = node.user_object, value, out

    async def input(self) -> Any:
        """Wait for the whole input."""
        if type(self._value) is Stream:
            self._value = await self._value.whole()
        return self._value

    def watch(self, see: Callable[[Any], None]) -> None:
        """Show `see` each chunk that the node writes. If it writes chunks, its result is None."""
        if self._out:
            self._out.tap(see)

    def run_ahead(self) -> None:
        """Let the node write all its chunks, however slowly they are read."""
        if self._out:
            self._out.pace = None
            self._out.disable_backpressure()


class Interceptor:
    """The base of such options."""

    _rank: ClassVar[int] = 0  # a lower one acts further out
    _stays_local: ClassVar[bool] = False  # A remote graph runs without it, and does not refuse it.

    def _keyed_as(self) -> None:
        """It changes no result, so its counts and limits are left out of a cache's key."""

    @staticmethod
    async def _intercept(call: Intercepted, proceed: Proceed) -> Any:
        """Run the body through `proceed`. This is called once for all options of the class."""
        raise NotImplementedError


def has_interceptors(node_run: NodeRun) -> bool:
    return any(isinstance(option, Interceptor) for _, option in node_run.run.options)


def intercepted(
    node_run: NodeRun,
    node: PlanNode,
    value: Any,
    out: Pipe | None,
    body: Callable[[Any], Awaitable[Any]],
) -> Awaitable[Any]:
    """Run `body` on `value`, inside the interceptors that are aimed at this node."""
    call = Intercepted(node_run, node, value, out)
    ranks = {o._intercept: o._rank for o in node_run.options if isinstance(o, Interceptor)}

    def proceed() -> Awaitable[Any]:
        return body(call._value)

    outermost: Proceed = proceed
    for intercept in sorted(ranks, key=ranks.__getitem__, reverse=True):
        outermost = partial(intercept, call, outermost)
    return outermost()


def timeout_stopped(ctx: Context) -> AbstractContextManager[None]:
    """Stop this node's own timeout during the block. Those of the nodes around it run on."""
    return suspended([ctx._node_run.clock])
