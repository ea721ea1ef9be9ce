"""Taking one value apart into all that could tell it from another.

Every attribute of an object counts, so a new setting of a component is in its key by default. A
class of edgewise's may list in `_unkeyed` the attributes that change no result, such as a pool of
connections, and may give in a method `_keyed_as` what stands for the whole object.
"""

import logging
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import is_dataclass
from enum import Enum
from functools import cached_property, lru_cache, partial, partialmethod
from inspect import isroutine
from operator import attrgetter, itemgetter, methodcaller
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any, ForwardRef, Generic, TypeVar, cast, get_args, get_origin

from typing_extensions import NoDefault

from ..checkpoint.standard import FORMS, TAGS
from ..errors import with_article
from ..types import codec_of, is_url
from ..types.deferred import ALIASES, annotations_of, forced, twins
from ..types.mocks import is_mock
from .code import names_in, parts_of
from .plans import Unkeyable, parts_of_plan
from .records import first_content

_LIBRARIES = sys.stdlib_module_names | {
    "edgewise",
    "pydantic",
    "pydantic_core",
    "typing_extensions",
}
if sys.version_info >= (3, 15):
    from builtins import frozendict

    _FROZEN_DICTS: tuple[Any, ...] = (frozendict,)
else:
    _FROZEN_DICTS: tuple[Any, ...] = ()
_CONSTANTS = (NoneType, int, float, str, bytes, Enum)
_COLLECTIONS = (list, tuple, deque, dict, MappingProxyType, set, frozenset, SimpleNamespace)
_DATA = (*_CONSTANTS, *_COLLECTIONS, *_FROZEN_DICTS, ContextVar)
_RECORDS = (int, list, dict, defaultdict, Counter)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_NEW_TYPES = tuple(twins("NewType"))
_LRU_CACHED = type(lru_cache(len))
# Of a class's special names, these are the author's, whatever they hold.
_DECLARATIONS = (
    "__annotations__",
    "__call__",
    "__pydantic_config__",
    "__pydantic_fields__",
    "__required_keys__",
)
_BOOKKEEPING = ("_abc_impl", "_value2member_map_", "_is_protocol", "__annotate_func__")


def parts(value: Any) -> list[object]:
    """The values that `value` is made of."""
    cls = type(value)
    if cls in (list, tuple):
        return [cls.__name__, *value]
    if isinstance(value, type):
        return ["class", *_of_class(value)]
    if get_origin(value) is not None:
        return ["annotation", get_origin(value), *get_args(value)]
    if cls is dict:
        return ["dict", *(part for item in value.items() for part in item)]
    if hasattr(cls, "_keyed_as"):
        return [cls, value._keyed_as()]
    for take_apart in _of_callable, _of_standard, parts_of_plan:
        if (found := take_apart(value)) is not None:
            return [cls, *found]
    return [cls, *_of_instance(value)]


def _of_callable(value: Any) -> list[object] | None:
    cls = type(value)
    if cls is FunctionType:
        return _of_function(value)
    if cls is CodeType:
        return [*parts_of(value)]
    if cls is MethodType:
        return [value.__func__, value.__self__]
    if cls is BuiltinFunctionType:
        return [value.__module__, value.__qualname__, value.__self__]
    if cls in (MethodDescriptorType, WrapperDescriptorType):
        return [value.__objclass__, value.__name__]
    if cls in (partial, partialmethod):
        return [value.func, value.args, value.keywords, vars(value)]
    if cls in (staticmethod, classmethod, _LRU_CACHED):
        return [value.__wrapped__]
    if cls is property:
        return [value.fget]
    if cls is cached_property:
        return [value.func]
    if cls in (attrgetter, itemgetter, methodcaller):
        return [value.__reduce__()]
    return None


