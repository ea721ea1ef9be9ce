"""The fields of models, dataclasses, TypedDicts and NamedTuples, and how to build one."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import MISSING
from functools import partial
from typing import Any

from typing_extensions import is_typeddict

from .deferred import annotations_of
from .generics import bases, bindings_in, is_subclass, own_bindings
from .hints import Reader
from .model import (
    ANY,
    Field,
    Instance,
    Record,
    Tuple,
    Type,
    class_of,
    members,
    specialize,
    underlying,
)

Builder = Callable[[dict[str, object]], object]


def is_validated(cls: type) -> bool:
    """Whether `cls` is a pydantic model or dataclass. Asking pydantic would mean importing it."""
    return "__pydantic_fields__" in vars(cls)


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def keys(t: Type) -> Mapping[str, Field] | None:
    """The fields of a TypedDict or an anonymous record."""
    if isinstance(t, Record) or (isinstance(t, Instance) and is_typeddict(t.cls)):
        return fields(t)
    return None


def shape(t: Type) -> Tuple | None:
    """The items of any kind of tuple."""
    if not isinstance(t, Instance):
        return t if isinstance(t, Tuple) else None
    if t.cls is tuple:
        return Tuple(t.args or (ANY,), 0)
    if is_named_tuple(t.cls):
        return Tuple(tuple(f.type for f in (fields(t) or {}).values()))
    return next(filter(None, map(shape, bases(t))), None) if issubclass(t.cls, tuple) else None


def is_keyed(t: Type) -> bool:
    """Whether every value of `t` is a mapping."""
    classes = [class_of(underlying(member)) for member in members(underlying(t))]
    return bool(classes) and all(cls and issubclass(cls, Mapping) for cls in classes)


def fields(t: Type) -> Mapping[str, Field] | None:
    """The fields of a record by name, or None for any other type."""
    t = underlying(t)
    if not isinstance(t, Instance):
        return t.fields if isinstance(t, Record) else None
    if "fields" in t.memo:
        return t.memo["fields"]
    if is_validated(t.cls):
        found = _model_fields(t)
    elif is_typeddict(t.cls):
        found = _dict_fields(t)
    elif (required := _required(t.cls)) is not None:
        found = {name: _class_field(t, name, need) for name, need in required.items()}
    else:
        return None
    if not any(f.text for f in found.values()):  # a missing name may yet be defined
        t.memo["fields"] = found
    return found


def unresolved(t: Type) -> dict[str, str]:
    """The fields of a record whose annotations name what is not there, with those."""
    return {name: field.text for name, field in (fields(t) or {}).items() if field.text}


def _required(cls: Any) -> dict[str, bool] | None:
    if is_named_tuple(cls):
        return {name: name not in cls._field_defaults for name in cls._fields}
    if dataclasses.is_dataclass(cls):
        return {
            f.name: f.init and f.default is MISSING and f.default_factory is MISSING
            for f in dataclasses.fields(cls)
        }
    return None


def _class_field(t: Instance, name: str, required: bool) -> Field:
    for owner in t.cls.__mro__:
        if name in (hints := annotations_of(owner)):
            declared = Reader.of_class(owner, t.scope).declaration(hints[name])
            bound = specialize(declared.type, bindings_in(t, owner))
            return Field(bound, required, declared.metadata, declared.text)
    return Field(ANY, required)


def _model_fields(t: Instance) -> dict[str, Field]:
    reader = Reader.of_class(t.cls, t.scope)
    bindings = own_bindings(t)
    found = {}
    for name, info in vars(t.cls)["__pydantic_fields__"].items():
        declared, _, metadata, text = reader.declaration(info.annotation, info.metadata)
        found[name] = Field(specialize(declared, bindings), info.is_required(), metadata, text)
    return found


def _dict_fields(t: Instance) -> dict[str, Field]:
    reader = Reader.of_class(t.cls, t.scope)
    hints, bindings = annotations_of(t.cls), own_bindings(t)
    found: dict[str, Field] = {}
    # A TypedDict copies its bases' annotations, but not what their variables stand for.
    for base in bases(t):
        if isinstance(base, Instance) and is_typeddict(base.cls):
            theirs = annotations_of(base.cls)
            found |= {k: f for k, f in _dict_fields(base).items() if theirs[k] == hints[k]}
    for name, hint in hints.items():
        if name not in found:
            declared, qualifiers, metadata, text = reader.declaration(hint)
            # The class cannot see a `Required` or `NotRequired` in a postponed annotation.
            required = "Required" in qualifiers or (
                "NotRequired" not in qualifiers and name in vars(t.cls)["__required_keys__"]
            )
            found[name] = Field(specialize(declared, bindings), required, metadata, text)
    return {name: found[name] for name in hints}


def defaults(t: Type) -> dict[str, Callable[[], object]]:
    """For each field of a model or dataclass that has a default, what makes a fresh one."""
    cls: Any = class_of(t) or object
    if is_validated(cls):
        infos = cls.__pydantic_fields__.items()
        return {
            name: partial(info.get_default, call_default_factory=True)
            for name, info in infos
            if not info.is_required()
        }
    found: dict[str, Callable[[], object]] = {}
    for f in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        if f.default_factory is not MISSING:
            found[f.name] = f.default_factory
        elif f.default is not MISSING:
            found[f.name] = partial(copy, f.default)
    return found


def finish_model(t: Instance) -> bool:
    """Have pydantic look again for the names that a model lacked. False if it still lacks some."""
    cls: Any = t.concrete or t.cls
    if getattr(cls, "__pydantic_complete__", True) or not hasattr(cls, "model_rebuild"):
        return True
    return bool(cls.model_rebuild(raise_errors=False, _types_namespace=t.scope or {}))


def builder(t: Type) -> Builder:
    """A function that makes a record or mapping from its values by field name, coercing none."""
    t = underlying(t)
    if not isinstance(t, Instance) or is_typeddict(t.cls) or is_subclass(dict, t.cls):
        return lambda values: values
    cls: Any = t.concrete or t.cls
    if is_validated(cls):
        finish_model(t)
        return lambda values: _validate(cls, values)
    if dataclasses.is_dataclass(cls):
        late = {f.name for f in dataclasses.fields(cls) if not f.init}
        return lambda values: _construct(cls, values, late)
    if is_named_tuple(cls):
        return lambda values: cls(**values)
    return (lambda values: cls(None, values)) if cls is defaultdict else cls


def _construct(cls: Any, values: dict[str, object], late: set[str]) -> object:
    built = cls(**{name: value for name, value in values.items() if name not in late})
    for name in late.intersection(values):
        object.__setattr__(built, name, values[name])
    return built


def _validate(cls: Any, values: dict[str, object]) -> object:
    is_root = getattr(cls, "__pydantic_root_model__", False)
    if is_root and not values:
        return cls()
    data = values["root"] if is_root else dict(values)
    built = cls.__pydantic_validator__.validate_python(data, by_name=True, by_alias=False)
    # Even in strict mode pydantic copies containers and turns an int into a float. So put back
    # each value that the model's validators did not really change.
    for name in cls.__pydantic_fields__.keys() & values.keys():
        if _is_copy(getattr(built, name), values[name]):
            object.__setattr__(built, name, values[name])
    return built


def _is_copy(made: object, given: object) -> bool:
    if made is given or type(made).__name__ == "ValidatorIterator":
        return True
    try:
        return bool(made == given)
    except (TypeError, ValueError):  # arrays compare item by item
        return False
