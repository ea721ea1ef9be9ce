"""Values with which users steer a run."""

from dataclasses import dataclass

from .errors import Path
from .plan.sources import Ref, Source


def as_path(where: object) -> Path:
    """A name, a handle, or a sequence of them."""
    if isinstance(where, tuple | list):
        return tuple(name for part in where for name in as_path(part))
    source: Source | None = getattr(where, "_source", None)
    if isinstance(source, Ref):
        return (source.name,)
    if not isinstance(where, str):
        raise TypeError(f"a node is given by its name, its handle or a path, not by {where!r}")
    return (where,)


@dataclass(frozen=True, slots=True)
class Aimed:
    path: Path
    options: tuple[object, ...]


def at(path: object, *options: object) -> Aimed:
    """Aim options at one node and all that is nested in it.

    `path` is a name, a handle, or a tuple of them from the root graph down.
    """
    return Aimed(as_path(path), options)
