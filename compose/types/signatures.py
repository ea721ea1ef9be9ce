"""What any callable takes and gives."""

import inspect
from collections import abc
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from functools import partial
from types import FunctionType, MethodType
from typing import Any, Literal, NamedTuple, NewType, get_origin

from .deferred import Scope, annotations_of, lenient_signature, module_names, source_of
from .generics import bindings_in, own_arguments
from .hints import Reader, is_plain, parse, type_parameters
from .mocks import as_function, is_mock
from .model import (
    ANY,
    Distinct,
    Function,
    Instance,
    Kind,
    Param,
    Type,
    Variable,
    generic,
    specialize,
)
from .records import fields, finish_model, is_named_tuple, is_validated, keys

Style = Literal["plain", "coroutine", "generator", "async_generator"]
Slot = tuple[str, Kind, bool]  # a parameter's name and kind, and whether it is required

_POSITIONAL = ("positional", "either")
_KINDS: tuple[Kind, ...] = ("positional", "either", "args", "keyword", "kwargs")  # inspect's order
_ONE_VALUE = (Param("value", ANY, True, "positional"),)
_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_AWAITABLE = (abc.Awaitable, abc.Coroutine)


class Signature(NamedTuple):
    """A callable's parameters, its result as annotated, and what calling it does."""

    params: tuple[Param, ...]
    returns: Type
    style: Style = "plain"
    returns_text: str | None = None

    @property
    def unresolved(self) -> list[str]:
        """The annotations that could not be resolved, each with its place."""
        texts = [f"parameter {p.name!r}: {p.text}" for p in self.params if p.text]
        return [*texts, f"return type: {self.returns_text}"] if self.returns_text else texts

    def as_type(self) -> Function:
        if self.style == "coroutine":
            return Function(self.params, generic(abc.Coroutine, ANY, ANY, self.returns))
        return Function(self.params, self.returns)


def signature(fn: Any, scope: Scope | None = None) -> Signature:
    """The signature of any callable. `scope` has more names for its postponed annotations."""
    return _read(fn, scope, None)


def shape_of(fn: FunctionType) -> abc.Hashable | None:
    """A key that only functions of the same signature share, or None if that takes reading it."""
    code, hints = fn.__code__, annotations_of(fn)
    if fn.__defaults__ or code.co_kwonlyargcount or code.co_flags & _STARRED:
        return None
    for hint in hints.values():
        if not is_plain(hint):
            return None
    names = code.co_varnames[: code.co_argcount]
    return names, code.co_posonlyargcount, code.co_flags, *hints.items()


def method_signature(t: Instance, owner: type, fn: Any, bound: bool = True) -> Signature:
    """The signature of `fn`, from the body of `owner`, when it is called on a `t`."""
    found = _read(fn, t.scope, owner)
    params = _bind(found.params, 1, ()) if bound else found.params
    bindings = bindings_in(t, owner)
    if bound and found.params and isinstance(found.params[0].type, Variable):
        bindings[found.params[0].type] = t  # `def copy(self: T) -> T`
    params = tuple(p._replace(type=specialize(p.type, bindings)) for p in params)
    return found._replace(params=params, returns=specialize(found.returns, bindings))


def _read(fn: Any, scope: Scope | None, owner: type | None) -> Signature:
    if type(fn) is FunctionType and not fn.__dict__:
        return _function(fn, scope, owner)
    if is_mock(fn):
        return _read(as_function(fn), scope, owner)
    if isinstance(fn, MethodType):
        return _method(fn.__self__, fn.__func__, scope)
    if isinstance(fn, partial):
        found = _read(fn.func, scope, owner)
        return found._replace(params=_bind(found.params, len(fn.args), fn.keywords))
    if isinstance(get_origin(fn) or fn, type):
        return _constructor(fn, scope)
    if isinstance(fn, NewType) and isinstance(made := parse(fn, scope), Distinct):
        return Signature((_ONE_VALUE[0]._replace(type=made.base),), made)
    attributes = getattr(fn, "__dict__", {})
    if "__signature__" in attributes:
        return _inspected(fn, scope)
    if "__wrapped__" in attributes:
        return _wrapper(fn, _read(fn.__wrapped__, scope, owner))
    if isinstance(fn, FunctionType):
        return _function(fn, scope, owner)
    if isinstance(fn, staticmethod):
        return _read(fn.__func__, scope, owner)
    if isinstance(call := getattr(fn, "__call__", None), MethodType):  # noqa: B004
        return _read(call, scope, None)
    return _builtin(fn, scope)


