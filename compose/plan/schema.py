"""The state of a `StateGraph`: its fields, and how changes apply to them."""

import operator
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from ..control import Command, Overwrite
from ..errors import GraphWarning, RunError, note, suggest
from ..types import (
    ANY,
    ATOMS,
    Field,
    Type,
    checker,
    class_of,
    explain,
    generic,
    is_keyed,
    signature,
)

Values = dict[str, Any]
Change = tuple[str, Any]
Writer = tuple[str, Iterable[Change]]  # with its name in a message


class Valid(tuple[str, Any]):
    """A change whose value comes from an instance of the state's class, and is not validated."""

    __slots__ = ()


def change_of(key: str, value: Any, is_valid: bool) -> Change:
    return Valid((key, value)) if is_valid else (key, value)


@dataclass(frozen=True, slots=True)
class Changes:
    """Several changes from one writer, in order: from a nested `StateGraph`, or a whole state."""

    items: list[Change]
    valid: tuple[int, ...] = ()  # the positions of those that are `Valid`

    @staticmethod
    def of(changes: list[Change]) -> "Changes":
        valid = tuple(index for index, change in enumerate(changes) if type(change) is Valid)
        return Changes([(key, value) for key, value in changes] if valid else changes, valid)

    def marked(self) -> list[Change]:
        """The reverse of `of`."""
        if not (valid := set(self.valid)):
            return self.items
        return [Valid(each) if index in valid else each for index, each in enumerate(self.items)]


def shown(output: Any) -> Any:
    """A node's output as users know it: `Changes` become a dict, with a field's lists joined.

    If a field has several changes that are not lists, they are a list of dicts, in order.
    """
    if type(output) is Command and type(output.update) is Changes:
        return replace(output, update=shown(output.update))
    if type(output) is not Changes:
        return output
    merged: Values = {}
    for key, change in output.items:
        if key not in merged:
            merged[key] = change
        elif type(merged[key]) is list and type(change) is list:
            merged[key] = merged[key] + change
        else:
            return [{key: change} for key, change in output.items]
    return merged


@dataclass(frozen=True, slots=True)
class StateField:
    type: Type
    change: Type  # what a change to it must be
    reducer: Callable[[Any, Any], Any] | None
    promised: bool  # the state's type requires it
    accepts: Callable[[object], bool]


def _state_field(declared: Field) -> StateField:
    reducers = [fn for fn in declared.metadata if callable(fn) and not isinstance(fn, type)]
    change, reducer = declared.type, reducers[-1] if reducers else None
    params = signature(reducer).params if reducer else ()
    if len(params) > 1 and params[1].type is not ANY:
        change = params[1].type
    return StateField(declared.type, change, reducer, declared.required, checker(change))


def _is_builtin(field: StateField) -> bool:
    """Whether a change to the field is applied by Python alone."""
    adds = field.reducer is operator.add and class_of(field.type) in (list, tuple, str, int, float)
    return adds or not field.reducer


