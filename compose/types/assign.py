"""Assignability: whether every value of one type is a value of another.

This is the typing specification's rule, except that the standard containers are covariant and
a TypedDict fits whatever its fields fit, because a value is handed over and not shared.
"""

from collections import abc
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeGuard

from typing_extensions import get_protocol_members, is_protocol

from .attributes import Attribute, arguments, attribute, attribute_names
from .generics import bases, is_standard, own_arguments
from .hints import type_parameters
from .model import (
    ANY,
    ANY_PARAMS,
    NEVER,
    NONE,
    OBJECT,
    Alias,
    Bindings,
    Constant,
    Distinct,
    Field,
    Function,
    Instance,
    Param,
    Record,
    Tuple,
    Type,
    Union,
    Variable,
    class_of,
    constant,
    has_variables,
    labels,
    members,
    substitute,
    unfold,
    union,
    variables,
)
from .records import keys, shape
from .signatures import signature

PROMOTED: dict[type, tuple[type, ...]] = {float: (int,), complex: (int, float)}

# A generic type can name itself with ever longer arguments, so that no pair comes up twice.
_MAX_UNFOLDINGS = 6
# Queues and futures are shared by nature, and say nothing of their variance at run time.
_INVARIANT_MODULES = ("asyncio", "_asyncio", "queue", "_queue", "concurrent")
# The argument that is sent into one of these is contravariant.
_SENT = {(abc.Generator, 1), (abc.AsyncGenerator, 1), (abc.Coroutine, 1)}


def fits(source: Type, target: Type, bindings: Bindings | None = None) -> bool:
    """Whether `source` is assignable to `target`. If so, its variables bind into `bindings`."""
    if (source is target or source == target) and not has_variables(target):
        return True
    comparison = _Comparison(dict(bindings or {}))
    if not (comparison.fits(substitute(source, {}), target) and comparison.settle()):
        return False
    if bindings is not None:
        bindings.update(comparison.bindings)
    return True


def is_vague(source: Type, target: Type) -> bool:
    """Whether `source` fits only thanks to an `Any` in it, so that values need checking."""
    if (source is target or source == target) and not has_variables(target):
        return False
    comparison = _Comparison({})
    comparison.fits(substitute(source, {}), target)
    return comparison.vague


