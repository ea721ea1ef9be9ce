"""The normal form of a type, and how it prints."""

from collections import abc
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, Flag
from types import NoneType
from typing import Literal, NamedTuple, Self


class Type:
    """A type in normal form: immutable, hashable, and printed as a user would write it."""

    __slots__ = ()

    def __repr__(self) -> str:
        return _show(self)


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class Special(Type):
    name: str


@dataclass(frozen=True, slots=True, repr=False)
class Instance(Type):
    """A class with the arguments it was given. `tuple[X, ...]` is `tuple` with one argument."""

    cls: type
    args: tuple[Type, ...] = ()
    # What the postponed annotations of a local class may name.
    scope: Mapping[str, object] | None = field(default=None, compare=False)
    # The subclass that pydantic made for these arguments.
    concrete: type | None = field(default=None, compare=False)
    # Facts worked out on demand. Kept here, they go when the type does.
    memo: dict[str, Mapping[str, "Field"]] = field(default_factory=dict, compare=False)


@dataclass(frozen=True, slots=True, repr=False)
class Constant(Type):
    """One value of a `Literal`. Its class tells `1` from `True`."""

    value: object
    cls: type


@dataclass(frozen=True, slots=True, repr=False)
class Union(Type):
    options: tuple[Type, ...] = field(compare=False)
    unordered: frozenset[Type]


@dataclass(frozen=True, slots=True, repr=False)
class Tuple(Type):
    """A tuple of known shape. The item at `repeated`, if any, occurs any number of times."""

    items: tuple[Type, ...]
    repeated: int | None = None

    def stretch(self, length: int) -> tuple[Type, ...] | None:
        """The items of such a tuple of that length, if there is one."""
        items, at = self.items, self.repeated
        if at is None:
            return items if length == len(items) else None
        count = length - len(items) + 1
        return (*items[:at], *[items[at]] * count, *items[at + 1 :]) if count >= 0 else None


@dataclass(frozen=True, slots=True, repr=False)
class Distinct(Type):
    """A `NewType`."""

    key: object
    name: str
    base: Type


@dataclass(frozen=True, slots=True, repr=False)
class Variable(Type):
    key: object
    name: str = field(compare=False)
    bound: Type | None = field(default=None, compare=False)
    constraints: tuple[Type, ...] = field(default=(), compare=False)

    @property
    def limit(self) -> Type:
        """The widest type that the variable can stand for."""
        return union(self.constraints) if self.constraints else self.bound or ANY


Kind = Literal["positional", "either", "keyword", "args", "kwargs"]


class Param(NamedTuple):
    """A parameter. `text` is the source of its annotation, if that did not resolve."""

    name: str
    type: Type
    required: bool
    kind: Kind
    text: str | None = None


@dataclass(frozen=True, slots=True, repr=False)
class Function(Type):
    params: tuple[Param, ...]
    returns: Type


@dataclass(slots=True, unsafe_hash=True)  # not frozen, which would triple the cost of making one
class Field:
    """A field of a record. `metadata` has the extras of its `Annotated`; `text` is a `Param`'s."""

    type: Type
    required: bool = True
    metadata: tuple[object, ...] = field(default=(), compare=False)
    text: str | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True, repr=False)
class Record(Type):
    """A dict whose keys are all known."""

    fields: Mapping[str, Field] = field(hash=False)


@dataclass(slots=True, eq=False)
class Definition:
    """The right-hand side of an alias, filled in once it has been read."""

    params: tuple[Type, ...]
    body: Type


@dataclass(frozen=True, slots=True, repr=False)
class Alias(Type):
    """The place where a recursive alias names itself; `unfold` looks inside."""

    key: object
    name: str
    args: tuple[Type, ...]
    definition: Definition = field(compare=False)


Bindings = dict[Type, Type]

ANY: Type = Special("Any")
NEVER: Type = Special("Never")
NONE: Type = Instance(NoneType)
OBJECT: Type = Instance(object)
SELF = Variable(Self, "Self")
ANY_PARAMS = (Param("args", ANY, False, "args"), Param("kwargs", ANY, False, "kwargs"))


def generic(cls: type, *args: Type) -> Type:
    """The type of the instances of `cls[args]`."""
    if cls is object:
        return OBJECT
    return NONE if cls is NoneType else Instance(cls, args)


def constant(value: object) -> Type:
    return NONE if value is None else Constant(value, type(value))


def record(fields: Mapping[str, Field]) -> Type:
    """The type of plain dicts with these keys."""
    return Record(dict(fields))


def union(types: Iterable[Type]) -> Type:
    """The flat union of `types`, in their order. `Any` absorbs nothing."""
    options: dict[Type, None] = {}
    for t in types:
        if isinstance(t, Union):
            options.update(dict.fromkeys(t.options))
        elif t is not NEVER:
            options[t] = None
    if len(options) > 1:
        return Union(tuple(options), frozenset(options))
    return next(iter(options), NEVER)


def unfold(t: Type) -> Type:
    while isinstance(t, Alias):
        t = specialize(t.definition.body, dict(zip(t.definition.params, t.args, strict=False)))
    return t