def _of_function(function: FunctionType) -> list[object]:
    code, names = function.__code__, names_in(function.__code__)
    closed: dict[str, object] = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # A cell is empty until its variable is assigned.
            held = cell.cell_contents
            if name == "__classdict__":  # Lazy annotations hold the whole body of their class.
                held = {n: held[n] for n in (*code.co_names, *code.co_freevars) if n in held}
            is_record = name in names.records and type(held) in _RECORDS
            closed[name] = first_content(function, name, cell) if is_record else held
    named = function.__module__, function.__qualname__
    defaults = function.__defaults__, function.__kwdefaults__
    # A model is told both, if the function is a tool.
    hints = {name: _as_schema(hint) for name, hint in annotations_of(function).items()}
    described = function.__name__, function.__doc__, hints
    return [named, code, defaults, closed, described, _settings(function), vars(function)]


def _as_schema(hint: object) -> object:
    """What a schema could say of an annotation. Of a class without fields, that is its name."""
    if (origin := get_origin(hint)) is not None:
        return [*map(_as_schema, (origin, *get_args(hint)))]
    if isinstance(hint, type) and not (_has_fields(hint) or issubclass(hint, Enum)):
        return hint.__module__, hint.__qualname__
    return hint


def _has_fields(cls: type) -> bool:
    marks = "__dataclass_fields__", "__pydantic_fields__", "__required_keys__", "_field_defaults"
    return any(hasattr(cls, mark) for mark in marks)


def _settings(function: FunctionType) -> list[object]:
    """The global data that a function reads, also by way of the user's functions that it calls."""
    found: list[object] = []
    readers = [] if _is_library(function.__globals__.get("__name__")) else [function]
    for reader in readers:
        scope = reader.__globals__
        for name in filter(scope.__contains__, names_in(reader.__code__).globals):
            value = scope[name]
            if _is_setting(value):
                found += name, value
            elif _is_helper(value, function) and value not in readers:
                readers.append(value)
    return found


def _is_helper(value: object, caller: FunctionType) -> bool:
    """Whether this is a function of the user's. What an installed package keeps is its own."""
    if type(value) is not FunctionType or _is_library(value.__globals__.get("__name__")):
        return False
    is_installed = "-packages" in value.__code__.co_filename
    return not is_installed or value.__globals__ is caller.__globals__


def _is_setting(value: object) -> bool:
    """Whether a global counts: data, a context variable, or a component."""
    cls = type(value)
    return issubclass(cls, _DATA) or _has_fields(cls) or cls in TAGS or hasattr(cls, "_unkeyed")


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _of_class(cls: type) -> list[object]:
    """A library's class is its name. A user's is also its methods and attributes."""
    named = cls.__module__, cls.__qualname__
    is_importable = getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls
    if not _is_python(cls) or (_is_library(cls.__module__) and is_importable):
        return [named]
    own = {name: part for name, part in sorted(vars(cls).items()) if _is_written(name, part)}
    # A model is told the docstring. The one that `dataclass` makes up may hold addresses.
    if not (is_dataclass(cls) and (cls.__doc__ or "").startswith(f"{cls.__name__}(")):
        own["__doc__"] = cls.__doc__
    if issubclass(cls, Enum):
        members = {name: member.value for name, member in cls.__members__.items()}
        methods = {name: part for name, part in own.items() if not _is_enums_own(name)}
        return [named, members, methods]
    if sys.version_info >= (3, 14):  # They are computed on demand, and not kept under this name.
        own["__annotations__"] = annotations_of(cls)
    return [named, cls.__bases__, own]


def _is_enums_own(name: str) -> bool:
    """Whether `Enum` keeps this name for itself, as it does `_member_map_`."""
    return name.startswith("_") and name.endswith("_") and name[1] != "_" and name != "_missing_"


def _is_written(name: str, part: object) -> bool:
    """Whether an attribute of a class comes from what its author wrote."""
    if isinstance(part, MemberDescriptorType | GetSetDescriptorType) or name in _BOOKKEEPING:
        return False
    if type(part).__name__ == "_tuplegetter":
        return False
    if name.startswith("__") and name.endswith("__"):
        is_method = isroutine(part) and not _is_library(getattr(part, "__module__", None))
        return name in _DECLARATIONS or is_method or isinstance(part, partial | partialmethod)
    return True


