"""What a builder has been told, call by call, each with the user's file and line."""

import sys
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Literal, TypedDict

from ..control import Retry
from ..plan.model import Kind
from ..types import ANY, Type
from .handles import Expression, Node, Target, as_handle

Scope = Mapping[str, Any] | None


class RunOptions(TypedDict, total=False):
    """The options of `add_node` that leave a node's types as they are."""

    retry: Retry | None
    timeout: float | None
    fallback: object
    interrupt_before: bool
    interrupt_after: bool
    inline: bool
    share_state: bool
    after: Sequence[Target]


class NodeOptions(RunOptions, total=False):
    input: Expression | None
    pre: Callable[..., Any] | None
    post: Callable[..., Any] | None


@dataclass(slots=True)
class Site:
    """Where a call was made, and the local names that its functions' annotations may use."""

    location: str
    scope: Scope = None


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


@dataclass(slots=True)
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
    owner: object = None
    nodes: list[NodeSpec] = field(default_factory=list)
    links: list[LinkSpec] = field(default_factory=list)
    faults: list[tuple[str, str, str, str]] = field(default_factory=list)  # location, code, ...


def _caller() -> FrameType:
    """The nearest frame outside edgewise. `Graph[I, O]()` passes through `typing`."""
    frame = sys._getframe(2)
    while frame.f_back:
        module = frame.f_globals.get("__name__", "")
        if module != "typing" and not module.startswith("edgewise."):
            break
        frame = frame.f_back
    return frame


def site_of(*callables: object) -> Site:
    frame = _caller()
    names = [name for fn in callables if "<locals>" in (name := _qualified_name(fn))]
    return Site(f"{frame.f_code.co_filename}:{frame.f_lineno}", _locals(frame, names))


def _qualified_name(fn: object) -> str:
    fn = getattr(fn, "func", fn)
    return str(getattr(fn, "__qualname__", None) or type(fn).__qualname__)


def _locals(frame: FrameType | None, names: list[str]) -> Scope:
    """The variables of the running functions in whose bodies `names` were defined."""
    found = []
    while frame and names:
        prefix = f"{frame.f_code.co_qualname}.<locals>."
        if any(name.startswith(prefix) for name in names):
            found.append(frame.f_locals)
            if prefix.count("<locals>") == 1:  # the outermost of them
                names = [name for name in names if not name.startswith(prefix)]
        frame = frame.f_back
    return ChainMap(*found) if found else None


def node_spec(name: object, node: object, options: Mapping[str, Any], **own: object) -> NodeSpec:
    """`own` has the options that only this builder takes."""
    if unknown := options.keys() - NodeOptions.__optional_keys__:
        known = ", ".join(sorted(NodeOptions.__optional_keys__))
        raise TypeError(f"a node has no option {min(unknown)!r}; its options are {known}")
    options = {key: value for key, value in {**options, **own}.items() if value is not None}
    site = site_of(node, *(options[key] for key in ("pre", "post", "fallback") if key in options))
    if "input" in options:
        options["input"] = as_handle(options["input"])  # now, as the user may change a dict later
    return NodeSpec(name, node, options, site)
