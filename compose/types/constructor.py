"""The constructor of a model, dataclass or NamedTuple, for one instance after another.

A class's hooks are its model validators, `model_post_init` and `__post_init__`. They see all fields
at once, so they run for every new instance. But what they do to a value is done only once.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from copy import copy
from functools import cache, partial
from typing import Any, NamedTuple

from .deferred import annotations_of, lenient_signature
from .instances import Layout
from .model import Instance, Type, underlying
from .records import builder, defaults, fields, is_validated
from .validation import Call, Treatment, Validate, Validation

Values = dict[str, Any]

_ABSENT: Any = object()
_HIDDEN = "private", "extra", "attrs"


class Contents(NamedTuple):
    """All that an instance holds."""

    fields: Values
    hidden: Values  # its other attributes, under keys such as "private._token"
    given: frozenset[str]  # the fields that a model counts as set


NOTHING = Contents({}, {}, frozenset())


class Write(NamedTuple):
    """A new value for a field."""

    value: Any
    treatment: Treatment | None = None  # in place of plain validation
    is_valid: bool = False  # it comes from an instance
    is_merged: bool = False  # it contains the field's old value


class Constructor:
    """Makes instances of one class, and validates only the values that are new."""

    def __init__(self, t: Type) -> None:
        inner = underlying(t)
        assert isinstance(inner, Instance)
        self.cls: Any = inner.concrete or inner.cls
        self._build, self._defaults = builder(t), defaults(t)
        cls, declared = self.cls, getattr(self.cls, "__dataclass_fields__", {})
        kept = {f.name: f for f in dataclasses.fields(cls)} if declared else fields(t) or {}
        self._layout = Layout(cls, kept)
        self._late = {name for name in kept if name in declared and not declared[name].init}
        self.init_vars = {  # each with whether it is required
            name: parameter.default is parameter.empty
            for name, parameter in (lenient_signature(cls).parameters.items() if declared else ())
            if name in declared and name not in kept
        }
        is_ready = is_validated(cls) and getattr(cls, "__pydantic_complete__", True)
        found = Validation(cls) if is_ready else None
        self.validation = validation = found if found and found.fields else None
        self.has_hooks = is_validated(cls) or hasattr(cls, "__post_init__")
        self.takes_other_keys = self._allows_extra = False
        self.aliases: list[tuple[str, list[Any]]] = []
        if validation:
            self.has_hooks = validation.has_hooks
            allows = validation.config.get("extra_fields_behavior") == "allow"
            self.takes_other_keys, self._allows_extra = allows or validation.takes_raw, allows
            self.aliases = [(name, path) for name in kept for path in validation.aliases(name)]

    def default(self, name: str, others: Values) -> Any:
        if is_validated(self.cls):  # A model's factory may read the other fields.
            info = self.cls.__pydantic_fields__[name]
            return info.get_default(call_default_factory=True, validated_data=others)
        return self._defaults[name]()

    def by_name(self, data: Mapping[str, Any]) -> Values:
        """The same data with the names of fields in place of their aliases."""
        found: Values = {}
        used = set()
        for name, path in self.aliases:
            is_a_name = len(path) == 1 and path[0] in self._layout.names
            if not is_a_name and (value := _at(data, path)) is not _ABSENT:
                found.setdefault(name, value)
                used.add(path[0])
        kept = {key: data[key] for key in data if key not in used or key in self._layout.names}
        return kept | found

    def rules(self, name: str) -> object:
        """What is equal for two classes if the one has the field's validation from the other."""
        owner = next((cls for cls in self.cls.__mro__ if name in annotations_of(cls)), None)
        decorators = getattr(self.cls, "__pydantic_decorators__", None)
        validators = decorators.field_validators.values() if decorators else ()
        return owner, [
            getattr(each.func, "__func__", each.func)
            for each in validators
            if name in each.info.fields or "*" in each.info.fields
        ]

    def contents(self, instance: Any) -> Contents:
        values, more = self._layout.split(instance)
        hidden = {f"{kind}.{name}": v for kind in _HIDDEN for name, v in more.get(kind, {}).items()}
        return Contents(values, hidden, frozenset(more.get("set", values)))

    def instance(self, contents: Contents) -> Any:
        """The reverse of `contents`. It runs none of the class's code."""
        more: dict[str, Any] = {"set": contents.given}
        for key, value in contents.hidden.items():
            kind, _, name = key.partition(".")
            more.setdefault(kind, {})[name] = value
        return self._layout.join(contents.fields, more)

    def set_hidden(self, instance: Any, hidden: Values) -> None:
        for key, value in hidden.items():
            kind, _, name = key.partition(".")
            if kind == "attrs":
                object.__setattr__(instance, name, value)
            elif (held := getattr(instance, f"__pydantic_{kind}__", None)) is not None:
                held[name] = value

    def completed(self, old: Contents, lost: Collection[str] = ()) -> Contents:
        """Add the missing fields and the `lost` attributes, as the class makes them."""
        if not lost and len(old.fields) == len(self._layout.names):
            return old
        made = self._run(old, {}, private={})[0]
        return Contents(made.fields | old.fields, made.hidden | old.hidden, old.given)

    def changed(
        self,
        old: Contents,
        writes: Mapping[str, Write],
        others: Values | None = None,
        refusal: Callable[[str], Exception] | None = None,
    ) -> Contents:
        """What an instance holds after some writes. The first is made from `NOTHING`.

        `others` are further arguments. `refusal` gives the error for one that goes unused.
        """
        given = old.given.union(writes)
        made, treated = self._run(old, writes, others, refusal)
        # The class's constructor takes no value for a field that is `init=False`.
        final = {n: treated[n] for n, w in writes.items() if w.is_valid and not w.is_merged}
        final |= {name: treated[name] for name in self._late & writes.keys()}
        values, hidden = made.fields | final, made.hidden
        earlier = {name: value for name, value in old.fields.items() if name not in writes}
        if not self.has_hooks:
            return Contents(values | earlier, old.hidden | hidden, given)

        @cache
        def rerun(_: int) -> Values:
            return self._probe(old)

        for name, value in (earlier | old.hidden).items():
            part = values if name in earlier else hidden
            if not _follows_from_writes(name, value, part.get(name, _ABSENT), rerun):
                part[name] = value
        merged = [n for n, w in writes.items() if w.is_merged and n not in final]
        if altered := [name for name in merged if not is_same(values[name], treated[name])]:
            again = self._probe(Contents(values, hidden, given))
            values |= {n: treated[n] for n in altered if not _is_alike(again.get(n), values[n])}
        return Contents(values, hidden, given)

    def _probe(self, contents: Contents) -> Values:
        """What the hooks make of an instance in which nothing is new."""
        with suppress(Exception):
            made = self._run(contents, {})[0]
            return made.fields | made.hidden
        return {}

    def _run(
        self,
        old: Contents,
        writes: Mapping[str, Write],
        others: Values | None = None,
        refusal: Callable[[str], Exception] | None = None,
        private: Values | None = None,
    ) -> tuple[Contents, Values]:
        """Call the class. Also return the fields as they were between validators and hooks."""
        lend = own_copy if self.has_hooks else _as_is  # A hook may work in place.
        every = {name: Write(value, is_valid=True) for name, value in old.fields.items()}
        every |= writes
        treated: Values = {}
        others, validation = others or {}, self.validation

        def treat(name: str, value: Any, validate: Validate) -> Any:
            write = every[name]
            if not is_same(value, write.value):  # A `before` validator of the model has changed it.
                write = write._replace(value=value, is_valid=False)
            treated[name] = _treatment(write)(write.value, validate)
            return lend(treated[name])

        def check_keys(data: Any) -> None:
            for key in others:
                if refusal and key in data and not (self._allows_extra or key in self.init_vars):
                    raise refusal(key)

        # `__post_init__` cannot run again without its `InitVar`s, which no instance keeps.
        post_init = (
            not self.init_vars or bool(others) or not any(w.is_valid for w in every.values())
        )
        if not validation:
            data = {name: treat(name, write.value, _as_is) for name, write in every.items()}
            if post_init:
                made = self._build({n: v for n, v in data.items() if n not in self._late} | others)
            else:
                self._layout.complete(data)
                made = self._layout.join(data, {})
        else:
            lend_raw = own_copy if validation.takes_raw else _as_is
            data = {
                validation.key(name): lend_raw(write.value)
                for name, write in every.items()
                if name not in self._late
            }
            treatments = {name: partial(treat, name) for name in every}
            if validation.has_own_init and not any(w.is_valid for w in every.values()):
                made = self.cls(**data, **others)
            else:
                if private is None:
                    held = (key.partition(".") for key in old.hidden)
                    private = {
                        n: lend(old.hidden[f"{k}.{n}"]) for k, _, n in held if k == "private"
                    }
                made = validation.run(
                    data | others, Call(treatments, private, post_init, check_keys)
                )
        contents = self.contents(made)
        for name, write in every.items():
            value = treated.setdefault(name, write.value)
            if write.is_valid and is_same(contents.fields.get(name, _ABSENT), value):
                contents.fields[name] = value
        return contents, treated


