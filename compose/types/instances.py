"""The classes that a type mentions, and taking a record apart to put it together again."""

import dataclasses
import sys
from collections.abc import Iterable
from enum import Enum
from functools import cached_property
from inspect import isabstract
from typing import Any

from typing_extensions import is_protocol

from .model import Alias, Constant, Distinct, Instance, Tuple, Type, Union, Variable, generic
from .records import defaults, fields, is_named_tuple, is_validated

_LIBRARIES = sys.stdlib_module_names | {"pydantic", "pydantic_core", "typing_extensions"}
_set = object.__setattr__


def parts(t: Type) -> tuple[Type, ...]:
    """The types that `t` is written with, fields aside."""
    match t:
        case Instance(args=inner) | Union(inner) | Tuple(inner):
            return inner
        case Alias(args=args, definition=definition):
            return (*args, definition.body)
        case Distinct(base=base):
            return (base,)
        case Variable():
            return (t.limit,)
    return ()


def mentioned(types: Iterable[Type]) -> list[type]:
    """Every class in `types` and in their fields, at any depth."""
    found: dict[type, None] = {}
    queue, seen = list(types), set[int]()
    for t in queue:
        if id(t) in seen:
            continue
        seen.add(id(t))
        queue += parts(t)
        if isinstance(t, Instance | Constant):
            known = t.cls in found
            found[t.cls] = None
            if isinstance(t, Instance) and t.concrete:
                found[t.concrete] = None
            if known:
                continue
        if not isinstance(t, Alias | Distinct | Variable):
            queue += [field.type for field in (fields(t) or {}).values()]
    return list(found)


def descendants(cls: type) -> list[type]:
    """The loaded subclasses of `cls`; of two siblings, the older comes first."""
    found: dict[type, None] = {}
    children: list[type] = type.__subclasses__(cls)
    for child in children:
        found |= dict.fromkeys([child, *descendants(child)])
    return list(found)


def is_root(cls: type) -> bool:
    """Whether `cls` is a base such as `object` or `BaseModel`, which says nothing of its heirs."""
    made = dataclasses.is_dataclass(cls) or is_named_tuple(cls)  # these may claim any module
    return not made and not is_url(cls) and cls.__module__.partition(".")[0] in _LIBRARIES


def is_open(cls: type) -> bool:
    """Whether a value of `cls` need not inherit from it, or must be of some other class."""
    # To pydantic, a class such as `EmailStr` is only a rule for values of another.
    is_rule = hasattr(cls, "__get_pydantic_core_schema__") and not is_validated(cls)
    return cls is object or is_rule or is_protocol(cls) or isabstract(cls)


def is_url(cls: type) -> bool:
    """Whether `cls` is one of pydantic's URL classes, which are made from their text."""
    return cls.__module__.startswith("pydantic") and hasattr(cls, "unicode_string")


