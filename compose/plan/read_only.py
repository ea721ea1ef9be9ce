"""The routers and reducers of edgewise itself, which a stored run need not watch.

Looking for a change in place costs as much as the state is long. These are listed, and not given an
attribute, as `functools.wraps` would copy that to a user's wrapper.
"""

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_FUNCTIONS: set[object] = set()


def read_only(function: F) -> F:
    """Promise that a function or a method changes nothing in place, and calls no user's code."""
    _FUNCTIONS.add(function)
    return function


def is_read_only(function: object) -> bool:
    plain = function.__func__ if type(function) is MethodType else function
    return type(plain) is FunctionType and plain in _FUNCTIONS