class Schema:
    """The fields of a state, with their reducers. `ClassSchema` adds what a class has."""

    def __init__(self, state: Type, declared: Mapping[str, Field]) -> None:
        self.type = state
        self.fields = {name: _state_field(field) for name, field in declared.items()}
        # An annotation that cannot be resolved at all may be an alias that holds a reducer.
        self.unresolved = {name: f.text for name, f in declared.items() if f.text and f.type is ANY}
        # The fields that are known to have no reducer.
        self.plain = {n for n, f in self.fields.items() if not f.reducer} - self.unresolved.keys()
        self.atoms = {  # The class of each field that takes any number, or any text.
            name: cls
            for name, field in self.fields.items()
            if (cls := class_of(field.change)) and cls in ATOMS and field.change == generic(cls)
        }
        self.is_dict = is_keyed(state)
        self.defaults: Collection[str] = ()  # the fields that have one
        # If fields have aliases: those, and what gives a mapping of changes the fields' names.
        self.alias_keys: Collection[str] = ()
        self.named: Callable[[Mapping[str, Any]], Values] | None = None
        self.empties = {  # without one, a field with a reducer starts at its first change
            name: empty
            for name, field in self.fields.items()
            if field.reducer
            for empty in islice(filter(checker(field.type), _empties(field.type)), 1)
            if not _would_skew(field.reducer, empty)
        }
        # Applying changes builds the state's class, and calls its reducers.
        self.calls_user_code = not self.is_dict or not all(map(_is_builtin, self.fields.values()))

    def empty_values(self) -> Values:
        """What the fields with reducers start from, unless they have defaults."""
        return {name: copy(empty) for name, empty in self.empties.items()}

    def is_whole(self, value: object) -> bool:
        """Whether `value` is an instance of the state's class, and not a mapping of changes."""
        return False

    def takes_as_input(self, key: str) -> bool:
        return False

    def may_convert(self, change: Change, value: Any) -> bool:
        """Whether a change may do although its value is not of the field's type."""
        return False

    def values_of(self, state: Any) -> Values:
        if self.is_dict or type(state) is dict:
            return dict(state)
        return {name: getattr(state, name) for name in self.fields if hasattr(state, name)}

    def check(self, changes: Iterable[Change], who: str, writes: Collection[str] | None) -> None:
        for change in changes:
            key, value = change
            if type(value) is self.atoms.get(key) and writes is None:
                continue
            field = self.fields.get(key)
            if field is None:
                raise self.unknown(who, key)
            if writes is not None and key not in writes:
                raise RunError("UNKNOWN_FIELD", f"{who} writes {key!r}, but its writes= omits that")
            replaces = type(value) is Overwrite
            if not (checker(field.type)(value.value) if replaces else field.accepts(value)):
                value, wanted = (value.value, field.type) if replaces else (value, field.change)
                if not self.may_convert(change, value):
                    problem = f"{who} gave {explain(value, wanted)} for the field {key!r}"
                    raise RunError("TYPE_MISMATCH", f"{problem}, which takes {wanted}")

    def replaced(self, changes: Iterable[Change]) -> set[str]:
        """The fields whose earlier value these valid changes do not build on."""
        return {
            key for key, new in changes if not self.fields[key].reducer or type(new) is Overwrite
        }

    def unknown(self, who: str, key: str) -> RunError:
        problem = f"{who} writes {key!r}, but the state has no such field"
        return RunError("UNKNOWN_FIELD", f"{problem}; {suggest(key, self.fields)}")

    def fold(self, values: Values, writers: Collection[Writer]) -> Values:
        """The values after one step's changes. Those before it are left as they were."""
        values = values.copy()
        setters: dict[str, Writer] = {}
        grown: tuple[str, ...] = ()
        for writer in writers:
            for key, value in writer[1]:
                if key in self.plain and len(writers) == 1 and type(value) is not Overwrite:
                    values[key] = value
                    continue
                reducer = self.fields[key].reducer
                if not reducer or type(value) is Overwrite:
                    if setters.setdefault(key, writer) is not writer:
                        raise two_writers(key, setters[key][0], writer[0])
                    if key in self.unresolved and _drops_items(values.get(key), value):
                        raise _unknown_reducer(key, self.unresolved[key], writer[0])
                    value = value.value if type(value) is Overwrite else value
                elif key in values:
                    value = reduced(reducer, key, values[key], value, writer[0])
                    grown += (key,) if key not in grown else ()
                values[key] = value
        for key in grown:
            if type(values[key]) is _Growing:
                values[key] = list(values[key])
        return values


class _Growing(list[Any]):
    """A list that only this step holds, so that adding to it needs no copy."""


def reduced(reducer: Callable[[Any, Any], Any], key: str, old: Any, new: Any, who: str) -> Any:
    if reducer is operator.add and type(old) in (list, _Growing) and isinstance(new, list):
        if new is old and new:
            _warn_of_doubling(key, who)
        grown = old if type(old) is _Growing else _Growing(old)
        grown += new
        return grown
    try:
        # A copy, as a reducer may work in place.
        return reducer(copy(old) if isinstance(old, list | dict | set) else old, new)
    except Exception as error:
        note(error, f"in the reducer of {key!r}, on the change from {who}")
        raise


def _warn_of_doubling(key: str, who: str) -> None:
    problem = f"{who} returned the state's own list for {key!r}, so its reducer adds it to itself"
    hint = "return only the fields that change, and only the new items"
    warnings.warn(f"{problem}; {hint}", GraphWarning, stacklevel=1)


def two_writers(key: str, first: str, second: str) -> RunError:
    return RunError(
        "INVALID_CONCURRENT_GRAPH_UPDATE",
        f"{first} and {second} both set {key!r} in one step; "
        "give the field a reducer, as in Annotated[list[str], operator.add]",
    )


def _drops_items(old: Any, new: Any) -> bool:
    return isinstance(old, list | dict | set) and bool(old) and type(new) is not Overwrite


def _unknown_reducer(key: str, annotation: str, who: str) -> RunError:
    return RunError(
        "STATE_MISMATCH",
        f"{who} would replace the items in {key!r}, whose annotation {annotation} cannot be "
        "resolved and may name a reducer; import it outside TYPE_CHECKING",
    )


def _empties(t: Type) -> Iterable[Any]:
    cls = class_of(t)
    if cls in (str, bytes, int, float, bool):
        return [cls()]
    return [[], {}, set(), (), frozenset()] if cls else [[], {}, set(), (), None]


def _would_skew(reducer: object, empty: object) -> bool:
    """Whether to start from `empty` is known to change the result, as 0 does for `min`."""
    is_number = type(empty) in (int, float)
    return reducer in (min, operator.mul, operator.and_) or (reducer is max and is_number)