class _Comparison:
    """One question of assignability. Every variable that it meets belongs to the target."""

    def __init__(self, bindings: Bindings) -> None:
        self.bindings = bindings
        self.vague = False
        self.ceilings: list[tuple[Variable, Type]] = []  # from contravariant places
        self.assumed: dict[tuple[Type, Type], None] = {}
        self.unfolding: list[object] = []

    def fits(self, source: Type, target: Type) -> bool:
        if target is ANY or target is OBJECT or source == target:
            return True
        if isinstance(source, Alias) or isinstance(target, Alias):
            return self._assuming(source, target, lambda: self.fits(unfold(source), unfold(target)))
        if isinstance(target, Variable):
            return self._bind(source, target)
        if isinstance(source, Variable):
            self.ceilings.append((source, target))
            return True
        if source is ANY:
            self.vague |= not any(map(_takes_anything, members(target)))
            for variable in variables(target):
                self.bindings[variable] = union([self.bindings.get(variable, NEVER), ANY])
            return True
        if source is NEVER or isinstance(source, Union):
            return all(self.fits(member, target) for member in getattr(source, "options", ()))
        if isinstance(target, Union) and self._fits_one(source, target):
            return True
        if isinstance(source, Distinct) and not isinstance(target, Instance):
            return self.fits(source.base, target)
        if isinstance(target, Union | Constant):
            # A bool or an Enum is the union of its values.
            values = labels(source) if isinstance(source, Instance) and source is not NONE else None
            return values is not None and all(self.fits(constant(v), target) for v in values)
        return self._fits_structure(source.base if isinstance(source, Distinct) else source, target)

    def settle(self) -> bool:
        """Hold each variable under what the contravariant places allow."""
        for variable, ceiling in self.ceilings:
            if not fits(self.bindings.setdefault(variable, ceiling), ceiling):
                return False
        return True

    def _bind(self, source: Type, variable: Variable) -> bool:
        if variable.constraints and source is not ANY:
            chosen = (c for c in variable.constraints if self._attempt(source, c))
            if (constraint := next(chosen, None)) is None:
                return False
            source = constraint
        elif not self.fits(source, variable.limit):
            return False
        self.bindings[variable] = union([self.bindings.get(variable, NEVER), source])
        return True

    def _fits_one(self, source: Type, target: Union) -> bool:
        if source in target.unordered:
            return True
        # `None` into `T | None` must leave `T` alone, so variables come last.
        options = sorted(target.options, key=lambda o: has_variables(o) + isinstance(o, Variable))
        return any(self._attempt(source, option) for option in options)

    def _attempt(self, source: Type, target: Type) -> bool:
        """`fits`, leaving no trace if it fails."""
        before = dict(self.bindings), self.vague, list(self.ceilings), dict(self.assumed)
        if self.fits(source, target):
            return True
        self.bindings, self.vague, self.ceilings, self.assumed = before
        return False

    def _reversed(self, source: Type, target: Type) -> bool:
        """`fits` the other way round, where an `Any` in the target calls for no check."""
        vague = self.vague
        result = self.fits(target, source)
        self.vague = vague
        return result

    def _assuming(self, source: Type, target: Type, compare: Callable[[], bool]) -> bool:
        """Compare types that may be recursive: a pair that comes up again is taken to fit."""
        heads = [t.key if isinstance(t, Alias) else class_of(t) for t in (source, target)]
        grows = all(isinstance(t, Alias | Instance) and t.args for t in (source, target))
        if (source, target) in self.assumed or (
            grows and self.unfolding.count(heads) > _MAX_UNFOLDINGS
        ):
            return True
        self.assumed[source, target] = None
        self.unfolding.append(heads)
        result = compare()
        self.unfolding.pop()
        if not result:
            self.assumed.pop((source, target), None)
        return result

    def _fits_structure(self, source: Type, target: Type) -> bool:
        if isinstance(source, Distinct):
            return self.fits(source, target)
        if isinstance(target, Function):
            call = _call_of(source)
            return call is not None and self._assuming(
                source, target, lambda: self._calls(call, target)
            )
        if isinstance(target, Tuple):
            items = shape(source)
            return items is not None and self._tuples(items, target)
        if (wanted := keys(target)) is not None:
            given = keys(source)
            return given is not None and self._assuming(
                source, target, lambda: self._keys(given, wanted)
            )
        return isinstance(target, Instance) and self._instances(source, target)

    def _instances(self, source: Type, target: Instance) -> bool:
        cls = class_of(source)
        if cls is None:
            return False
        if issubclass(cls, PROMOTED.get(target.cls, ())):
            return True
        given = arguments(source, target.cls)
        if given is None:
            if is_protocol(target.cls):
                names = get_protocol_members(target.cls)
                return self._assuming(source, target, lambda: self._has(source, target, names))
            # A class is an instance of its metaclass: an Enum can be iterated.
            held = class_of(source.args[0]) if _is_class_object(source) else None
            return held is not None and type(held) is not type and isinstance(held, target.cls)
        target = replace(target, args=own_arguments(target))
        if isinstance(source, Record) and target.args and not fits(given[0], target.args[0]):
            given = (union(map(constant, source.fields)), *given[1:])
        pairs = zip(given, target.args, strict=False)
        return all(self._argument(given, target, i) for i, _ in enumerate(pairs))

    def _argument(self, given: tuple[Type, ...], target: Instance, index: int) -> bool:
        have, want = given[index], target.args[index]
        parameters = type_parameters(target.cls)
        if index >= len(parameters):
            if (target.cls, index) in _SENT:
                return self._reversed(have, want)
            is_shared = target.cls.__module__.partition(".")[0] in _INVARIANT_MODULES
            return self.fits(have, want) and (not is_shared or self._reversed(have, want))
        parameter: Any = parameters[index]
        if getattr(parameter, "__infer_variance__", False):
            return self._inferred(have, target, index)
        if getattr(parameter, "__contravariant__", False):
            return self._reversed(have, want)
        is_covariant = getattr(parameter, "__covariant__", False)
        return self.fits(have, want) and (is_covariant or self._reversed(have, want))

    def _inferred(self, have: Type, target: Instance, index: int) -> bool:
        """For `class C[T]`, the way that its members use `T` decides."""
        want = target.args[index]
        if self._varies(target, index, NEVER, OBJECT):
            return self.fits(have, want)
        if self._varies(target, index, OBJECT, NEVER):
            return self._reversed(have, want)
        return self.fits(have, want) and self._reversed(have, want)

    def _varies(self, t: Instance, index: int, first: Type, second: Type) -> bool:
        source, target = (
            Instance(t.cls, tuple(x if i == index else ANY for i in range(len(t.args))), t.scope)
            for x in (first, second)
        )
        trial = _Comparison({})
        trial.assumed = dict(self.assumed)
        if (source, target) in trial.assumed or (target, source) in trial.assumed:
            return (source, target) in trial.assumed
        trial.assumed[source, target] = None
        return trial._has(source, target, attribute_names(t.cls)) and all(
            map(trial.fits, bases(source), bases(target))
        )

    def _has(self, source: Type, target: Type, names: abc.Set[str]) -> bool:
        """Whether `source` has each of these attributes, as `target` has them."""
        for name in sorted(names):
            have, want = attribute(source, name), attribute(target, name) or Attribute(ANY)
            if name == "__call__" and (call := _call_of(source)):
                have = Attribute(call)
                if isinstance(want.type, Function) and not _same_names(call, want.type):
                    return False
            if have is None or not self.fits(have.type, want.type):
                return False
            if want.settable and not (have.settable and self._reversed(have.type, want.type)):
                return False
        return True

    def _keys(self, given: Mapping[str, Field], wanted: Mapping[str, Field]) -> bool:
        for key, want in wanted.items():
            have = given.get(key)
            if want.required and not (have and have.required):
                return False
            if have and not self.fits(have.type, want.type):
                return False
        return True

    def _tuples(self, source: Tuple, target: Tuple) -> bool:
        lengths = [len(source.items)]
        if source.repeated is not None:
            shortest = len(source.items) - 1
            lengths = list(range(shortest, shortest + len(target.items) + 2))
            if source.items[source.repeated] is ANY:  # it has whatever length is wanted
                lengths = [max(shortest, len(target.items))]
                self.vague = True
        for length in lengths:
            have, want = source.stretch(length), target.stretch(length)
            if have is None or want is None or not all(map(self.fits, have, want)):
                return False
        return True

    def _calls(self, source: Function, target: Function) -> bool:
        """Whether `source` takes every call that `target` allows, and gives what it gives."""
        is_open = [(p.kind, p.type) for p in target.params[-2:]] == [
            (p.kind, p.type) for p in ANY_PARAMS
        ]
        unused = list(source.params)
        for want in target.params[:-2] if is_open else target.params:
            have = _receiver(want, unused)
            if have is None or (have.required and not want.required):
                return False
            if not self._reversed(have.type, want.type):
                return False
            if have.kind not in ("args", "kwargs"):
                unused.remove(have)
        if not is_open and any(p.required for p in unused):
            return False
        return self.fits(source.returns, target.returns)


