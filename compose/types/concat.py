"""Joining the chunks of a stream into one value."""

from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any, TypeVar

from .model import ANY, Type, Variable, class_of, members, underlying
from .values import checker

T = TypeVar("T")

_JOINERS: dict[type, Callable[[list[Any]], object]] = {
    str: "".join,
    bytes: b"".join,
    list: lambda chunks: list(chain.from_iterable(chunks)),
}
_EMPTY: dict[type | None, type] = {str: str, bytes: bytes, list: list, Mapping: dict}


class ConcatError(TypeError):
    """Chunks could not be joined into one value."""


def register_concat(cls: type[T], fn: Callable[[list[T]], T]) -> None:
    """Say how chunks of class `cls` join into one value.

    `fn` gets a list of two or more chunks, in order, and must not change them: other readers
    may hold the same ones. A subclass uses the function of its nearest registered base.
    Registering a class again replaces its function.
    """
    if not isinstance(cls, type) or not callable(fn):
        raise TypeError(
            f"register_concat takes a class and then a function, but got {cls!r} and {fn!r}"
        )
    _JOINERS[cls] = fn


def concat(chunks: Iterable[T]) -> T:
    """Join chunks into the value that a reader of the whole stream would get.

    `str`, `bytes` and `list` chunks join end to end. Mappings join key by key into a dict, by
    these same rules. `register_concat` adds other classes. A lone chunk is itself, whatever its
    class, and so is the value of a key that only one chunk has. No chunk is changed.

    Raises `TypeError` if there are no chunks, or if they cannot be joined.
    """
    pieces = list(chunks)
    if not pieces:
        raise ConcatError("there are no chunks to join, and so no type to make an empty value of")
    joined: T = _join(pieces, "")
    return joined


def can_concat(t: Type) -> bool:
    """Whether chunks of type `t` join, as far as the type tells."""
    classes = _known_classes(t)
    return not classes or _rule(classes) is not None


def empty(t: Type) -> object:
    """What a stream of `t` amounts to when it has no chunks."""
    classes = _known_classes(t)
    make = _EMPTY.get(_rule(classes)) if classes else None
    if make is None or not checker(t)(make()):
        raise ConcatError(f"there are no chunks to join, and {t} has no empty value")
    return make()


def _known_classes(t: Type) -> list[type]:
    options = [m for m in members(t) if m is not ANY and not isinstance(m, Variable)]
    return [class_of(m) or object for option in options for m in members(underlying(option))]


def _rule(classes: list[type]) -> type | None:
    """The class whose way of joining serves all of these."""
    for base in classes[0].__mro__:
        if base in _JOINERS and all(base in cls.__mro__ for cls in classes):
            return base
    return Mapping if all(issubclass(cls, Mapping) for cls in classes) else None


def _join(chunks: list[Any], place: str) -> Any:
    if len(chunks) == 1:
        return chunks[0]
    classes = list(dict.fromkeys(map(type, chunks)))
    rule = _rule(classes)
    if rule in _JOINERS:
        return _JOINERS[rule](chunks)
    if rule is None:
        raise ConcatError(_refusal(classes, place))
    by_key: dict[object, list[object]] = {}
    for chunk in chunks:
        for key, value in chunk.items():
            by_key.setdefault(key, []).append(value)
    return {key: _join(values, f"{place}[{key!r}]") for key, values in by_key.items()}


def _refusal(classes: list[type], place: str) -> str:
    names = ["None" if cls is type(None) else cls.__name__ for cls in classes]
    what = f"cannot join chunks of {' and '.join(names)}" + (f" at {place}" if place else "")
    if len(names) > 1:
        return f"{what}: give chunks of one class, or call register_concat for a base they share"
    return f"{what}: call register_concat({classes[0].__name__}, fn), where fn joins a list of them"
