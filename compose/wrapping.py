"""Nodes that stand for others, for the packages that build graphs out of a user's parts."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from .app import Runnable
from .builders.base import runnable
from .builders.chain import Chain
from .compile.checks.report import ReportError
from .compile.lower.graphs import Builder, Lowering
from .errors import Path
from .plan.model import Function, Plan, PlanNode
from .runtime.calls import Relay
from .runtime.context import Context
from .runtime.pipe import Pipe
from .runtime.wrapped import run_wrapped


class Wrapped:
    """A node, with options such as `retry`, that runs as the wrapper which calls it."""

    def __init__(self, name: str, node: object, takes: Any, **options: Any) -> None:
        if options.get("fallback") is not None:
            options["fallback"] = _as_function(options["fallback"])
        given = {option: value for option, value in options.items() if value is not None}
        plan = Chain[takes](name=name).then(_as_function(node), name=name, **given).compile()._node
        assert isinstance(plan.body, Plan)
        self.node = plan.body.nodes[name]

    def invoke(self, ctx: Context, value: Any, options: Sequence[object]) -> Awaitable[Any]:
        return run_wrapped(ctx._node_run, self.node, value, options, False, None)

    def stream(
        self,
        ctx: Context,
        value: Any,
        options: Sequence[object],
        change: Callable[[Any], Any],
        on_end: Callable[[list[Any]], object],
    ) -> AsyncIterator[Any]:
        """The node's chunks, each through `change`, for the wrapper to return and not to read.

        The node then runs in the wrapper's task, and no chunk waits between the two. `on_end`
        gets all the changed chunks.
        """
        wrapper = ctx._node_run

        async def produce(out: Pipe) -> None:
            pipe, head = Pipe(repr(wrapper.name), self.node.output), out.tail
            pipe.redirect(out, lambda chunk: out.put(change(chunk)))
            await run_wrapped(wrapper, self.node, value, options, True, pipe)
            on_end(Pipe.since(head))

        return cast(AsyncIterator[Any], Relay(produce))


def _as_function(node: object) -> object:
    """A graph becomes an inner call, as a store would look for its nodes inside the wrapper."""
    app = node if isinstance(node, Runnable) else None
    if app is None or (isinstance(body := app._node.body, Function) and not body.remote_storage):
        return _Called(runnable(node)) if isinstance(node, Builder) else node
    return _Called(app)


class _Called:
    def __init__(self, app: Runnable[Any, Any]) -> None:
        self._app, self.input_type, self.output_type = app, app.input_type, app.output_type

    async def invoke(self, value: Any) -> Any:
        return await self._app.invoke(value)

    async def stream(self, value: Any) -> AsyncIterator[Any]:
        async with self._app.stream(value) as chunks:
            async for chunk in chunks:
                yield chunk


class Wrapper(Builder):
    """The component `wrap(node)`, which listeners and `describe()` know as `node`.

    The component runs its `wrapped`, or a variant of that. It is made when its graph is compiled.
    """

    def __init__(self, node: object, wrap: Callable[[Any], Any]) -> None:
        self.node, self._wrap = node, wrap

    def _lower(
        self, lowering: Lowering, name: str, path: Path, report_error: ReportError, inherited: Any
    ) -> PlanNode:
        component = self._wrap(self.node)
        made = lowering.node(name, component, path, None, report_error)
        made.wraps = component.wrapped.node
        return made


class Caller(Builder):
    """`node`, which `describe()` shows with the named `Runnable`s that it may call."""

    def __init__(self, node: object, callees: Mapping[str, Runnable[Any, Any]]) -> None:
        self.node, self._callees = node, callees

    def _lower(
        self, lowering: Lowering, name: str, path: Path, report_error: ReportError, inherited: Any
    ) -> PlanNode:
        made = lowering.node(name, self.node, path, None, report_error)
        made.callees = tuple(
            replace(app._node, name=called, options=replace(app._node.options, share_state=False))
            for called, app in self._callees.items()
        )
        return made
