"""What a run tells its listeners."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from .errors import Path


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened at `path`, which is `()` for the root graph.

    A node can run many times at one path. `turn` tells those runs apart, within this process.
    """

    path: Path
    turn: int = field(default=0, kw_only=True, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class NodeStarted(Event):
    """A node began to run. `input` is None if it arrives as chunks.

    `parent` is the enclosing node's `turn`, and `node` is the function, component or `Runnable`.
    `item` is its index in an `each`. In a stored run, `key` names this visit within the run, and is
    the same when a resume runs it again. The root's `key` names the run.
    """

    input: Any
    state: Any
    parent: int | None = field(default=None, kw_only=True, compare=False, repr=False)
    node: Any = field(default=None, kw_only=True, compare=False, repr=False)
    item: int | None = field(default=None, kw_only=True, compare=False, repr=False)
    key: str | None = field(default=None, kw_only=True, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class NodeFinished(Event):
    """A node finished. Its chunks are joined into `output`, or listed if they cannot be joined.

    `cached` says that the result came from the node's `Cache`, so its body did not run.
    """

    output: Any
    state: Any
    seconds: float
    cached: bool = field(default=False, kw_only=True, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class NodeFailed(Event):
    """One attempt of a node raised. Unless that is `final`, a retry or a fallback follows."""

    error: BaseException
    final: bool = field(default=True, kw_only=True, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class NodeStopped(Event):
    """A node was paused or cancelled, so it has neither a result nor an error of its own."""

    reason: Literal["paused", "cancelled"]


@dataclass(frozen=True, slots=True)
class Routed(Event):
    """A branch, switch or `Command` after the node at `path` chose `targets`, by name."""

    targets: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class StateChanged(Event):
    """A step of the `StateGraph` at `path` applied `changes`, which led to `state`.

    `changes` is a dict of fields, or a list of such dicts if several nodes changed one field by
    something other than lists. In a stored run, `by_key` has each node's own changes, by the `key`
    of its `NodeStarted`.
    """

    changes: Any
    state: Any
    by_key: dict[str, Any] = field(default_factory=dict, kw_only=True, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Chunk(Event):
    """A chunk left the node or graph at `path`."""

    value: Any


@dataclass(frozen=True, slots=True)
class Emitted(Event):
    """A node called `ctx.emit`."""

    value: Any


Hook = Callable[[Event], object]
