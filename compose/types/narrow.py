"""Where two types meet: for narrowing edges, branch arms and switches."""

from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from inspect import isabstract

from typing_extensions import is_protocol

from .assign import fits
from .attributes import arguments
from .generics import arity, is_standard, is_subclass
from .hints import parse
from .instances import descendants
from .model import (
    ANY,
    Constant,
    Function,
    Instance,
    Tuple,
    Type,
    Variable,
    class_of,
    generic,
    members,
    underlying,
    union,
)
from .records import keys, shape

_MAX_DEPTH = 8  # types that are alike this far down are taken to overlap


def overlaps(source: Type, target: Type) -> bool:
    """Whether some value could be of both types. Empty containers do not count."""
    return _overlap(source, target, set(), 0)


def split(t: Type, cls: type) -> tuple[Type, Type]:
    """The part of `t` that passes `isinstance(value, cls)`, and the part that may not."""
    inside, outside = [], []
    wanted = parse(cls)
    for member in _plain_members(t, keep=True):
        own = class_of(member)
        if cls is object or (own and _is_always(member, own, wanted, cls)):
            inside.append(member)
            continue
        outside.append(member)
        if own is None:
            inside.append(wanted)
        elif not isinstance(member, Constant) and keys(member) is None:
            narrowed = _narrowed(member, own, wanted)
            # An int passes for a float, but is no instance of it.
            if overlaps(narrowed, member) and not fits(generic(own), generic(cls)):
                inside.append(narrowed)
    return union(inside), union(outside)


def _is_always(member: Type, own: type, wanted: Type, cls: type) -> bool:
    if isinstance(member, Instance) and member.concrete:
        own = member.concrete
    return member == wanted or is_subclass(own, cls) or (is_protocol(cls) and fits(member, wanted))


def _narrowed(member: Type, own: type, wanted: Type) -> Type:
    """`wanted` with the arguments that it must have to be a `member`."""
    if not isinstance(wanted, Instance) or wanted.args:
        return wanted
    holes = tuple(Variable(i, "_") for i in range(arity(wanted.cls)))
    seen = arguments(Instance(wanted.cls, holes), own) or ()
    given = dict(zip(seen, arguments(member, own) or (), strict=False))
    if not given.keys() & holes:
        return wanted
    return Instance(wanted.cls, tuple(given.get(hole, ANY) for hole in holes), wanted.scope)


def _plain_members(t: Type, keep: bool = False) -> Iterator[Type]:
    """The members of `t`, seeing through variables, and through NewTypes unless `keep`."""
    for member in members(t):
        inner = member if keep and class_of(member) else underlying(member)
        yield from [member] if inner is member else _plain_members(inner, keep)


def _overlap(a: Type, b: Type, seen: set[tuple[Type, Type]], depth: int) -> bool:
    def meet(x: Type, y: Type) -> bool:
        return _overlap(x, y, seen | {(a, b)}, depth + 1)

    if (a, b) in seen or depth > _MAX_DEPTH:
        return True
    return any(
        fits(x, y) or fits(y, x) or _partly(x, y, meet) or _partly(y, x, meet)
        for x in _plain_members(a)
        for y in _plain_members(b)
    )


def _partly(a: Type, b: Type, meet: Callable[[Type, Type], bool]) -> bool:
    """Whether `a` and `b` share values though neither holds the other. Asked both ways round."""
    first, second = class_of(a), class_of(b)
    if not first or not second or isinstance(a, Constant) or isinstance(b, Constant):
        return False
    if isinstance(a, Function) and isinstance(b, Function):
        return meet(a.returns, b.returns)
    if (ours := keys(a)) is not None:
        if (theirs := keys(b)) is not None:
            shared = [(ours[key], theirs[key]) for key in ours.keys() & theirs.keys()]
            # A dict could have the keys of two unrelated TypedDicts, but nobody means that.
            related = all(key in ours for key, f in theirs.items() if f.required)
            return related and all(
                meet(x.type, y.type) for x, y in shared if x.required or y.required
            )
        if not (is_subclass(dict, second) and (items := arguments(b, Mapping))):
            return False
        needed = [f.type for f in ours.values() if f.required]
        return meet(generic(str), items[0]) and all(meet(t, items[1]) for t in needed)
    if keys(b) is not None:
        return False
    if isinstance(b, Tuple):
        own = shape(a)
        if own is None:
            each = arguments(a, second if first is tuple else first)
            return is_subclass(tuple, first) and all(meet(i, (each or [ANY])[0]) for i in b.items)
        length = max(len(s.items) - (s.repeated is not None) for s in (own, b))
        pairs = [(own.stretch(n), b.stretch(n)) for n in (length, length + 1)]
        return any(x and y and all(map(meet, x, y)) for x, y in pairs)
    if isinstance(a, Tuple):
        return False
    if (given := arguments(a, second)) is not None:
        return all(map(meet, given, arguments(b, second) or ()))
    if is_subclass(second, first) or _is_sealed(first):
        return False
    heirs = () if first.__module__ == "collections.abc" else descendants(first)
    return is_protocol(second) or any(fits(parse(heir), b) for heir in heirs)


def _is_sealed(cls: type) -> bool:
    """Whether `cls` has, or in practice has, no subclasses to widen what it can be."""
    return (
        (is_standard(cls) and not isabstract(cls))
        or issubclass(cls, Enum)
        or hasattr(cls, "__final__")
    )
