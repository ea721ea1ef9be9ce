"""Inheritance, and how type arguments pass from a class to its bases."""

import collections
from collections import abc
from typing import Any, Generic

from typing_extensions import is_protocol, is_typeddict

from .hints import Reader, parse, type_parameters, with_defaults
from .model import (
    ANY,
    SELF,
    Bindings,
    Instance,
    Tuple,
    Type,
    generic,
    specialize,
    union,
)

_HEAP_TYPE = 1 << 9  # the flag of a class made at run time

# The standard library keeps no record of its type parameters at run time.
_FIXED_ITEMS: dict[type, type] = {str: str, bytes: int, bytearray: int, memoryview: int, range: int}
_ARITY: dict[type, int] = {
    **dict.fromkeys(_FIXED_ITEMS, 0),
    collections.Counter: 1,
    collections.UserString: 0,
    type: 1,
    abc.ItemsView: 2,
    abc.AsyncGenerator: 2,
    abc.Generator: 3,
    abc.Coroutine: 3,
}


def is_standard(cls: type) -> bool:
    """Whether `cls` is a builtin or comes from `collections`."""
    if cls.__module__ == "builtins":  # as does a class that `exec` made in a bare namespace
        return not cls.__flags__ & _HEAP_TYPE
    return cls.__module__ in ("collections", "collections.abc")


def is_subclass(cls: type, base: type) -> bool:
    """`issubclass`, but protocols and TypedDicts count only where they are inherited."""
    if base in cls.__mro__:
        return True
    return not is_protocol(base) and not is_typeddict(base) and issubclass(cls, base)


def arity(cls: type) -> int:
    if not is_standard(cls):
        return len(type_parameters(cls))
    if cls in _ARITY:
        return _ARITY[cls]
    if issubclass(cls, abc.Mapping):
        return 2
    return int(issubclass(cls, abc.Iterable | abc.AsyncIterable | abc.Container | abc.Awaitable))


def own_arguments(t: Instance) -> tuple[Type, ...]:
    """The arguments of `t`; one that was left out is its variable's default, or `Any`."""
    missing = arity(t.cls) - len(t.args)
    if missing <= 0:
        return t.args
    parameters = type_parameters(t.cls)
    return with_defaults(parameters, t.args) if parameters else (*t.args, *[ANY] * missing)


def own_bindings(t: Instance) -> Bindings:
    """What the variables in the body of `t`'s class stand for."""
    parameters = map(parse, type_parameters(t.cls))
    return {**dict(zip(parameters, own_arguments(t), strict=False)), SELF: t}


def bases(t: Instance) -> list[Type]:
    """The direct bases of `t`, with its arguments passed on."""
    written: tuple[Any, ...] = vars(t.cls).get("__orig_bases__", t.cls.__bases__)
    if not all(isinstance(getattr(b, "__origin__", b), type) for b in written):
        # `NamedTuple` and `TypedDict` are functions.
        written = tuple(b for b in written if isinstance(getattr(b, "__origin__", b), type))
        written += t.cls.__bases__
    reader, bindings = Reader.of_class(t.cls, t.scope), own_bindings(t)
    return [
        specialize(reader.read(base), bindings)
        for base in written
        if getattr(base, "__origin__", base) is not Generic
    ]


def inherited(t: Instance, base: type) -> tuple[Type, ...] | None:
    """The arguments that `t` gives to `base`, if its class or an ancestor declares any."""
    if t.cls is base:
        return own_arguments(t)
    if is_standard(t.cls):
        return _standard(t, base) if is_subclass(t.cls, base) else None
    for parent in bases(t):
        if isinstance(parent, Tuple):
            parent = generic(tuple, union(parent.items))
        if isinstance(parent, Instance) and is_subclass(parent.cls, base):
            found = inherited(parent, base)
            if found is not None:
                return found
    return None


def bindings_in(t: Instance, owner: type) -> Bindings:
    """What the variables in the body of `owner`, an ancestor of `t`, stand for."""
    args = inherited(t, owner) if type_parameters(owner) else None
    return {**own_bindings(Instance(owner, args or ())), SELF: t}


def _standard(t: Instance, base: type) -> tuple[Type, ...]:
    args = own_arguments(t)
    if t.cls in _FIXED_ITEMS:
        args = (generic(_FIXED_ITEMS[t.cls]),)
    elif t.cls is collections.Counter:
        args = (args[0], generic(int))
    elif t.cls is abc.ItemsView:
        args = (Tuple(args),)
    elif t.cls is enumerate:
        args = (Tuple((generic(int), args[0])),)
    elif t.cls is abc.Coroutine:
        args = args[2:]
    return own_arguments(Instance(base, args[: arity(base)]))
