"""The builder for steps in a row."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Concatenate, Generic, Literal, Never, TypeAlias, Unpack, overload

from typing_extensions import TypeVar

from ..app import Runnable
from ..compile.blueprint import (
    AddNodeOptions,
    Blueprint,
    LinkSpec,
    NodeSpec,
    RunOptions,
    Site,
    node_spec,
    site_of,
)
from ..compile.handles import Expression, Node, as_handle
from ..compile.lower.functions import passthrough
from ..compile.lower.graphs import default_name
from ..plan.sources import END, START, Const, Ref
from ..runtime.context import Context
from .base import B, Compilable, Component, Fn, I, Later

O = TypeVar("O", default=I)
Handler: TypeAlias = Callable[..., object]


class _Options(RunOptions, total=False):
    name: str


# Nodes that a type checker cannot follow: components, and functions of no value or of fields.
_Unfollowed: TypeAlias = (
    Component
    | Callable[[], object]
    | Callable[[Context[Any]], object]
    | Callable[Concatenate[Any, Any, ...], object]
)


@dataclass(slots=True)
class _Step:
    kind: Literal["then", "parallel", "branch", "switch"]
    nodes: dict[Any, NodeSpec]  # by key, label or class
    site: Site
    router: object = None


class Chain(Compilable[I, O], Generic[I, O]):
    """Steps in a row, from `I` to whatever the last one gives.

    A chain never changes: each call returns a new one, so type checkers can follow it. A step is
    named after its function or class, with `_2`, `_3` on repeats.
    """

    def __init__(
        self, *, name: str | None = None, state_factory: Callable[[], object] | None = None
    ) -> None:
        super().__init__(name)
        self._record = Blueprint(
            name or "chain", self._site.location, "Chain", state_factory=state_factory
        )
        self._steps: tuple[Any, ...] = ()  # (earlier steps, last step), so adding copies nothing

    @overload
    def then(self, node: Runnable[O, B], **options: Unpack[_Options]) -> Chain[I, B]: ...
    @overload
    def then(self, node: Compilable[O, B], **options: Unpack[_Options]) -> Chain[I, B]: ...
    @overload
    def then(self, node: Fn[O, Later[B]], **options: Unpack[_Options]) -> Chain[I, B]: ...
    @overload
    def then(self, node: Fn[O, B], **options: Unpack[_Options]) -> Chain[I, B]: ...
    @overload
    def then(
        self, node: Fn[AsyncIterator[O], Later[B]], **options: Unpack[_Options]
    ) -> Chain[I, B]: ...
    @overload
    def then(self, node: _Unfollowed, **options: Unpack[_Options]) -> Chain[I, Any]: ...
    @overload  # only a chain of Any matches this `self`
    def then(
        self: Chain[I, Never], node: object, *, name: str = ..., **options: Unpack[AddNodeOptions]
    ) -> Chain[I, Any]: ...
    @overload
    def then(
        self,
        node: object,
        *,
        pre: Handler,
        post: Handler | None = ...,
        input: Expression = ...,
        **options: Unpack[_Options],
    ) -> Chain[I, Any]: ...
    @overload
    def then(
        self, node: object, *, post: Handler, input: Expression = ..., **options: Unpack[_Options]
    ) -> Chain[I, Any]: ...
    @overload
    def then(
        self, node: object, *, input: Expression, **options: Unpack[_Options]
    ) -> Chain[I, Any]: ...
    def then(self, node: object, *, name: str | None = None, **options: Any) -> Chain[I, Any]:
        """A chain with `node` at its end. It takes the options of `add_node`."""
        spec = node_spec(name, node, options)
        return self._with(_Step("then", {None: spec}, spec.site))

    def parallel(self, nodes: Mapping[str, object]) -> Chain[I, Any]:
        """A chain that runs `nodes` side by side, each named by its key, and gives their fields.

        A member may also be a `const(...)`.
        """
        return self._with(_Step("parallel", _specs(nodes), site_of()))

    def branch(self, router: Callable[..., object], arms: Mapping[Any, object]) -> Chain[I, Any]:
        """A chain that goes on with the node whose label `router` returns."""
        return self._with(_Step("branch", _specs(arms), site_of(router), router))

    def switch(self, arms: Mapping[Any, object]) -> Chain[I, Any]:
        """A chain that goes on with the node of the first class that its value is."""
        return self._with(_Step("switch", _specs(arms), site_of()))

    def _with(self, step: _Step) -> Chain[I, Any]:
        chain: Chain[I, Any] = object.__new__(type(self))
        chain.__dict__ = {**self.__dict__, "_steps": (self._steps, step)}
        return chain

    def _blueprint(self) -> Blueprint:
        steps, rest = [], self._steps
        while rest:
            rest, step = rest
            steps.append(step)
        takes = self._type_arguments(Compilable)[0]
        blueprint = replace(self._record, input=takes, output=None, nodes=[], links=[], faults=[])
        if not steps:
            hint = "then() returns a new chain, so keep its result: chain = chain.then(...)"
            blueprint.faults.append((blueprint.location, "BAD_NODE", "the chain is empty", hint))
        _lay_out(steps[::-1], blueprint)
        return blueprint


def _specs(nodes: object) -> dict[Any, NodeSpec]:
    items = nodes.items() if isinstance(nodes, Mapping) else ()
    return {key: node_spec(None, node, {}) for key, node in items}


def _is_const(member: object) -> bool:
    return isinstance(member, Node) and isinstance(member._source, Const)


def _lay_out(steps: list[_Step], blueprint: Blueprint) -> None:
    taken = {START, END, *(str(spec.name) for step in steps for spec in step.nodes.values())}
    repeats, explicit = defaultdict[str, int](int), set[str]()

    def add(spec: NodeSpec, base: str) -> str:
        name: Any = spec.name
        if isinstance(name, str):
            if name in explicit:  # Lowering reports the duplicate.
                blueprint.nodes.append(spec)
                return add(replace(spec, name=None), name)
            explicit.add(name)
        while spec.name is None and (name is None or name in taken):
            repeats[base] += 1
            name = base if repeats[base] == 1 else f"{base}_{repeats[base]}"
        taken.add(str(name))
        blueprint.nodes.append(NodeSpec(name, spec.node, spec.options, spec.site))
        return str(name)

    tails: list[Node[Any, Any]] = [as_handle(START)]  # alternatives, after a branch
    site = Site(blueprint.location)
    for step in steps:
        site, keyed = step.site, step.kind == "parallel"
        if not step.nodes:
            fault = ("BAD_NODE", f"{step.kind}() has no nodes", "give it a dict of them")
            blueprint.faults.append((site.location, *fault))
            continue
        if step.kind == "then":
            name = add(step.nodes[None], default_name(step.nodes[None].node))
            for tail in tails:
                blueprint.links.append(LinkSpec("edge", tail, name, site))
            tails = [Node(Ref(name))]
            continue
        if step.kind in ("branch", "switch") and len(tails) > 1:  # a router has one source
            merge = add(NodeSpec(None, passthrough, {}, site), "merge")
            blueprint.links += (LinkSpec("edge", tail, merge, site) for tail in tails)
            tails = [as_handle(merge)]
        if keyed and all(_is_const(spec.node) for spec in step.nodes.values()):
            # Only a node can wait for the steps before it.
            values = as_handle({key: spec.node for key, spec in step.nodes.items()})
            name = add(NodeSpec(None, passthrough, {"input": values}, site), "const")
            blueprint.links += (LinkSpec("edge", tail, name, site) for tail in tails)
            tails = [as_handle(name)]
            continue
        names: dict[Any, Any] = {}
        for key, spec in step.nodes.items():
            if keyed and _is_const(spec.node):
                names[key] = spec.node
                continue
            names[key] = add(spec, str(key) if keyed and key else default_name(spec.node))
            for tail in tails if keyed else ():
                blueprint.links.append(LinkSpec("edge", tail, names[key], site))
        if step.kind == "branch" or step.kind == "switch":
            narrow = step.kind == "branch"
            blueprint.links.append(LinkSpec(step.kind, tails[0], names, site, step.router, narrow))
        tails = [as_handle(names)] if keyed else list(map(as_handle, names.values()))
    blueprint.links += (LinkSpec("edge", tail, END, site) for tail in tails)