def _treatment(write: Write) -> Treatment:
    if write.is_valid:
        return lambda value, _: value
    return write.treatment or (lambda value, validate: validate(value))


def _follows_from_writes(name: str, old: Any, new: Any, rerun: Callable[[int], Values]) -> bool:
    """Whether the hooks changed an attribute because of what was written to others.

    That is not so if they do the same when nothing is written, or something else every time.
    """
    if new is _ABSENT or is_same(new, old):
        return False
    anyway = rerun(0).get(name, _ABSENT)
    if _is_alike(anyway, new):
        return False
    return _is_alike(anyway, old) or _is_alike(anyway, rerun(1).get(name, _ABSENT))


def is_same(one: Any, other: Any) -> bool:
    """Whether two values are equal and of one class. Those whose `==` raises are not."""
    try:
        return one is other or (type(one) is type(other) and bool(one == other))
    except Exception:
        return False


def _is_alike(one: Any, other: Any, depth: int = 8) -> bool:
    """Like `is_same`, but compare arrays and objects that have no `==` by what they hold."""
    if is_same(one, other) or type(one) is not type(other) or not depth:
        return is_same(one, other)
    if isinstance(one, dict):
        one, other = [*one.items()], [*other.items()]
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_is_alike, one, other, [depth - 1] * len(one)))
    if hasattr(one, "tolist"):
        return is_same(one.tolist(), other.tolist())
    return hasattr(one, "__dict__") and _is_alike(vars(one), vars(other), depth - 1)


def own_copy(value: Any) -> Any:
    """A shallow copy of a list, dict or set. Any other value is returned as it is."""
    return copy(value) if isinstance(value, list | dict | set) else value


def _as_is(value: Any) -> Any:
    return value


def _at(data: Any, path: list[Any]) -> Any:
    for step in path:
        if not isinstance(data, Mapping | list | tuple):
            return _ABSENT
        try:
            data = data[step]
        except (LookupError, TypeError):
            return _ABSENT
    return data
