"""What a builder has been told, call by call, each with the user's file and line."""

import sys
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from types import FrameType
from typing import Any, Literal, TypedDict

from ..control import Cache, Retry
from ..plan.model import Kind
from ..types import ANY, Type
from ..types.deferred import can_annotate
from .handles import Expression, Node, Target, as_handle

Scope = Mapping[str, Any] | None


class RunOptions(TypedDict, total=False):
    """The options of `add_node` that leave a node's types as they are."""

    retry: Retry | None
    timeout: float | None
    fallback: object
    cache: Cache | None
    interrupt_before: bool
    interrupt_after: bool
    inline: bool
    share_state: bool
    after: Sequence[Target]


class AddNodeOptions(RunOptions, total=False):
    input: Expression | None
    pre: Callable[..., Any] | None
    post: Callable[..., Any] | None


@dataclass(slots=True)
class Site:
    """Where a call was made, and the local names that its functions' annotations may use."""

    location: str
    scope: Scope = None

    def detached(self) -> "Site":
        """A copy that has, of the local names, only the classes, aliases, modules and functions."""
        names = {name: value for name, value in (self.scope or {}).items() if can_annotate(value)}
        return Site(self.location, names or None)


@dataclass(slots=True)
class NodeSpec:
    name: Any
    node: Any
    options: Mapping[str, Any]
    site: Site


@dataclass(slots=True)
class LinkSpec:
    kind: Literal["edge", "branch", "switch"]
    source: Node[Any, Any]
    targets: Any
    site: Site
    router: Any = None
    narrow: bool = False

    def detached(self) -> "LinkSpec":
        return self if self.site.scope is None else replace(self, site=self.site.detached())


@dataclass(slots=True)
class EachBlueprint:
    node: object
    limit: int
    over: str | None
    site: Site
    name: str | None = None  # of the node, if it is not called after its function


@dataclass(slots=True, eq=False)
class Blueprint:
    name: str
    location: str
    kind: Kind = "Graph"
    mode: Literal["pregel", "dag"] = "dag"
    input: Type = ANY
    output: Type | None = ANY  # None: whatever reaches END
    state: Type | None = None
    state_factory: Any = None
    max_steps: Any = None
    copy: Any = None
    concat_output: bool = False
    into: Any = None  # the field of a StateGraph that its input is a change to
    into_type: Type | None = None  # of that input, if it is narrower than the field's changes
    paths_may_end: bool = False  # short of END, with a warning
    owner: object = None
    remake: Callable[[Any], Any] | None = None  # from `Replacements` to a builder that has them
    nodes: list[NodeSpec] = field(default_factory=list)
    links: list[LinkSpec] = field(default_factory=list)
    faults: list[tuple[str, str, str, str]] = field(default_factory=list)  # location, code, ...


def _caller() -> FrameType:
    """The nearest frame outside edgewise. `Graph[I, O]()` passes through `typing`."""
    frame = sys._getframe(2)
    while _is_ours(frame.f_globals.get("__name__", "")) and frame.f_back:
        frame = frame.f_back
    return frame


@cache
def _is_ours(module: str) -> bool:
    return module == "typing" or module.startswith("edgewise.")


def site_of(*callables: object) -> Site:
    """The user's calling line, with the locals of the functions that defined `callables`."""
    frame = _caller()
    enclosing: dict[str, bool] = {}
    for fn in callables:
        fn = getattr(fn, "func", fn)
        enclosing |= _enclosing(str(getattr(fn, "__qualname__", None) or type(fn).__qualname__))
    scope = _locals(frame, enclosing) if enclosing else None
    return Site(f"{frame.f_code.co_filename}:{frame.f_lineno}", scope)


@lru_cache
def _enclosing(name: str) -> Mapping[str, bool]:
    """The functions in whose bodies `name` was defined, and which of them is the outermost."""
    parts = name.split(".<locals>.")
    return {".<locals>.".join(parts[:count]): count == 1 for count in range(1, len(parts))}


def _locals(frame: FrameType | None, enclosing: dict[str, bool]) -> Scope:
    """The local variables of those `enclosing` functions that are still running."""
    found = []
    while frame:
        if (name := frame.f_code.co_qualname) in enclosing:
            found.append(frame.f_locals)
            if enclosing[name]:
                enclosing = {k: v for k, v in enclosing.items() if k.split(".<locals>.")[0] != name}
                if not enclosing:
                    break
        frame = frame.f_back
    return ChainMap(*found) if found else None


def node_spec(
    name: object, node: object, options: Mapping[str, Any], own: Mapping[str, object] = {}
) -> NodeSpec:
    """`own` has the options that only this builder takes."""
    kept, callables = {}, [node]
    for key in options:
        if key not in AddNodeOptions.__optional_keys__:
            known = ", ".join(sorted([*AddNodeOptions.__optional_keys__, *own]))
            raise TypeError(f"a node has no option {key!r}; its options are {known}")
    for key, value in ({**options, **own} if options else own).items():
        if value is not None:
            # A handle is made now, as the user may change a dict later.
            kept[key] = as_handle(value) if key == "input" else value
            if key in ("pre", "post", "fallback"):
                callables.append(value)
    return NodeSpec(name, node, kept, site_of(*callables))
