"""Whether the fields of a stored object have the types that its class declares."""

from collections.abc import Callable, Mapping
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

from .. import types
from ..types import Type
from .typed_dicts import wrong_type

LOOSE = "loose"  # the key in a stored object for the fields that did not fit when it was written


class _Check(NamedTuple):
    """Most values pass by one of the three sets, which is much quicker than by `accepts`."""

    name: str
    classes: frozenset[type]
    empties: frozenset[type]
    texts: frozenset[object]
    accepts: Callable[[object], bool]


def misfits(cls: type, values: Mapping[str, Any]) -> dict[str, Type]:
    """The fields whose values are not of their types, with those types."""
    found = {}
    for name, classes, empties, texts, accepts in _checks(cls):
        if type(value := values.get(name)) in classes:
            continue
        if (type(value) in empties and not value) or (type(value) is str and value in texts):
            continue
        if name in values and not accepts(value):
            found[name] = (types.fields(types.generic(cls)) or {})[name].type
    return found


def misfit(cls: type, values: Mapping[str, Any], loose: Mapping[str, str]) -> str | None:
    """Say which stored field no longer fits. One that never did comes back as it was stored."""
    for name, wanted in misfits(cls, values).items():
        is_default = values[name] is None and _defaults_to_none(cls, name)  # as in `n: int = None`
        if loose.get(name) != str(wanted) and not is_default:
            return wrong_type(name, values[name], wanted)
    return None


def _defaults_to_none(cls: type, name: str) -> bool:
    declared = getattr(cls, "__pydantic_fields__", None) or getattr(cls, "__dataclass_fields__", {})
    default = (
        declared[name].default if declared else vars(cls).get("_field_defaults", {}).get(name, ...)
    )
    return default is None


@lru_cache(maxsize=1024)
def _checks(cls: type) -> tuple[tuple[Any, ...], ...]:
    declared = types.fields(types.generic(cls)) or {}
    holds_values = getattr(cls, "model_config", {}).get("use_enum_values", False)
    checked = (n for n, f in declared.items() if _can_check(f.type, holds_values))
    # Plain tuples unpack faster.
    return tuple(tuple(_check(name, declared[name].type)) for name in checked)


def _can_check(t: Type, holds_enum_values: bool, depth: int = 0) -> bool:
    """Whether the values of a field are instances of its type, unlike those of an `EmailStr`."""
    cls = types.class_of(t)
    if cls and holds_enum_values and issubclass(cls, Enum):
        return False
    if cls and types.is_open(cls) and cls.__module__.startswith("pydantic"):
        return False
    if depth > 4:  # An alias may hold itself.
        return True
    inner = all(_can_check(part, holds_enum_values, depth + 1) for part in types.parts(t))
    return inner and (depth > 0 or t is not types.ANY)


def _check(name: str, t: Type) -> _Check:
    accepts, options = types.checker(t), types.members(t)
    classes = {c for o in options if (c := types.class_of(o)) and o == types.generic(c)}
    texts = {label for o in options for label in types.labels(o) or () if type(label) is str}
    empties = {kind for kind in (list, tuple, dict) if accepts(kind())}
    return _Check(name, frozenset(classes), frozenset(empties), frozenset(texts), accepts)
