"""What a run tells its listeners."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .errors import Path


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened at `path`, which is `()` for the root graph."""

    path: Path


@dataclass(frozen=True, slots=True)
class NodeStarted(Event):
    """A node began a turn. `input` is None if it arrives as chunks."""

    input: Any
    state: Any


@dataclass(frozen=True, slots=True)
class NodeFinished(Event):
    """A node ended a turn. Its chunks are joined into `output`, or listed if they do not join."""

    output: Any
    state: Any
    seconds: float


@dataclass(frozen=True, slots=True)
class NodeFailed(Event):
    """One attempt of a node raised."""

    error: BaseException


@dataclass(frozen=True, slots=True)
class Chunk(Event):
    """A chunk left the node or graph at `path`."""

    value: Any


@dataclass(frozen=True, slots=True)
class Emitted(Event):
    """A node called `ctx.emit`."""

    value: Any


Hook = Callable[[Event], object]
