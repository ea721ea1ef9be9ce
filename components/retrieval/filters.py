"""Filters on metadata, as conditions that any index can test."""

import json
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, cast

_SCALARS = (str, int, float, type(None))
_SIGNS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}


class OneOf(NamedTuple):
    """Holds for a document that has one of these `values`, as JSON, under `key`."""

    key: str
    values: list[str]

    def holds(self, held: list[str]) -> bool:
        return not set(held).isdisjoint(self.values)


class NoneOf(NamedTuple):
    """Holds for a document that has a fact under `key`, but none of these `values`, as JSON."""

    key: str
    values: list[str]

    def holds(self, held: list[str]) -> bool:
        return bool(held) and set(held).isdisjoint(self.values)


class Between(NamedTuple):
    """Holds for a document with one fact under `key` that meets all `bounds`, and is of their kind.

    A bound is a sign such as `>=` and a value. The values are all numbers or all texts.
    """

    key: str
    bounds: list[tuple[str, int | float | str]]

    def holds(self, held: list[str]) -> bool:
        return any(
            all(
                _kind(value) == _kind(bound) and _COMPARISONS[sign](value, bound)
                for sign, bound in self.bounds
            )
            for value in map(json.loads, held)
        )


Condition = OneOf | NoneOf | Between


def conditions(filter: Mapping[str, object]) -> list[Condition]:
    """What a filter asks for: all of these must hold."""
    if not isinstance(filter, Mapping):
        raise TypeError(f'a filter is a mapping such as {{"source": "a.md"}}, not {filter!r}')
    found: list[Condition] = []
    for key, wanted in filter.items():
        if not isinstance(key, str):
            raise TypeError(f"the filter has the key {key!r}, but the keys of metadata are str")
        if isinstance(wanted, Mapping):
            found += _compared(key, wanted)
        else:
            found.append(OneOf(key, _values(key, wanted)))
    return found


def _values(key: str, wanted: object) -> list[str]:
    values = _members(wanted)
    if not all(isinstance(value, _SCALARS) for value in values):
        raise TypeError(
            f"the filter on {key!r} is {wanted!r}: "
            "give a str, number, bool or None, or a list of them"
        )
    return [canonical(value) for value in values]


def _compared(key: str, wanted: Mapping[str, object]) -> Iterator[Condition]:
    problem = f"the filter on {key!r} is {wanted!r}"
    if not wanted or not all(name == "ne" or name in _SIGNS for name in wanted):
        raise TypeError(
            f"{problem}: give a value, a list of allowed values, or a mapping whose keys are "
            'among gt, gte, lt, lte and ne, such as {"gte": 2020, "lt": 2024}'
        )
    bounds = {_SIGNS[name]: bound for name, bound in wanted.items() if name != "ne"}
    kinds = {_kind(bound) for bound in bounds.values()}
    if None in kinds:
        raise TypeError(
            f"{problem}: a bound is a number or a str, and not a bool, None or NaN. "
            "Give a date as date.isoformat()"
        )
    if len(kinds) > 1:
        raise TypeError(f"{problem}: its bounds must be all numbers or all texts")
    if bounds:
        # The round trip makes plain values of subclasses, such as enums and NumPy's floats.
        yield Between(key, [(sign, json.loads(canonical(at))) for sign, at in bounds.items()])
    if "ne" in wanted:
        yield NoneOf(key, _values(key, wanted["ne"]))


def _kind(value: object) -> str | None:
    """What a value can be compared with, if anything."""
    if isinstance(value, bool) or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, int | float):
        return "number"
    return "text" if isinstance(value, str) else None


def required_keys(required: object) -> list[str]:
    """The keys that a retriever's `require_filter` names."""
    if required is False:
        return []
    keys = _members(required)
    if not keys or not all(isinstance(key, str) and key for key in keys):
        raise TypeError(
            f"require_filter is {required!r}: name the key that every search must filter on, "
            'as in require_filter="tenant", or give a list of keys'
        )
    return cast(list[str], keys)


def passes(metadata: Mapping[str, object], wanted: list[Condition]) -> bool:
    """Whether a document with this metadata is within a filter."""
    return all(condition.holds(facts_under(metadata, condition.key)) for condition in wanted)


def facts(metadata: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """Each key and value by which a filter can find a document."""
    return ((key, value) for key in metadata for value in facts_under(metadata, key))


def facts_under(metadata: Mapping[str, object], key: str) -> list[str]:
    held = _members(metadata.get(key, []))
    return [canonical(value) for value in held if isinstance(value, _SCALARS)]


def _members(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def canonical(value: object) -> str:
    """A value as JSON, alike for values that a filter takes as equal."""
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)