def _function(fn: FunctionType, scope: Scope | None, owner: type | None) -> Signature:
    own: dict[str, object] = dict(Reader.of_class(owner, None).own) if owner else {}
    for i, cell in enumerate(fn.__closure__ or ()):
        with suppress(ValueError):  # not assigned yet
            own[fn.__code__.co_freevars[i]] = cell.cell_contents
    for parameter in getattr(fn, "__type_params__", ()):
        own[parameter.__name__] = parameter
    reader = Reader(fn.__globals__, scope, own, "<locals>" in fn.__qualname__)
    return _annotate(_slots(fn), annotations_of(fn), _style(fn), reader)


def _slots(fn: FunctionType) -> list[Slot]:
    """A function's parameters, from its code: `inspect.signature` costs several times more."""
    slots: list[Slot] = []
    code = fn.__code__
    names, count = code.co_varnames, code.co_argcount
    required = count - len(fn.__defaults__ or ())
    for i in range(count):
        slots.append(
            (names[i], "positional" if i < code.co_posonlyargcount else "either", i < required)
        )
    starred = count + code.co_kwonlyargcount
    has_args = bool(code.co_flags & inspect.CO_VARARGS)
    if has_args:
        slots.append((names[starred], "args", False))
    for name in names[count:starred]:
        slots.append((name, "keyword", name not in (fn.__kwdefaults__ or ())))
    if code.co_flags & inspect.CO_VARKEYWORDS:
        slots.append((names[starred + has_args], "kwargs", False))
    return slots


def _style(fn: Any) -> Style:
    code = getattr(fn, "__code__", None) or getattr(type(fn).__call__, "__code__", None)
    flags = getattr(code, "co_flags", 0)
    if flags & inspect.CO_COROUTINE:
        return "coroutine"
    if flags & inspect.CO_ASYNC_GENERATOR:
        return "async_generator"
    return "generator" if flags & inspect.CO_GENERATOR else "plain"


def _annotate(slots: list[Slot], hints: Scope, style: Style, reader: Reader) -> Signature:
    """Where some of an annotation could not be resolved, its text is kept."""
    params, is_second_try = [], reader.met_bare_model
    for name, kind, required in slots:
        before, hint = reader.failures, hints.get(name, Any)
        found = reader.read(hint)
        params.append(
            Param(
                name, found, required, kind, source_of(hint) if reader.failures > before else None
            )
        )
    before, hint = reader.failures, hints.get("return", Any)
    returns = reader.read(hint)
    if reader.met_bare_model and reader.variables and not is_second_try:
        return _annotate(slots, hints, style, reader)  # a later `T` explains an earlier `Page[T]`
    if style == "plain" and isinstance(returns, Instance) and returns.cls in _AWAITABLE:
        returns, style = own_arguments(returns)[-1], "coroutine"
    return Signature(
        tuple(params), returns, style, source_of(hint) if reader.failures > before else None
    )


def _bind(params: tuple[Param, ...], count: int, named: abc.Container[str]) -> tuple[Param, ...]:
    """What is left once `count` arguments are given by position, and some by name."""
    left = []
    by_name_only = False
    for i, param in enumerate(params):
        if i < count and param.kind in _POSITIONAL:
            continue
        if param.name in named and param.kind in ("either", "keyword"):
            by_name_only = True
        elif by_name_only and param.kind == "either":
            left.append(param._replace(kind="keyword"))
        elif not (by_name_only and param.kind == "args"):
            left.append(param)
    return tuple(left)


