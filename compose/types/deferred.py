"""Annotations that are evaluated late, and may then name what is not there.

They are strings before Python 3.14, or under `from __future__ import annotations`. Otherwise
Python computes them on demand, as it does the value of an alias and the bound of a variable.
"""

import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, get_origin

import typing_extensions as extensions
import typing_inspect

Scope = Mapping[str, object]


def twins(*names: str) -> dict[Any, str]:
    """The forms of these names in `typing` and `typing_extensions`, which may differ."""
    return {getattr(m, n): n for m in (typing, extensions) for n in names if hasattr(m, n)}


ALIASES = tuple(twins("TypeAliasType"))
_NO_GLOBALS: dict[str, Any] = {}
_REFERENCE = re.compile(r"""ForwardRef\((['"])(.*?)\1[^)]*\)""")


class _Absorbing(type):
    """Lets a name that is not there stand in an annotation, so that the rest can be read."""

    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls

    def __getitem__(cls, _: object) -> type:
        return cls

    def __call__(cls, *args: object, **kwargs: object) -> type:
        return cls


class Missing(metaclass=_Absorbing):
    pass


def module_names(owner: object) -> dict[str, Any]:
    return getattr(sys.modules.get(getattr(owner, "__module__", "")), "__dict__", {})


def annotations_of(owner: Any) -> dict[str, Any]:
    """The annotations of a function, or a class's own. What is missing is a `ForwardRef`."""
    if isinstance(owner, types.FunctionType):
        try:
            return owner.__annotations__
        except Exception:
            pass
    return extensions.get_annotations(owner, format=extensions.Format.FORWARDREF)


def lenient_signature(fn: Callable[..., object]) -> inspect.Signature:
    """Like `inspect.signature`, but an annotation may name what is not there."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(fn, annotation_format=Format.FORWARDREF)
    return inspect.signature(fn)


def forced(owner: object, part: str) -> Any:
    """The `value` of an alias, or the `bound`, `constraints` or `default` of a variable."""
    try:
        return getattr(owner, f"__{part}__")
    except Exception:
        if sys.version_info >= (3, 14):
            from annotationlib import Format, call_evaluate_function

            return call_evaluate_function(getattr(owner, f"evaluate_{part}"), Format.FORWARDREF)
        return Missing


def evaluate(text: str, look_up: Callable[[str], object]) -> Any:
    """What an annotation means, given what its names do; `Missing` if it raises."""
    try:
        return eval(_compile(text), _NO_GLOBALS, _Names(look_up))
    except Exception:
        return Missing


def source_of(hint: object) -> str:
    """An annotation for a message, as near as can be to how it was written."""
    text, count = _REFERENCE.subn(r"\2", str(hint))
    return source_of(text) if count else text  # one may hold another


class _Names(dict[str, object]):
    def __init__(self, look_up: Callable[[str], object]) -> None:
        self.look_up = look_up

    def __missing__(self, name: str) -> object:
        return self.look_up(name)


@lru_cache(maxsize=1024)
def _compile(text: str) -> types.CodeType:
    return compile(f"({text}\n)", "<annotation>", "eval")


def is_local(value: object, scope: Scope) -> bool:
    """Whether `value` is a class or alias that belongs to a function's frame."""
    if isinstance(value, type):
        return "<locals>" in value.__qualname__
    is_alias = is_form(value) or typing_inspect.is_typevar(value)
    return is_alias and "__name__" not in scope


def is_form(value: object) -> bool:
    return value is Missing or isinstance(value, ALIASES) or get_origin(value) is not None


def can_annotate(value: object) -> bool:
    """Whether an annotation might name this. Functions count: they are reducers."""
    if isinstance(value, type | types.ModuleType | types.FunctionType):
        return True
    return type(value).__module__ in ("typing", "types", "typing_extensions")
