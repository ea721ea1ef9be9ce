"""What `Graph`, `Workflow` and `StateGraph` share: nodes that are added one by one, by name."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Generic, Never, TypeAlias, Unpack, overload

from typing_extensions import TypeVar

from ..app import Runnable
from ..compile.blueprint import AddNodeOptions, Blueprint, LinkSpec, RunOptions, node_spec, site_of
from ..compile.handles import Expression, Node, Target, as_handle
from ..compile.lower.graphs import default_name
from ..errors import CompileError, Diagnostic
from ..plan.sources import END, START, Ref
from ..types import ANY, NONE
from .base import A, B, Compilable, Component, Fn, I, Later, O

S = TypeVar("S", default=None)
AnyNode: TypeAlias = Callable[..., object] | Component | Compilable[Any, Any]

OMITTED: Any = object()  # the second argument of `add_node(fn)`


class Wired(Compilable[I, O]):
    """A builder that changes in place, as nodes and links are added, until it is compiled."""

    def __init__(self, name: str | None, **settings: Any) -> None:
        super().__init__(name)
        default = type(self).__name__.lower()
        self._record = Blueprint(name or default, self._site.location, owner=object(), **settings)
        self._owners = frozenset([self._record.owner])

    def _blueprint(self) -> Blueprint:
        takes, gives = self._type_arguments(Compilable)
        return replace(self._record, input=takes, output=gives)

    def _open_record(self) -> Blueprint:
        if self._frozen:
            message = f"graph {self._record.name!r} is compiled, and can no longer change"
            hint = "make every change before compile()"
            fault = Diagnostic("ALREADY_COMPILED", "error", message, hint, (), site_of().location)
            raise CompileError(self._record.name, [fault])
        return self._record

    @property
    def start(self) -> Node[Any, I]:
        """The handle of the graph's input."""
        return self[START]

    @property
    def end(self) -> Node[O, Any]:
        """The handle of the graph's output."""
        return self[END]

    def __getitem__(self, name: str) -> Node[Any, Any]:
        """The handle of a name, which may be added later."""
        return Node(Ref(name), self._owners)

    __iter__ = None

    def add_branch(
        self,
        source: Expression,
        router: Callable[..., object],
        targets: Mapping[Any, Target] | Sequence[Target] | None = None,
    ) -> None:
        """Hand `source` to the targets whose labels `router` returns: one, or a list or set.

        `targets` maps labels to nodes, or lists nodes whose names are the labels. Leave it out
        if the router is annotated with a `Literal` or an `Enum` of node names.
        """
        link = LinkSpec("branch", as_handle(source), _copy(targets), site_of(router), router, True)
        self._open_record().links.append(link)

    def add_switch(self, source: Expression, targets: Mapping[Any, Target]) -> None:
        """Hand `source` to the target of the first class that it is an instance of.

        Each target gets the narrowed type. `None` is a key too, and `object` catches the rest.
        """
        link = LinkSpec("switch", as_handle(source), _copy(targets), site_of())
        self._open_record().links.append(link)

    def _add_node(
        self, name: Any, node: object, options: Mapping[str, Any], **own: object
    ) -> Node[Any, Any]:
        if node is OMITTED:
            name, node = self._name_for(name), name
        self._open_record().nodes.append(node_spec(name, node, options, own))
        return Node(Ref(name), self._owners)

    def _name_for(self, node: object) -> str:
        if isinstance(node, str):
            raise TypeError(f"add_node({node!r}) lacks its node: write add_node({node!r}, fn)")
        record, name = self._open_record(), default_name(node)
        if name != "<lambda>":
            return name
        message = "a lambda has no name to give its node"
        hint = 'name it: add_node("name", lambda ...)'
        record.faults.append((site_of().location, "BAD_NODE", message, hint))
        return f"<lambda {len(record.nodes) + 1}>"  # so that a second one is no duplicate

    def _add_edges(self, nodes: Sequence[Expression], narrow: bool = False) -> None:
        links, site = self._open_record().links, site_of()
        for source, target in pairwise(nodes):
            links.append(LinkSpec("edge", as_handle(source), target, site, None, narrow))


class Typed(Wired[I, O], Generic[I, O, S]):
    """A builder whose handles carry their nodes' types, for type checkers to follow."""

    def _blueprint(self) -> Blueprint:
        state = self._type_arguments(Typed)[2]
        return replace(super()._blueprint(), state=None if state in (ANY, NONE) else state)

    @overload
    def add_node(
        self, name: str, node: Runnable[A, B] | Compilable[A, B], **options: Unpack[RunOptions]
    ) -> Node[A, B]: ...
    @overload  # takes generic functions and most lambdas, whose result cannot be told here
    def add_node(
        self, name: str, node: Callable[[Any], Never], **options: Unpack[RunOptions]
    ) -> Node[Any, Any]: ...
    @overload
    def add_node(
        self, name: str, node: Fn[AsyncIterator[A], Later[B]], **options: Unpack[RunOptions]
    ) -> Node[A, B]: ...
    @overload
    def add_node(
        self, name: str, node: Fn[A, Later[B]], **options: Unpack[RunOptions]
    ) -> Node[A, B]: ...
    @overload
    def add_node(self, name: str, node: Fn[A, B], **options: Unpack[RunOptions]) -> Node[A, B]: ...
    @overload
    def add_node(
        self, name: str, node: object, **options: Unpack[AddNodeOptions]
    ) -> Node[Any, Any]: ...
    @overload  # the same again, without the name
    def add_node(
        self, node: Runnable[A, B] | Compilable[A, B], /, **options: Unpack[RunOptions]
    ) -> Node[A, B]: ...
    @overload
    def add_node(
        self, node: Callable[[Any], Never], /, **options: Unpack[RunOptions]
    ) -> Node[Any, Any]: ...
    @overload
    def add_node(
        self, node: Fn[AsyncIterator[A], Later[B]], /, **options: Unpack[RunOptions]
    ) -> Node[A, B]: ...
    @overload
    def add_node(self, node: Fn[A, Later[B]], /, **options: Unpack[RunOptions]) -> Node[A, B]: ...
    @overload
    def add_node(self, node: Fn[A, B], /, **options: Unpack[RunOptions]) -> Node[A, B]: ...
    @overload
    def add_node(self, node: AnyNode, /, **options: Unpack[AddNodeOptions]) -> Node[Any, Any]: ...
    def add_node(self, name: object, node: object = OMITTED, **options: Any) -> Node[Any, Any]:
        """Add a function, a component, a builder or a `Runnable`, and return its handle.

        Without a name, as in `add_node(fn)`, the node is named after its function or class.

        `input=` says what the node gets; the edges into it then say only when. `pre` and `post`
        are handlers of `(value, state)`. `retry` takes a `Retry`, `timeout` is seconds for each
        attempt, and `fallback` is a node for when those have failed. `inline=True` runs a plain
        `def` on the event loop, and `share_state=True` gives a subgraph this graph's state.
        `interrupt_before` and `interrupt_after` pause the run there, until a `Resume()`.
        `cache` takes a `Cache`, which keeps the node's results for later calls.
        """
        return self._add_node(name, node, options)


def _copy(targets: object) -> object:
    if isinstance(targets, Mapping):
        return dict(targets)
    if isinstance(targets, set | frozenset):
        return sorted(targets, key=str)
    return list(targets) if isinstance(targets, list) else targets