def _is_python(cls: type) -> bool:
    """Whether a class was written in Python, and so keeps nothing outside its attributes."""
    is_heap = cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    return is_heap and not isinstance(vars(cls).get("__new__"), BuiltinFunctionType)


def _of_standard(value: Any) -> list[object] | None:
    cls = type(value)
    if codec := codec_of(cls):
        return [codec.encode(value)]
    if form := FORMS.get(TAGS.get(cls, "")):
        return [form.reduce(value)]
    if isinstance(value, Enum):
        return [value.name, value.value]
    if cls is MappingProxyType:
        return [*value.items()]
    if cls is slice:  # From Python 3.14, `text[:5]` has one among the constants of its code.
        return [value.start, value.stop, value.step]
    if cls is ContextVar:
        return [value.name, *_current(value)]
    if cls is re.Pattern:
        return [value.pattern, value.flags]
    if cls is ModuleType:
        name = value.__name__
        if sys.modules.get(name) is not value:
            raise Unkeyable("a module that was not imported cannot be keyed")
        return [name]
    if isinstance(value, logging.Logger):
        return [value.name]
    if cls is ForwardRef:
        return [value.__forward_arg__]
    if cls in ALIASES:
        return [value.__name__, value.__type_params__, forced(value, "value")]
    if cls in _NEW_TYPES:
        return [value.__name__, value.__supertype__]
    if cls is TypeVar:
        limits = [
            part for part in ("bound", "constraints", "default") if f"__{part}__" in dir(value)
        ]
        return [str(value), *(forced(value, part) for part in limits)]
    if value is ... or value is NoDefault:
        return []
    if cls.__module__ in ("typing", "typing_extensions") or is_url(cls):
        return [str(value)]
    if cls.__module__.startswith("pydantic"):
        if cls.__name__ == "TypeAdapter":
            return [value._type, value._config]
        if cls.__name__ == "PydanticUndefinedType":
            return []
    return None


def _current(variable: ContextVar[object]) -> list[object]:
    try:
        return [variable.get()]
    except LookupError:
        return []


def _of_instance(value: Any) -> list[object]:
    cls = type(value)
    native = next(base for base in cls.__mro__ if base is not Generic and not _is_python(base))
    if cls is object or is_mock(value):
        raise Unkeyable(f"{with_article(cls)} cannot be keyed")
    # A subclass may override `__getstate__` or `__iter__` to hide things, so neither is asked.
    held = dict(object.__getattribute__(value, "__dict__")) if cls.__dictoffset__ else {}
    for base in cls.__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, MemberDescriptorType):
                with suppress(AttributeError):
                    held[name] = slot.__get__(value)
    held.pop("__orig_class__", None)
    for base in cls.__mro__:
        for name in vars(base).get("_unkeyed", ()):
            held.pop(name, None)
    attributes = [part for name in sorted(held) for part in (name, held[name])]
    return [len(held), *attributes, *_content(native, value)]


def _content(native: type, value: Any) -> list[object]:
    """What an instance holds by way of the built-in class that it derives from."""
    if native in (object, SimpleNamespace):
        return []
    if native in (dict, OrderedDict, defaultdict):
        items = OrderedDict.items(value) if native is OrderedDict else dict.items(value)
        factory = value.default_factory if native is defaultdict else None
        return [factory, *(part for item in items for part in item)]
    if native in _FROZEN_DICTS:
        return [*cast(Any, native).items(value)]
    if native in (list, tuple, deque):
        limit = value.maxlen if native is deque else None
        return [limit, *native.__iter__(value)]
    if native in (set, frozenset):
        return [frozenset(value)]
    if native in (str, bytes, int, float):
        return [*native.__getnewargs__(value)]
    raise Unkeyable(f"{with_article(type(value))} cannot be keyed")
