"""What can be read from a value of some type: attributes, keys and items."""

import dis
import inspect
from collections import abc
from collections.abc import Mapping
from enum import Enum
from functools import cached_property
from types import FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

from .deferred import annotations_of
from .generics import arity, bindings_in, inherited, is_standard, is_subclass
from .hints import Reader
from .model import (
    ANY,
    ANY_PARAMS,
    Constant,
    Function,
    Instance,
    Tuple,
    Type,
    Union,
    class_of,
    constant,
    generic,
    members,
    rewrite,
    specialize,
    underlying,
    union,
    variables,
)
from .records import fields, is_named_tuple, is_validated, keys, shape
from .signatures import method_signature

# For a class that has the methods of one of these but does not inherit it: the method whose
# result tells the item type, and the class to see that result as.
_ITEM_SOURCES: dict[type, tuple[str, type | None]] = {
    abc.Iterable: ("__iter__", abc.Iterator),
    abc.Collection: ("__iter__", abc.Iterator),
    abc.Reversible: ("__iter__", abc.Iterator),
    abc.Iterator: ("__next__", None),
    abc.AsyncIterable: ("__aiter__", abc.AsyncIterator),
    abc.AsyncIterator: ("__anext__", abc.Awaitable),
    abc.Awaitable: ("__await__", abc.Generator),
}


class Attribute(NamedTuple):
    type: Type
    settable: bool = False
    is_method: bool = False


def arguments(t: Type, base: type) -> tuple[Type, ...] | None:
    """The type arguments of `t` seen as the generic class `base`, or None if it is not one."""
    t = underlying(t)
    if isinstance(t, Union):
        each = [args for m in members(t) if (args := arguments(m, base)) is not None]
        return tuple(map(union, zip(*each, strict=False))) if len(each) == len(members(t)) else None
    cls = class_of(t)
    if cls is None or not is_subclass(cls, base):
        return None
    if cls is not base or not isinstance(t, Instance):
        if (known := keys(t)) is not None:
            t = generic(dict, generic(str), union(f.type for f in known.values()))
        elif isinstance(t, Tuple) or (is_named_tuple(cls) and is_subclass(tuple, base)):
            t = generic(tuple, union((shape(t) or Tuple(())).items))
    instance = t if isinstance(t, Instance) else Instance(cls)
    found = inherited(instance, base)
    if found is not None:
        return found
    return (_item(instance, base),) if base in _ITEM_SOURCES else (ANY,) * arity(base)


def _item(t: Instance, base: type) -> Type:
    name, seen_as = _ITEM_SOURCES[base]
    if name == "__iter__" and getattr(t.cls, name).__qualname__ == "BaseModel.__iter__":
        return Tuple((generic(str), ANY))  # pydantic's annotation does not resolve at run time
    method = attribute(t, name)
    result = method.type.returns if method and isinstance(method.type, Function) else ANY
    if seen_as is None:
        return result
    if class_of(result) is t.cls and seen_as is base:
        return ANY
    return (arguments(result, seen_as) or (ANY,))[-1]


def attribute(t: Type, name: str) -> Attribute | None:
    """What `value.name` is for a value of `t`, as far as its class tells."""
    t = underlying(t)
    if isinstance(t, Function) and name == "__call__":
        return Attribute(t, is_method=True)
    if (cls := class_of(t)) is None:
        return None
    if not isinstance(t, Instance) or keys(t) is not None:
        cls = dict if issubclass(cls, dict) else cls
        t = Instance(cls, arguments(t, cls) or ())
    if name in (own := fields(t) or {}):
        return Attribute(own[name].type, settable=not _is_frozen(cls))
    if issubclass(cls, Enum) and name in ("name", "value"):
        kinds = [generic(type(getattr(member, name))) for member in cls]
        return Attribute(union(kinds or [ANY]))
    for owner in cls.__mro__:
        if found := _declared(t, owner, name):
            return found
    return next(filter(None, (_assigned(t, owner, name) for owner in cls.__mro__)), None)


def attribute_names(cls: type) -> set[str]:
    """The public attributes and the methods that `cls` and its ancestors declare."""
    names: set[str] = set()
    for owner in cls.__mro__:
        if not is_standard(owner) and not owner.__module__.startswith(("typing", "pydantic.")):
            data = [*annotations_of(owner), *_assignments(owner), *vars(owner)]
            names.update(name for name in data if not name.startswith("_"))
            names.update(k for k, v in vars(owner).items() if isinstance(v, FunctionType))
    return names - {"__init__", "__new__", "__replace__", "__post_init__"}