class Layout:
    """What the instances of a dataclass, NamedTuple or model hold.

    That is their fields, and `more`: the `attrs` that are no fields, and a model's `private`
    attributes, `extra` fields and the names that were `set`.
    """

    def __init__(self, cls: Any, names: Iterable[str]) -> None:
        self.cls = cls
        self.names = dict.fromkeys(names)
        self.order = tuple(self.names)
        self.is_model = _is_model(cls)
        self._is_tuple = is_named_tuple(cls)

    @staticmethod
    def of(cls: Any) -> "Layout | None":
        """The layout of `cls`, if its attributes are all there is to its instances."""
        if is_named_tuple(cls):
            return Layout(cls, cls._fields)
        if _is_model(cls):
            return Layout(cls, cls.__pydantic_fields__)
        if issubclass(cls, Enum) or any(map(_has_native_new, cls.__mro__[:-1])):
            return None
        if not dataclasses.is_dataclass(cls):
            return None
        return Layout(cls, [field.name for field in dataclasses.fields(cls)])

    def split(self, value: Any) -> tuple[dict[str, object], dict[str, Any]]:
        """The fields of `value`, and whatever `more` it has."""
        more: dict[str, Any] = {}
        if self.is_model:
            held = dict(vars(value))
            if private := value.__pydantic_private__:
                more["private"] = private
            if extra := value.__pydantic_extra__:
                more["extra"] = extra
            if value.__pydantic_fields_set__ != self.names.keys():
                more["set"] = sorted(value.__pydantic_fields_set__)
        else:
            state: Any = object.__getstate__(value) or {}
            held = {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state)
            held |= {name: getattr(value, name) for name in self.names if hasattr(value, name)}
        if tuple(held) == self.order:
            return held, more
        found = {name: held.pop(name) for name in self.names if name in held}
        if attrs := {name: part for name, part in held.items() if not self._is_cache(name)}:
            more["attrs"] = attrs
        return found, more

    def contents(self, value: Any) -> list[object]:
        """All that `split` gives, as one flat list that is quick to make and to compare."""
        if not self.is_model:
            return list(self.split(value))
        held = value.__dict__
        more = (value.__pydantic_private__, value.__pydantic_extra__)
        names = ",".join([*held, "", *value.__pydantic_fields_set__])
        return [*held.values(), *more, names]

    def _is_cache(self, name: str) -> bool:
        return name == "__orig_class__" or isinstance(
            getattr(self.cls, name, None), cached_property
        )

    def complete(self, values: dict[str, object]) -> list[str]:
        """Give the missing fields their defaults, and name the required ones that have none."""
        cls = self.cls
        if is_named_tuple(cls):
            values |= cls._field_defaults | values
        for name, make in defaults(generic(cls)).items():
            if name in values:
                continue
            if is_validated(cls):  # a model's factory may read the other fields
                info = cls.__pydantic_fields__[name]
                values[name] = info.get_default(call_default_factory=True, validated_data=values)
            else:
                values[name] = make()
        declared = fields(generic(cls)) or {}
        return [name for name, field in declared.items() if field.required and name not in values]

    def join(self, values: dict[str, object], more: dict[str, Any]) -> object:
        """The reverse of `split`. It runs no `__init__`, validator or `__post_init__`."""
        cls = self.cls
        if tuple(values) == self.order:
            held = values.copy()
        else:
            held = {name: values[name] for name in self.names if name in values}
        if self._is_tuple:
            made, held = tuple.__new__(cls, held.values()), {}
        else:
            made = object.__new__(cls)
        if "attrs" in more:
            held |= more["attrs"]
        if not self.is_model:
            for name, part in held.items():
                _set(made, name, part)
            return made
        extra_slot, private_slot, allows_extra, has_private = self._traits
        _set(made, "__dict__", held)
        _set(made, "__pydantic_fields_set__", set(more.get("set", self.names)))
        if extra_slot:
            _set(made, "__pydantic_extra__", more.get("extra", {} if allows_extra else None))
        if private_slot:
            private = more.get("private")
            private = self._with_defaults(private or {}) if has_private else private or None
            _set(made, "__pydantic_private__", private)
        return made

    @cached_property
    def _traits(self) -> tuple[bool, bool, bool, bool]:
        """Whether a model has slots for extra fields and private attributes, and uses each."""
        cls = self.cls
        return (  # A root model has a constant None in place of a slot that it does not need.
            cls.__pydantic_extra__ is not None,
            cls.__pydantic_private__ is not None,
            cls.model_config.get("extra") == "allow",
            bool(cls.__private_attributes__ or cls.__pydantic_post_init__),
        )

    def _with_defaults(self, private: dict[str, object]) -> dict[str, object]:
        for name, attribute in self.cls.__private_attributes__.items():
            if name not in private:
                if attribute.default_factory:
                    private[name] = attribute.default_factory()
                elif attribute.default is not sys.modules["pydantic_core"].PydanticUndefined:
                    private[name] = attribute.get_default()
        return private


def _is_model(cls: type) -> bool:
    return is_validated(cls) and not dataclasses.is_dataclass(cls)


def _has_native_new(cls: type) -> bool:
    return not isinstance(vars(cls).get("__new__"), staticmethod | None)