def _method(receiver: Any, fn: Any, scope: Scope | None) -> Signature:
    cls = receiver if isinstance(receiver, type) else type(receiver)
    alias = getattr(receiver, "__dict__", {}).get("__orig_class__", cls)
    t = parse(alias, scope)
    if not isinstance(t, Instance):
        t = Instance(cls)
    t = _left_open(t)
    holders = (
        owner
        for owner in t.cls.__mro__
        for value in vars(owner).values()
        if value is fn or (isinstance(value, classmethod) and value.__func__ is fn)
    )
    return method_signature(replace(t, scope=scope), next(holders, t.cls), fn)


def _left_open(t: Instance) -> Instance:
    """Where nothing says what the variables of a class stand for, they bind from upstream."""
    parameters = () if t.args else type_parameters(t.cls)
    return Instance(t.cls, tuple(map(parse, parameters)), t.scope) if parameters else t


def _wrapper(fn: Any, inner: Signature) -> Signature:
    style = _style(fn)
    params = inner.params
    slots = _slots(fn) if isinstance(fn, FunctionType) else None
    if slots is not None and not any(kind in ("args", "kwargs") for _, kind, _ in slots):
        # The wrapper spells out what it takes, and may supply the rest itself.
        known = {p.name: p for p in params}
        if len(slots) == len(params):
            known = {slot[0]: p for slot, p in zip(slots, params, strict=True)} | known
        params = tuple(
            known.get(name, _ONE_VALUE[0])._replace(name=name, kind=kind, required=required)
            for name, kind, required in slots
        )
    return inner._replace(params=params, style=inner.style if style == "plain" else style)


def _constructor(fn: Any, scope: Scope | None) -> Signature:
    t = parse(fn, scope)
    if not isinstance(t, Instance):
        return Signature(_ONE_VALUE, t)
    cls, t = t.cls, _left_open(t)
    # The signature of an unfinished model is only `**data`.
    if is_named_tuple(cls) or keys(t) is not None or (is_validated(cls) and not finish_model(t)):
        kind: Kind = "either" if is_named_tuple(cls) else "keyword"
        named = (fields(t) or {}).items()
        return Signature(
            tuple(Param(name, f.type, f.required, kind, f.text) for name, f in named), t
        )
    if issubclass(cls, Enum):
        return Signature(_ONE_VALUE, t)
    if is_validated(cls):
        return Signature(_inspected(t.concrete or cls, scope).params, t)
    for owner in cls.__mro__[:-1]:
        for name in ("__init__", "__new__"):
            if name in vars(owner) and isinstance(method := getattr(owner, name), FunctionType):
                params = method_signature(replace(t, scope=scope), owner, method).params
                if method.__code__.co_filename == "<string>" and (own := fields(t)):
                    # A dataclass's `__init__` has its bases' annotations, out of their context.
                    params = tuple(p._replace(type=own.get(p.name, p).type) for p in params)
                return Signature(params, t)
    return Signature(_builtin(cls, scope).params, t)


def _inspected(fn: Any, scope: Scope | None) -> Signature:
    found = lenient_signature(fn)
    params = found.parameters.values()
    slots = [
        (p.name, kind, p.default is p.empty and kind not in ("args", "kwargs"))
        for p in params
        for kind in [_KINDS[p.kind]]
    ]
    hints = {p.name: p.annotation for p in params} | {"return": found.return_annotation}
    hints = {name: hint for name, hint in hints.items() if hint is not found.empty}
    style = _style(fn)
    if style == "plain" and hasattr(fn, "__wrapped__"):
        style = _style(inspect.unwrap(fn))
    reader = Reader.of_class(fn, scope) if isinstance(fn, type) else Reader(module_names(fn), scope)
    return _annotate(slots, hints, style, reader)


def _builtin(fn: Any, scope: Scope | None) -> Signature:
    try:
        found = _inspected(fn, scope)
    except (TypeError, ValueError):
        return Signature(_ONE_VALUE, ANY)
    if not found.params or found.params[0].kind not in (*_POSITIONAL, "args"):
        return found
    if not found.params[0].required:  # `list`, `float` and `print` are meant to get the value
        return found._replace(params=_ONE_VALUE)
    if inspect.ismethoddescriptor(fn) and hasattr(fn, "__objclass__"):  # `str.upper` takes a str
        receiver = found.params[0]._replace(type=parse(fn.__objclass__))
        return found._replace(params=(receiver, *found.params[1:]))
    return found