def members(t: Type) -> tuple[Type, ...]:
    """The members of a union; any other type is its own only member."""
    if type(t) is Instance:
        return (t,)
    t = unfold(t)
    if isinstance(t, Union):
        return tuple(dict.fromkeys(m for option in t.options for m in members(option)))
    return () if t is NEVER else (t,)


def underlying(t: Type) -> Type:
    """`t` without the names that leave no trace on its values: aliases, NewTypes, variables."""
    while isinstance(t := unfold(t), Distinct | Variable):
        t = t.base if isinstance(t, Distinct) else t.limit
    return t


def class_of(t: Type) -> type | None:
    """The class behind `t`, if it has just one."""
    if type(t) is Instance:
        return t.cls
    match unfold(t):
        case Instance(cls) | Constant(_, cls):
            return cls
        case Distinct(base=base):
            return class_of(base)
        case Tuple():
            return tuple
        case Record():
            return dict
        case Function():
            return abc.Callable  # type: ignore[return-value]
    return None


def labels(t: Type) -> tuple[object, ...] | None:
    """Every value of a finite type, or None."""
    found: dict[Type, object] = {}
    for member in members(t):
        values: Iterable[object]
        match member:
            case Constant(value):
                values = [value]
            case Instance(cls) if cls in (NoneType, bool):
                values = [True, False] if cls is bool else [None]
            case Instance(cls) if issubclass(cls, Enum) and not issubclass(cls, Flag) and len(cls):
                values = cls
            case _:
                return None
        found.update((constant(value), value) for value in values)
    return tuple(found.values())


def variables(t: Type) -> Iterator[Variable]:
    parts: Iterable[Type] = ()
    match t:
        case Instance(args=parts) | Union(parts) | Tuple(parts) | Alias(args=parts):
            pass
        case Variable():
            yield t
        case Function(params, returns):
            parts = [*(p.type for p in params), returns]
        case Record(fields):
            parts = [f.type for f in fields.values()]
    for part in parts:
        yield from variables(part)


def has_variables(t: Type) -> bool:
    """Whether a type variable occurs in `t`."""
    if isinstance(t, Instance):
        return bool(t.args) and any(map(has_variables, t.args))
    return any(variables(t))


def rewrite(t: Type, change: abc.Callable[[Variable], Type]) -> Type:
    """`t` with each variable put through `change`."""
    if not has_variables(t):
        return t
    match t:
        case Variable():
            return change(t)
        case Instance(cls, args, scope):
            return Instance(cls, tuple(rewrite(a, change) for a in args), scope)
        case Alias(args=args):
            return replace(t, args=tuple(rewrite(a, change) for a in args))
        case Union(options):
            return union(rewrite(option, change) for option in options)
        case Tuple(items, repeated):
            return Tuple(tuple(rewrite(item, change) for item in items), repeated)
        case Function(params, returns):
            params = tuple(p._replace(type=rewrite(p.type, change)) for p in params)
            return Function(params, rewrite(returns, change))
        case Record(fields):
            return Record({k: replace(f, type=rewrite(f.type, change)) for k, f in fields.items()})
    return t


def substitute(t: Type, bindings: Mapping[Type, Type]) -> Type:
    """`t` with its variables replaced; an unbound one becomes its bound, or else `Any`."""
    return rewrite(t, lambda v: bindings.get(v) or v.bound or ANY) if has_variables(t) else t


def specialize(t: Type, bindings: Mapping[Type, Type]) -> Type:
    """`t` with the bound variables replaced, and the others kept."""
    return rewrite(t, lambda v: bindings.get(v, v))


def _show(t: Type) -> str:
    match t:
        case Special(name) | Distinct(name=name) | Variable(name=name):
            return name
        case Instance(cls, (item,)) if cls is tuple:
            return f"tuple[{item}, ...]"
        case Instance(cls, args):
            return "None" if cls is NoneType else _subscript(cls.__name__, args)
        case Alias(name=name, args=args):
            return _subscript(name, args)
        case Constant():
            return _literal([t])
        case Union(options):
            literal = _literal([o for o in options if isinstance(o, Constant)])
            shown = [literal if isinstance(o, Constant) else o for o in options]
            return " | ".join(map(str, dict.fromkeys(shown)))
        case Tuple(items, repeated):
            texts = [f"*tuple[{x}, ...]" if i == repeated else x for i, x in enumerate(items)]
            return _subscript("tuple", texts or ["()"])
        case Function(params, returns):
            taken = ", ".join(str(p.type) for p in params if p.required)
            open_ended = params[-2:] == ANY_PARAMS
            return f"Callable[{'...' if open_ended else f'[{taken}]'}, {returns}]"
    assert isinstance(t, Record)
    pairs = [
        f"{key}: {f.type}" if f.required else f"{key}: NotRequired[{f.type}]"
        for key, f in t.fields.items()
    ]
    return "{" + ", ".join(pairs) + "}"


def _subscript(name: str, args: abc.Sequence[object]) -> str:
    return f"{name}[{', '.join(map(str, args))}]" if args else name


def _literal(constants: list[Constant]) -> str:
    texts = [
        f"{c.cls.__name__}.{c.value.name}" if isinstance(c.value, Enum) else repr(c.value)
        for c in constants
    ]
    return _subscript("Literal", texts)