def _is_frozen(cls: Any) -> bool:
    if is_validated(cls) and hasattr(cls, "model_config"):
        return bool(cls.model_config.get("frozen"))
    return is_named_tuple(cls) or cls.__dataclass_params__.frozen


def _declared(t: Instance, owner: type, name: str) -> Attribute | None:
    value = vars(owner).get(name)
    if isinstance(value, property | cached_property):
        getter = value.fget if isinstance(value, property) else value.func
        settable = not isinstance(value, property) or value.fset is not None
        return Attribute(method_signature(t, owner, getter).returns, settable)
    if name in (hints := annotations_of(owner)):
        declared = Reader.of_class(owner, t.scope).declaration(hints[name])
        return Attribute(specialize(declared.type, bindings_in(t, owner)), not declared.qualifiers)
    if name not in vars(owner):
        return None
    if isinstance(value, classmethod | staticmethod | FunctionType):
        fn = getattr(value, "__func__", value)
        method = method_signature(t, owner, fn, not isinstance(value, staticmethod)).as_type()
        kept = set(variables(t))  # a method's own variables can be anything
        return Attribute(rewrite(method, lambda v: v if v in kept else ANY), is_method=True)
    if inspect.isroutine(value) and callable(value):
        return Attribute(Function(ANY_PARAMS, ANY), is_method=True)
    if value is None and name.startswith("__"):  # `__hash__ = None`
        return Attribute(constant(None))
    if isinstance(value, MemberDescriptorType) or value is None or hasattr(value, "__get__"):
        return _assigned(t, owner, name) or Attribute(ANY, settable=True)
    return Attribute(generic(type(value)), settable=True)


def _assigned(t: Instance, owner: type, name: str) -> Attribute | None:
    """An attribute that only `__init__` mentions. It has a type if it is a parameter's value."""
    assignments = _assignments(owner)
    if name not in assignments:
        return None
    params = method_signature(t, owner, vars(owner)["__init__"]).params
    given = [
        p.type for p in params if p.name == assignments[name] and p.kind not in ("args", "kwargs")
    ]
    return Attribute(given[0] if given else ANY, settable=True)


def _assignments(cls: type) -> dict[str, str | None]:
    """Each `self.name = ...` in `__init__`, with the variable assigned, if it is just that."""
    init = vars(cls).get("__init__")
    if not isinstance(init, FunctionType):
        return {}
    code = inspect.unwrap(init).__code__
    steps = list(dis.get_instructions(code))
    rebound = {step.argval for step in steps if step.opname in ("STORE_FAST", "STORE_DEREF")}
    found: dict[str, str | None] = {}
    loaded: list[str | None] = [None, None]
    for step in steps:
        if step.opname == "STORE_ATTR" and (loaded[-1],) == code.co_varnames[:1]:
            is_plain = step.argval not in found and loaded[-2] not in rebound
            found[step.argval] = loaded[-2] if is_plain else None
        if step.is_jump_target:
            loaded.append(None)
        if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
            loaded += step.argval if isinstance(step.argval, tuple) else [step.argval]
        else:
            loaded.append(None)
    return found


def pick(t: Type, key: object) -> Type | None:
    """The type of `take(value, key)` for a value of `t`, or None if there is no such thing."""
    t = underlying(t)
    if t is ANY:
        return ANY
    if isinstance(t, Union):
        parts = [pick(member, key) for member in members(t)]
        return union(filter(None, parts)) if all(parts) else None
    if (known := keys(t)) is not None:
        return known[key].type if isinstance(key, str) and key in known else None
    if mapping := arguments(t, Mapping):
        return mapping[1] if any(_is_key(key, m) for m in members(mapping[0])) else None
    if isinstance(key, str):
        found = attribute(t, key)
        return found.type if found and not found.is_method else None
    if not isinstance(key, int):
        return None
    if items := shape(t):
        needed = key + 1 if key >= 0 else -key
        shapes = [items.stretch(n) for n in range(needed, needed + len(items.items) + 1)]
        options = [each[key] for each in shapes if each]
        return union(options) if options else None
    if sequence := arguments(t, abc.Sequence):
        return sequence[0]
    found = attribute(t, "__getitem__")
    return found.type.returns if found and isinstance(found.type, Function) else None


def _is_key(key: object, t: Type) -> bool:
    t = underlying(t)
    if isinstance(t, Constant):
        return t == constant(key)
    return (cls := class_of(t)) is None or is_subclass(type(key), cls)


def take(value: Any, key: object) -> object:
    """An item of a mapping or sequence, or else an attribute."""
    if isinstance(key, str) and not isinstance(value, Mapping):
        return getattr(value, key)
    return value[key]