def _receiver(want: Param, params: list[Param]) -> Param | None:
    """The parameter that gets an argument meant for `want`."""
    for p in params:
        if want.kind in ("positional", "either"):
            found = p.kind in ("positional", "either", "args")
        elif want.kind == "keyword":
            found = p.kind == "kwargs" or (p.name == want.name and p.kind in ("either", "keyword"))
        else:
            found = p.kind == want.kind
        if found:
            return p
    return None


def _same_names(source: Function, target: Function) -> bool:
    """Whether `source` takes by name what `target` takes by position or name."""
    taken = {p.name for p in source.params if p.kind in ("either", "keyword")}
    only = [p for p in target.params if p.kind == "positional"]
    has_kwargs = any(p.kind == "kwargs" for p in source.params)
    if any(p.kind == "positional" and p.required for p in source.params[len(only) :]):
        return False
    return has_kwargs or all(p.name in taken for p in target.params if p.kind == "either")


def _takes_anything(t: Type) -> bool:
    return (t.limit if isinstance(t, Variable) else t) in (ANY, OBJECT)


def _is_class_object(t: Type) -> TypeGuard[Instance]:
    return isinstance(t, Instance) and t.cls is type and bool(t.args)


def _call_of(t: Type) -> Function | None:
    """What calling a value of `t` takes and gives."""
    if class_of(t) is type:
        made = t.args[0] if _is_class_object(t) else ANY
        cls = class_of(made)
        # With no constructor to go by, a subclass may have any.
        params = signature(cls).params if cls and not is_standard(cls) else ()
        return Function(params or ANY_PARAMS, made)
    found = attribute(t, "__call__")
    if found is None:
        return None
    return found.type if isinstance(found.type, Function) else Function(ANY_PARAMS, ANY)
