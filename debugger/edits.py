"""A person's edits of a stored state: each field as JSON text, and that text as a value again.

Only a field whose text gives back the very same value can be edited. Otherwise a change to one
item of a list could quietly alter the others, such as a tuple or an instance of a subclass.
"""

from collections.abc import Mapping
from datetime import datetime, time
from typing import Any, Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, JsonValue, TypeAdapter, ValidationError

from ..compose import Runnable, Snapshot
from ..compose.internal import state_types, validate_json
from .values import fields_in, shown

_MOST_FAULTS = 8
_LONGEST_TEXT = 500_000  # A browser's text box stalls on more.


class BadEdit(Exception):
    """An edit that is refused. Each problem has a `message`, and the place that it is `at`."""

    def __init__(self, problems: list[JsonValue]) -> None:
        super().__init__(problems)
        self.problems = problems

    @classmethod
    def of(cls, at: list[str], message: str) -> Self:
        """A refusal with one problem."""
        return cls([{"at": [*at], "message": message}])


class StateEditor:
    """The state of one snapshot. Making this decodes it, which blocks."""

    def __init__(self, app: Runnable[Any, Any], step: Snapshot) -> None:
        self._values = _values_of(step.state)
        declared = {} if step.state is None else state_types(app)
        self._types: dict[str, Any] = declared | {n: Any for n in self._values if n not in declared}

    def shown_fields(self) -> list[JsonValue]:
        """Each field with its value. One that no node has written yet is not set."""
        return [
            {"name": name, "is_set": name in self._values, "value": shown(self._values.get(name))}
            for name in self._types
        ]

    def text_of(self, name: str) -> str:
        """A field as JSON. Raises `BadEdit` if that would not give the same value back."""
        adapter = self._adapter(name)
        if name not in self._values:
            return ""
        value = self._values[name]
        try:
            text = adapter.dump_json(value, indent=2, round_trip=True, warnings=False).decode()
            is_exact = _is_same(value, validate_json(adapter, text, strict=True))
        except Exception:  # The user's own serializers and validators run in there.
            is_exact = False
        if not is_exact:
            raise _not_editable(name, "JSON cannot hold its value exactly")
        if len(text) > _LONGEST_TEXT:
            raise _not_editable(name, f"its JSON has over {_LONGEST_TEXT:,} characters")
        return text

    def parse(self, edits: Mapping[str, str]) -> dict[str, Any]:
        """The values of the fields whose text has changed. Raises `BadEdit` for any faults."""
        values, problems = dict[str, Any](), list[JsonValue]()
        for name, text in edits.items():
            if text == self.text_of(name):
                continue
            adapter = self._adapter(name)
            try:
                values[name] = validate_json(adapter, text, strict=True)
            except Exception as error:
                problems += problems_in(error, name)
        if problems:
            raise BadEdit(problems)
        return values

    def check_kept(self, values: Mapping[str, Any], state: object) -> None:
        """Raise `BadEdit` if the state's class has made something else of the typed values."""
        kept = _values_of(state)
        for name, value in values.items():
            if not _is_same(value, kept.get(name)):
                problem = f"The state's class turns this into {kept.get(name)!r:.200}"
                raise BadEdit.of([name], f"{problem}. Type a value that it leaves as it is.")

    def _adapter(self, name: str) -> TypeAdapter[Any]:
        if name not in self._types:
            raise BadEdit.of([], f"The state has no field {name!r:.80} at this step.")
        try:
            return TypeAdapter[Any](self._types[name])
        except Exception:  # pydantic has several errors for a class that it does not know.
            raise _not_editable(name, "JSON cannot give its type") from None


def problems_in(error: Exception, *place: str) -> list[JsonValue]:
    """What a validator raised, as problems below `place`. The user's own may raise anything."""
    if not isinstance(error, ValidationError):
        return BadEdit.of([*place], f"{type(error).__name__}: {error}").problems
    faults = error.errors(include_input=False)[:_MOST_FAULTS]
    return [{"at": [*place, *fault["loc"]], "message": fault["msg"]} for fault in faults]


def _not_editable(name: str, reason: str) -> BadEdit:
    return BadEdit.of([name], f"This cannot be edited here, as {reason}. A fork keeps it as it is.")


def _values_of(state: object) -> dict[str, Any]:
    if isinstance(state, Mapping):
        return {name: value for name, value in state.items() if isinstance(name, str)}
    return fields_in(state) or {}


def _is_same(old: Any, new: Any) -> bool:
    """Whether two values are equal and of the same classes throughout, which `==` does not ask."""
    if type(old) is not type(new):
        return type(old) is int and type(new) is float and old == new  # as in a `float` field
    if isinstance(old, BaseModel) and old.__pydantic_private__ != new.__pydantic_private__:
        return False
    if isinstance(old, Mapping):
        return _is_same(list(old.items()), list(new.items()))
    if isinstance(old, list | tuple):
        return len(old) == len(new) and all(map(_is_same, old, new))
    if (named := fields_in(old)) is not None:
        return _is_same(named, fields_in(new))
    if isinstance(old, set | frozenset):
        return bool(old == new) and set(map(repr, old)) == set(map(repr, new))
    if isinstance(old, datetime | time) and isinstance(old.tzinfo, ZoneInfo):
        return bool(old == new and old.tzinfo == new.tzinfo)  # JSON keeps only the offset.
    return repr(old) == repr(new) if isinstance(old, float) else bool(old == new)
