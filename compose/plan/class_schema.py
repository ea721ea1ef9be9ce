"""A state that is a pydantic model, a dataclass or a NamedTuple, and so has a constructor."""

import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sized
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from ..control import Overwrite
from ..errors import RunError, listing, note
from ..types import (
    ANY,
    NOTHING,
    Constructor,
    Contents,
    Field,
    Type,
    Write,
    checker,
    class_of,
    defaults,
    is_same,
)
from .schema import Change, Schema, Valid, Values, Writer, change_of, reduced

Validate = Callable[[Any], Any]


class ClassSchema(Schema):
    """Validates each value once, when it is written, as the class's constructor would."""

    def __init__(self, state: Type, declared: Mapping[str, Field]) -> None:
        self.constructor = constructor = Constructor(state)
        declared = {n: f for n, f in declared.items() if n not in constructor.init_vars}
        super().__init__(state, declared)
        self.validation = validation = constructor.validation
        self.named = constructor.by_name if constructor.aliases else None
        self.alias_keys = {path[0] for _, path in constructor.aliases} - self.fields.keys()
        self.defaults = defaults(state)
        self.rules = {name: constructor.rules(name) for name in self.fields}
        self.holds = {name: checker(field.type) for name, field in self.fields.items()}
        # The classes of the values that need no validation, by field.
        self.unchanged = {n: validation.unchanged_class(n) for n in self.plain if validation}
        for name, field in self.fields.items():
            if validation and validation.converts(name) and field.change is field.type:
                self.fields[name] = replace(field, change=ANY)

    def takes_as_input(self, key: str) -> bool:
        """Whether the constructor may have a use for a key that is no field."""
        return key in self.constructor.init_vars or self.constructor.takes_other_keys

    def may_convert(self, change: Change, value: Any) -> bool:
        validation = self.validation
        return bool(validation and (type(change) is Valid or validation.may_take(change[0], value)))

    def is_whole(self, value: object) -> bool:
        return isinstance(value, class_of(self.type) or ())

    def share_hidden(self, source: Any, target: Any) -> None:
        """Pass on the private attributes between the states of a graph and of one nested in it."""
        contents = self.constructor.contents
        if isinstance(target, type(source)):
            self.constructor.set_hidden(target, contents(source).hidden)
        elif isinstance(source, type(target)):
            known, hidden = contents(target).hidden, contents(source).hidden
            self.constructor.set_hidden(target, {k: v for k, v in hidden.items() if k in known})

    def shared_rules(self, other: Schema | None) -> Collection[str]:
        """The fields whose values are valid here if they are valid in the `other` state."""
        if not isinstance(other, ClassSchema):
            return ()
        return {name for name, rules in self.rules.items() if rules == other.rules.get(name)}

    def applied(
        self, old: Contents, writers: Collection[Writer], others: Values | None = None
    ) -> Contents:
        """What the state holds after one step's changes. `others` are inputs that are no fields."""
        if old.fields and not (self.validation or self.constructor.has_hooks):
            return Contents(self.fold(old.fields, writers), old.hidden, old.given)
        if 0 < len(old.fields) == len(self.fields) and not others and self._are_valid(writers):
            given = old.given.union([key for _, changes in writers for key, _ in changes])
            return Contents(self.fold(old.fields, writers), old.hidden, given)
        by_field: dict[str, list[tuple[str, Change]]] = {}
        for who, changes in writers:
            for change in changes:
                by_field.setdefault(change[0], []).append((who, change))
        if old.fields and not by_field and not others:
            return old
        start = old.fields | self._starts(
            old.fields, {n: each[-1][1][1] for n, each in by_field.items()}
        )
        ready = [(who, [*filter(self._is_ready, changes)]) for who, changes in writers]
        merged = self.fold(start, ready)
        writes = {name: Write(value) for name, value in start.items() if name not in old.fields}
        for name, changes in by_field.items():
            writes[name] = self._write(name, start, merged, changes, is_first=not old.fields)
        if not old.fields:
            is_new = not any(write.is_valid for write in writes.values())
            self._check_complete(
                [*writes, *((others or ()) if is_new else self.constructor.init_vars)]
            )
        try:
            return self.constructor.changed(old, writes, others, partial(self.unknown, "the input"))
        except RunError:
            raise
        except Exception as error:
            names = dict.fromkeys(who for each in by_field.values() for who, _ in each)
            note(error, f"in the state {self.type}, as made by {' and '.join(names) or 'default'}")
            raise

    def started(self, value: Any, earlier: Any, outer: Schema | None) -> Contents:
        """The state after the input. `outer` is that of a parent graph whose fields it is given."""
        old = NOTHING if earlier is None else self.constructor.contents(earlier)
        old = old._replace(fields={n: v for n, v in old.fields.items() if n in self.fields})
        if self.is_whole(value):
            return self._taken_over(value, old)
        value = self.named(value) if self.named else value
        others = {k: v for k, v in value.items() if k not in self.fields and self.takes_as_input(k)}
        changes: list[Change] = [change for change in value.items() if change[0] not in others]
        if outer:
            valid = self.shared_rules(outer)
            changes = [change_of(k, Overwrite(v), k in valid) for k, v in changes]
        self.check(changes, "the input", None)
        return self.applied(old, [("the input", changes)], others)

    def _taken_over(self, instance: Any, earlier: Contents) -> Contents:
        """The state after an input that is an instance, and so is valid."""
        given = self.constructor.contents(instance)
        values = {name: given.fields[name] for name in self.fields if name in given.fields}
        changes = [Valid(change) for change in values.items()]
        if not self.validation:
            self.check(changes, "the input", None)
        if earlier.fields:
            earlier = earlier._replace(hidden=earlier.hidden | given.hidden)
            return self.applied(earlier, [("the input", changes)])
        return given._replace(
            fields=self.fold(self.empty_values(), [("the input", values.items())]),
            given=given.given.intersection(self.fields),
        )

    def restored(self, stored: Contents, lost: Collection[str] = ()) -> Contents:
        """A stored state, with what its class has gained since, or could not store."""
        values = self._starts(stored.fields, {}) | stored.fields
        self._check_complete([*values, *self.constructor.init_vars])
        return self.constructor.completed(stored._replace(fields=values), lost)

    def validated(self, values: Values) -> Contents:
        """The state whose fields are stored as they were written, as release 0.1 did."""
        return self.applied(
            NOTHING, [("the store", [(k, Overwrite(v)) for k, v in values.items()])]
        )

    def _starts(self, old: Values, written: Values) -> Values:
        """What the fields with reducers start from, unless that is left to the constructor."""
        starts: Values = {}
        for name, field in self.fields.items():
            if not field.reducer or name in old:
                continue
            if name not in self.defaults and name in self.empties:
                starts[name] = copy(self.empties[name])
            elif name in self.defaults and name in written:
                starts[name] = self.constructor.default(name, old | written)
        return starts

    def _check_complete(self, names: Collection[str]) -> None:
        if self.validation and (self.validation.takes_raw or self.validation.has_own_init):
            return  # The class's own code may supply what is missing.
        needed = [name for name, field in self.fields.items() if field.promised]
        needed += [name for name, is_needed in self.constructor.init_vars.items() if is_needed]
        if missing := [name for name in needed if name not in names]:
            problem = f"the state {self.type} needs {listing(missing)}"
            raise RunError("MISSING_INPUT", f"{problem}: put it in the input, or give it a default")

    def _are_valid(self, writers: Iterable[Writer]) -> bool:
        """Whether the class would take all these changes as they are, and run none of its code."""
        classes = self.unchanged
        return all(type(v) is classes.get(key) for _, changes in writers for key, v in changes)

    def _is_ready(self, change: Change) -> bool:
        """Whether a change can be applied before it is validated."""
        field, value = self.fields[change[0]], change[1]
        is_raw = field.reducer and self.validation and type(change) is not Valid
        return not is_raw or type(value) is Overwrite or field.accepts(value)

    def _write(
        self,
        name: str,
        start: Values,
        merged: Values,
        changes: list[tuple[str, Change]],
        *,
        is_first: bool,
    ) -> Write:
        reducer, last = self.fields[name].reducer, changes[-1][1]
        is_valid = all(type(change) is Valid for _, change in changes)
        if not reducer or type(last[1]) is Overwrite:
            return Write(merged[name], is_valid=type(last) is Valid)
        if is_valid or not self.validation:
            return Write(merged[name], is_valid=is_valid, is_merged=is_valid or not is_first)
        one_by_one = partial(self._one_by_one, name, start)
        if not all(self._is_ready(change) for _, change in changes):
            # The reducer cannot take this change as it is. A validator of the model may convert it.
            def convert(value: Any, validate: Validate) -> Any:
                final = last if type(last) is Valid else (name, value)
                return one_by_one([*changes[:-1], (changes[-1][0], final)], validate)

            return Write(last[1], convert, is_merged=not is_first)
        if reducer is operator.add and self.validation.is_by_item(name):
            return Write(merged[name], lambda _, v: one_by_one(changes, v), is_merged=not is_first)

        def treat(value: Any, validate: Validate) -> Any:
            """Validate the whole value, unless the validators would alter its old part again."""
            old = start.get(name)
            is_new = not any(type(change) is Valid for _, change in changes)
            if is_new and (old is None or (isinstance(old, Sized) and not len(old))):
                return validate(value)
            try:
                made = validate(copy(value))
            except Exception:
                if _is_stable(old, validate):
                    raise
                return one_by_one(changes, validate)
            is_done = is_same(made, value) or _is_stable(made, validate)
            return made if is_done else one_by_one(changes, validate)

        return Write(merged[name], treat, is_merged=not is_first)

    def _one_by_one(
        self, name: str, start: Values, changes: Iterable[tuple[str, Change]], validate: Validate
    ) -> Any:
        """Validate each change to a field with a reducer by itself, and apply it."""
        field, values = self.fields[name], {name: start[name]} if name in start else {}
        assert field.reducer
        waiting: list[Writer] = []
        for who, change in changes:
            value = change[1]
            if type(change) is Valid:
                waiting.append((who, [change]))
            elif type(value) is Overwrite:
                waiting.append((who, [(name, Overwrite(validate(value.value)))]))
            elif self.holds[name](value) or not field.accepts(value) or name not in values:
                waiting.append((who, [(name, validate(value))]))
            else:  # The reducer takes another type, so only its result can be validated.
                old = self.fold(values, waiting)[name]
                new = reduced(field.reducer, name, old, value, who)
                grew = type(old) is type(new) is list and is_same(new[: len(old)], old)
                values, waiting = (
                    {name: old + validate(new[len(old) :]) if grew else validate(new)},
                    [],
                )
        return self.fold(values, waiting)[name]


def _is_stable(value: Any, validate: Validate) -> bool:
    try:
        return is_same(validate(copy(value)), value)
    except Exception:
        return False
